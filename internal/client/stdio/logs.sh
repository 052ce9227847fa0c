# The agent logs a session's output in these files, which must not get a copy of the data.
discard_logs() {
	for id; do
		set -- "$@" "$stowage_logs/$id"
		shift
	done
	# The agent makes this directory as root at a task's first session, but the sandbox's owner may move it aside.
	# Another's session can have the agent make it again meanwhile.
	for attempt in 1 2 3; do
		[ -d "$stowage_logs" ] && [ ! -L "$stowage_logs" ] && [ ! -w "$stowage_logs" ] || break
		mv "$stowage_logs" "${stowage_logs%containers}.stowage-sessions-$$-$attempt"
		mkdir -p "$stowage_logs"
	done
	mkdir -p "$@" || return
	for logs; do
		ln -s /dev/null "$logs/stdout" || return
	done
}
