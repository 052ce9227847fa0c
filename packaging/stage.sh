#!/bin/sh
# Lays out an installation: stage.sh BINARY PREFIX [DESTDIR]. Run it from the top of the repository.
# BINARY may be for another architecture; the completions and man pages come from STOWAGE_BIN, by default bin/stowage.
set -eu
umask 022

binary=$1
native=${STOWAGE_BIN:-bin/stowage}
case $2 in
/*) prefix=${2%/} ;;
"~"/*) prefix=$HOME/${2#"~"/} ;;
*) prefix=$PWD/$2 ;;
esac
root=${3:-}$prefix

if [ ! -x "$native" ]; then
	echo "$native is missing: run make build first" >&2
	exit 1
fi

# A rename, so that a running stowage is replaced in one step and keeps its old file.
install -D -m 755 "$binary" "$root/bin/.stowage.new"
mv -f "$root/bin/.stowage.new" "$root/bin/stowage"

mkdir -p "$root/lib/systemd/system" "$root/share/stowage/examples" "$root/share/doc/stowage"
replacement=$(printf '%s/bin/stowage' "$prefix" | sed 's/[&|\\]/\\&/g')
for unit in packaging/systemd/*.service; do
	sed "s|/usr/bin/stowage|$replacement|" "$unit" >"$root/lib/systemd/system/${unit##*/}"
done
for example in packaging/examples/* packaging/stowage.default; do
	sed "s|/usr/bin/stowage|$replacement|" "$example" >"$root/share/stowage/examples/${example##*/}"
done
install -D -m 644 -t "$root/share/stowage/monitoring" packaging/monitoring/alerts.yml packaging/monitoring/grafana.json
for page in README.md CHANGELOG.md CONTRIBUTING.md docs/*.md docs/*.png; do
	if [ -f "$page" ]; then
		install -D -m 644 "$page" "$root/share/doc/stowage/$page"
	fi
done

mkdir -p "$root/share/man/man1"
"$native" man "$root/share/man/man1"
gzip -nf "$root"/share/man/man1/stowage*.1

completion() {
	mkdir -p "$root/share/${2%/*}"
	"$native" completion "$1" >"$root/share/$2"
}
completion bash bash-completion/completions/stowage
completion fish fish/vendor_completions.d/stowage.fish
if [ -n "${DEBIAN_LAYOUT:-}" ]; then
	completion zsh zsh/vendor-completions/_stowage
else
	completion zsh zsh/site-functions/_stowage
fi
