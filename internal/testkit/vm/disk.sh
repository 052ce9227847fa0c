#!/bin/sh
# Makes the VM's disk, kernel and initrd from what root.sh installed: disk.sh ROOT AGENT OUT [MESOS_PREFIX]
set -eu
agent=$2 out=$3 mesos=${4:-}
root=$out/root
# The copy shares its files with the original, so replace a file rather than write to it.
cp -al "$1" "$root"
put() {
	mkdir -p "$(dirname "$root/$1")"
	rm -f "$root/$1"
	cat >"$root/$1"
}

echo node1 | put etc/hostname
echo '127.0.0.1 localhost node1' | put etc/hosts
echo '/dev/vda / ext4 defaults 0 0' | put etc/fstab
put etc/resolv.conf </dev/null
mkdir -p "$root/var/log/journal"
# Nothing but a test may use the processor, or take a port.
for unit in apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service \
	fstrim.timer getty.target nfs-ganesha.service nfs-ganesha-lock.service postgresql.service rpcbind.service \
	rpcbind.socket containerd.service docker.service docker.socket docker-registry.service; do
	ln -sf /dev/null "$root/etc/systemd/system/$unit"
done

install "$agent" "$root/usr/local/sbin/test-agent"
put etc/systemd/system/test-agent.service <<UNIT
[Service]
ExecStart=/usr/local/sbin/test-agent
User=root
OOMScoreAdjust=-900
UNIT
ln -s ../test-agent.service "$root/etc/systemd/system/multi-user.target.wants/"

if [ -n "$mesos" ]; then
	# Mesos keeps its path, which its programs may have built in, and brings the libraries that Debian's lack.
	mkdir -p "$root$mesos"
	cp -a --remove-destination "$mesos/." "$root$mesos"
	find "$mesos/" -type f -perm -u+x -exec ldd {} + 2>/dev/null | awk '$2 == "=>" && $3 ~ /^\// {print $3}' | sort -u |
		while read -r library; do
			[ -e "$root$library" ] || cp -L "$library" "$root/usr/local/lib/"
		done
	ldconfig -r "$root"
fi

cp "$root"/boot/vmlinuz-* "$out/kernel"
cp "$root"/boot/initrd.img-* "$out/initrd"
mkfs.ext4 -q -d "$root" "$out/disk.raw" 16G
rm -rf "$root"
