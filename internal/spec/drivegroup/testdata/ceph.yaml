service_type: osd
service_id: big_disks
placement:
  host_pattern: 'node-*'
  count: 2
spec:
  data_devices:
    rotational: 1
    size: '2TB:'
  db_devices:
    rotational: 0
  filter_logic: OR
  encrypted: true
