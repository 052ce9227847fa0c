# The agent logs a session's output in these files, which must not get a copy of the data.
discard_logs() {
	for id; do
		set -- "$@" "$stowage_logs/$id"
		shift
	done
	mkdir -p "$@" || return
	for logs; do
		ln -s /dev/null "$logs/stdout" || return
	done
}
