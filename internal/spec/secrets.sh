# Makes a place for each secret before a member's command starts. Arguments: the paths.
#
# A place is a file in memory that has no name, held open by a cat, with a link to that descriptor at the path.
# The agent serves no link that leads out of the sandbox, and the value is gone with the task, however that ends.
PATH=/usr/bin:/bin:$PATH
cd "${MESOS_SANDBOX:?}" || exit

# Its output is the cats' input, so they end with it.
outlast_command() {
	while read -r stat <"/proc/$$/stat"; do
		case ${stat##*) } in Z*) break ;; esac
		sleep 1
	done
}

hold() {
	exec 4<&0
	for path; do
		file=$(mktemp /dev/shm/stowage.XXXXXX) && exec 3<"$file" && rm "$file" || exit
		cat <&4 >/dev/null 2>&1 &
		mkdir -p "${path%/*}/" && rm -f "$path" && ln -s "/proc/$!/fd/3" "$path" || exit
	done
}

# The command may need its secrets while it shuts down.
trap '' TERM HUP
(outlast_command 2>/dev/null &) | hold "$@"
