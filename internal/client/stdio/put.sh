# Writes files. Each comes as a line "SIZE MODE PATH", the data, and a line's end; an empty line follows the last.
# The argument, unless it is empty, is a file that shows that all this has been done before.
PATH=/usr/bin:/bin:$PATH
cd "$MESOS_SANDBOX" || exit
trap tidy EXIT

receive() {
	[ "$size" = 0 ] || dd of="$1" bs="$size" count=1 iflag=fullblock conv=notrunc status=none || exit
	read -r _ || exit
}

# The task makes the link, and may only just have started.
fill() {
	for pause in 0.01 0.02 0.05 0.1 0.2 0.5 1 2 5; do
		[ -L "$path" ] || sleep $pause
	done
	if [ ! -L "$path" ] || [ ! -f "$path" ]; then
		echo "the task has no place for $path" >&2
		exit 1
	fi
	receive "$path"
}

replace() {
	if [ -d "$path" ]; then
		echo "$path is a directory" >&2
		exit 1
	fi
	mkdir -p "${path%/*}/" && true >"$path.$stowage_tag" || exit
	receive "$path.$stowage_tag"
	chmod "$mode" "$path.$stowage_tag" && mv -f "$path.$stowage_tag" "$path" || exit
}

if [ ! -e "$1" ]; then
	ready
	while read -r size mode path || exit; [ "$size" ]; do
		case $path in /*) ;; *) path=./$path ;; esac
		if [ "$mode" = 0 ]; then fill; else replace; fi
	done
fi
echo "$stowage_tag 1"
