#!/bin/sh
# Installs Debian into a directory, from the mirror and of the release that this machine uses: root.sh DIR
set -eu
root=$1

packages="linux-image-cloud-amd64 systemd-sysv udev dbus kmod procps iproute2 curl acl fdisk busybox-static
libsasl2-modules e2fsprogs xfsprogs lvm2 thin-provisioning-tools fio postgresql rsync
nfs-common nfs-ganesha nfs-ganesha-vfs libnfs-utils docker.io docker-registry"

# shellcheck disable=SC2016 # The variables are apt's.
source=$(apt-get indextargets --format '$(CODENAME) $(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | sort | head -n 1)
if [ -z "$source" ]; then
	echo "apt knows no Debian mirror: this needs a Debian host, after apt-get update" >&2
	exit 1
fi
mkdir -p "$root/etc/dpkg/dpkg.cfg.d" "$root/etc/postgresql-common/createcluster.d" "$root/etc/initramfs-tools/conf.d"
echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/build"
debootstrap --variant=minbase "${source% *}" "$root" "${source#* }"

# Nothing may start on the host while it is installed.
printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
chmod +x "$root/usr/sbin/policy-rc.d"
echo 'create_main_cluster = false' >"$root/etc/postgresql-common/createcluster.d/none.conf"
printf 'MODULES=list\nCOMPRESS=gzip\nBUSYBOX=n\nRESUME=none\nFSTYPE=ext4\n' >"$root/etc/initramfs-tools/conf.d/small"
printf 'virtio_pci\nvirtio_blk\nvirtio_console\next4\n' >"$root/etc/initramfs-tools/modules"
# shellcheck disable=SC2086 # One word for each package.
DEBIAN_FRONTEND=noninteractive LC_ALL=C chroot "$root" \
	apt-get install -qq --no-install-recommends -o Dpkg::Options::=--force-confold -o Dpkg::Use-Pty=0 $packages
chroot "$root" apt-get clean
rm -r "$root/usr/sbin/policy-rc.d" "$root/etc/dpkg/dpkg.cfg.d/build" "$root"/var/lib/apt/lists/*
