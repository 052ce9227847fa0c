#!/bin/sh
# Builds a static tarball and a Debian package for each architecture: dist.sh DIR VERSION ARCH...
# Run it from the top of the repository. One commit always gives the same bytes.
set -eu
umask 022

out=$1 version=${2#v}
shift 2
if ! command -v dpkg-deb >/dev/null; then
	echo "dpkg-deb is missing: install the package dpkg" >&2
	exit 1
fi
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"

tarball() {
	name=stowage_${version}_linux_$1
	packaging/stage.sh "$work/stowage" /usr/local "$work/$1-tar"
	mv "$work/$1-tar/usr/local" "$work/$name"
	tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -cf "$work/$name.tar" "$name"
	gzip -n <"$work/$name.tar" >"$out/$name.tar.gz"
}

deb() {
	root=$work/$1-deb
	DEBIAN_LAYOUT=1 packaging/stage.sh "$work/stowage" /usr "$root"
	install -D -m 644 packaging/stowage.default "$root/etc/default/stowage"
	mkdir -p "$root/etc/stowage/providers"
	size=$(du -sk --apparent-size "$root" | cut -f1)
	mkdir "$root/DEBIAN"
	sed "s/@VERSION@/$version/; s/@ARCH@/$1/; s/@SIZE@/$size/" packaging/debian/control >"$root/DEBIAN/control"
	install -m 755 packaging/debian/postinst packaging/debian/prerm packaging/debian/postrm "$root/DEBIAN"
	echo /etc/default/stowage >"$root/DEBIAN/conffiles"
	(cd "$root" && find usr -type f | LC_ALL=C sort | xargs md5sum) >"$root/DEBIAN/md5sums"
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$out/stowage_${version}_$1.deb" >/dev/null
}

for arch; do
	CGO_ENABLED=0 GOOS=linux GOARCH=$arch "${GO:-go}" build -trimpath -tags grpcnotrace -o "$work/stowage" \
		-ldflags "-s -w -X github.com/stowage/stowage/internal/base/version.Version=$version" ./cmd/stowage
	tarball "$arch"
	deb "$arch"
done
(cd "$out" && sha256sum "stowage_${version}_"* | tee SHA256SUMS)
