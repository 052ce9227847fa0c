# A CSI plugin that something else runs, such as a systemd unit of its own.
type: org.apache.mesos.rp.local.storage
name: external
storage:
  reconciliation_interval_seconds: 30
  plugin:
    type: com.example.csi
    name: main
    endpoints:
      - csi_service: CONTROLLER_SERVICE
        endpoint: unix:///run/example-csi/csi.sock
      - csi_service: NODE_SERVICE
        endpoint: unix:///run/example-csi/csi.sock
secret_files:
  default: /etc/stowage/secrets/example.json
