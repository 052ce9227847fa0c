service_type: osd
service_id: big_disks
placement:
  host_pattern: 'node-*'
spec:
  data_devices:
    rotational: 1
    size: '2TB:'
  filter_logic: OR
  encrypted: false
  objectstore: bluestore
