kind: DriveGroup
name: bulk
placement:
  label: storage
devices:
  size: "100M:"
  rotational: true
  limit: 4
use: pool
