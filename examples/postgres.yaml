# PostgreSQL from Debian's package, with a secret, growth and a nightly backup. Each host needs the packages
# postgresql and restic, and the backups' password in /etc/stowage-pg.password. Keep a copy of that elsewhere.
#   openssl rand -hex 16 | stowage secret create pg-password --from-file -
#   stowage apply -f postgres.yaml --wait
#   stowage exec pg -- ./psql
kind: StatefulSet
name: pg
user: postgres
mem: 512MiB
ports: [sql]
peers: true # for STOWAGE_HOST
secrets: [{name: pg-password, env: PGPASSWORD}]
files:
  - {path: pg_hba.conf, content: "host all all all scram-sha-256\n"}
  - path: psql
    executable: true
    content: |
      #!/bin/sh
      exec psql -h "$STOWAGE_HOST" -p "$PORT_SQL" "$@"
command: |
  set -e
  PATH=$(ls -dv /usr/lib/postgresql/*/bin | tail -n 1):$PATH
  [ -d data/pg ] || { rm -rf data/new; initdb -A reject -E UTF8 --locale C.UTF-8 data/new; mv data/new data/pg; }
  rm -f data/pg/postmaster.pid # No other task can have the volume.
  # Setting the password at each start lets a changed secret take effect.
  printf '%s\n' "$PGPASSWORD" | sed "s/'/''/g; s/.*/ALTER USER postgres PASSWORD '&'/" |
    postgres --single -D data/pg -c exit_on_error=on -c log_min_error_statement=panic postgres >/dev/null
  exec postgres -D data/pg -h "$STOWAGE_HOST" -p "$PORT_SQL" -k '' -c hba_file="$PWD/pg_hba.conf"
readinessCheck: {command: ./psql -wc 'select 1'}
volumeClaimTemplates:
  - {name: data, size: 1GiB, autoGrow: {at: 80%, by: 25%, limit: 20GiB}}
---
kind: BackupPolicy
name: pg-nightly
volumes: ["data-pg-*"]
repository: /var/backups/stowage-pg # A directory that outlives the hosts, or s3:https://...
passwordFile: /etc/stowage-pg.password
schedule: "0 3 * * *"
keep: {daily: 7, weekly: 4}
