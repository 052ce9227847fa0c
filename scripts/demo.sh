#!/bin/sh
# Creates a volume, writes to it, kills the provider, and reads the data back.
# It works with root or without, in a temporary directory that it removes.
#
# Usage: scripts/demo.sh [PATH_TO_STOWAGE]
set -eu

binary=${1:-bin/stowage}
work=$(mktemp -d "${TMPDIR:-/tmp}/stowage-demo.XXXXXX")
standalone=

finish() {
	status=$?
	trap - EXIT
	released=true
	if [ -n "$standalone" ]; then
		kill "$standalone" 2>/dev/null || true
		wait "$standalone" || released=false
	fi
	if [ "$status" -ne 0 ] || ! $released; then
		echo "The demo failed. The end of standalone's log:" >&2
		tail -n 20 "$work/log" >&2
	fi
	if ! $released; then
		echo "Kept $work, since a volume may still be mounted there." >&2
		exit 1
	fi
	rm -rf "$work"
	exit "$status"
}
trap finish EXIT
trap 'exit 130' INT TERM HUP

say() { printf '\n# %s\n' "$*"; }

# show prints a stowage command as one would type it, and runs it.
show() {
	printf '$ stowage'
	for word; do
		case $word in
		*' '*) printf " '%s'" "$word" ;;
		*) printf ' %s' "$word" ;;
		esac
	done
	echo
	"$binary" "$@"
}

# await repeats a command until it succeeds, for up to a minute.
await() {
	tries=600
	until "$@" >/dev/null 2>&1; do
		tries=$((tries - 1))
		if [ "$tries" -eq 0 ] || ! kill -0 "$standalone" 2>/dev/null; then
			echo "Gave up waiting for: $*" >&2
			exit 1
		fi
		sleep 0.1
	done
}

provider_pid() { cat "$work/standalone/serve.pid"; }
provider_replaced() { pid=$(provider_pid) && [ "$pid" != "$1" ]; }
pool_offered() { "$binary" pool ls | grep -w default; }

say "Start Stowage on this host, without Mesos, and blind to its disks"
echo "\$ stowage standalone --work-dir $work --listen 127.0.0.1:0 --capacity 256MiB --device-scope '^\$' &"
"$binary" standalone --work-dir "$work" --listen 127.0.0.1:0 --capacity 256MiB --device-scope '^$' >"$work/log" 2>&1 &
standalone=$!
await test -s "$work/standalone/url"
STOWAGE_MASTER=$(cat "$work/standalone/url")
export STOWAGE_MASTER
unset STOWAGE_ADMIN STOWAGE_ROLE
await pool_offered
show pool ls

say "Create a volume, and have a task write to it"
message="written at $(date +%T)"
show volume create demo --size 64MiB
show run --volume demo:data -- sh -c "echo $message > data/note"
show volume ls

say "Kill the provider; standalone starts it again"
await provider_pid
killed=$(provider_pid)
echo "\$ kill -KILL $killed"
kill -KILL "$killed"
await provider_replaced "$killed"
await "$binary" status
show status

say "Read the data back in a second task"
show run --volume demo:data -- cat data/note >"$work/read"
cat "$work/read"
if [ "$(tail -n 1 "$work/read")" != "$message" ]; then
	echo "That is not what the first task wrote." >&2
	exit 1
fi

say "Remove the volume"
show volume rm demo --purge --yes
show pool ls

say "The data outlived the provider. Cleaning up."
