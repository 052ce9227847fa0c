# A three-member etcd, from Debian's etcd-server and etcd-client on each host.
# It has no TLS and no passwords, so run it only on a network that you trust.
#
#   stowage apply -f examples/etcd.yaml --wait
#   stowage ps --service etcd
#   etcdctl --endpoints HOST:31410 put greeting hello
kind: StatefulSet
name: etcd
replicas: 3
podManagementPolicy: Parallel # no member is ready without a second one
# placement: {count_per_host: 1} # with three hosts, so that it outlives any one
cpus: 0.2
mem: 512MiB
ports:
  - {name: client, base: 31410}
  - {name: peer, base: 31420}
env:
  ETCD_QUOTA_BACKEND_BYTES: 268435456 # leaves room in the volume for the log
  ETCD_AUTO_COMPACTION_RETENTION: 1h
command: |
  client=http://$STOWAGE_HOST:$PORT_CLIENT peer=http://$STOWAGE_HOST:$PORT_PEER
  exec etcd --name "$STOWAGE_NAME" --data-dir data/etcd \
    --listen-client-urls "$client" --advertise-client-urls "$client" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" \
    --initial-cluster "$(echo "$STOWAGE_PEERS_PEER" | sed 's|=|=http://|g')"
# Ready means part of a quorum. Without one a restart would not help, so this is no healthCheck.
readinessCheck:
  command: etcdctl --endpoints "$STOWAGE_HOST:$PORT_CLIENT" endpoint health
  interval: 1s
minReadySeconds: 2
volumeClaimTemplates:
  - {name: data, size: 1GiB, path: data}
