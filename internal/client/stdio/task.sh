# Arguments: the relay's tag, "input" or "no-input", and the command.
# Variables that are set outside a subshell have a prefix, so that none is one of the command's.
stowage_tag=$1 stowage_input=$2
shift 2

helper() {
	trap '' TERM HUP
	PATH=/usr/bin:/bin:$PATH
	cd "$stowage_pipes" || abort
}

abort() { kill -KILL 0; }

announce() {
	step=$((step + 1))
	echo "$stowage_tag $step" >"$1.step"
	echo "$stowage_tag $step" >&4
}

# Sends one output. What the command writes waits in a pipe until the client asks for it.
pump() {
	helper
	exec 3<>"$1.ask" 4<>"$1.reply" 5<>"$1.waiting" <"$1"
	step=0
	while dd bs=65536 count=1 status=none >&5; do
		announce "$1"
		read -r reads <&3 || break
		announce "$1"
		dd bs=65536 count=1 status=none <&5 >&4 || break
		[ "$reads" = 0 ] || dd bs=65536 count="$reads" status=none >&4 || break
		printf '\377%s round' "$stowage_tag" >&4
	done
	abort
}

# Passes the input on. Reading its own pipe lets it outlast the command, and see what is unread.
feed() {
	helper
	exec 4<>stdin.reply 5</dev/fd/1 <>stdin.ask
	step=0 looks=0
	while read -r length; do
		if [ "$length" = 0 ]; then
			announce stdin
			exit
		fi
		dd bs="$length" count=1 iflag=fullblock status=none || break
		announce stdin
		[ "$step" = 1 ] || continue
		# The first block is a sample. Take it out and put it back until the command has read it.
		while dd if=/dev/fd/1 iflag=nonblock bs=4096 count=1 2>/dev/null; do
			if [ $((looks += 1)) -lt 30 ]; then sleep 0.01; else sleep 0.25; fi
		done
		announce stdin
	done
	abort
}

(
	set -e
	PATH=/usr/bin:/bin:$PATH
	dd if=/dev/null iflag=fullblock status=none
	mkdir -m 700 "$stowage_pipes"
	# Mesos needs the name "containers", so a volume that goes by it is linked from another directory.
	if [ -e .stowage-containers ] && [ "$stowage_pipes" = .stowage-run ]; then
		mkdir .stowage-run/work
		for name in * .[!.]* ..?*; do
			[ ! -e "$name" ] || ln -s "../../$name" .stowage-run/work/
		done
		mv .stowage-run/work/.stowage-containers .stowage-run/work/containers
	fi
	discard_logs "$stowage_tag-stdin-0" "$stowage_tag-stdout-0" "$stowage_tag-stderr-0"
	cd "$stowage_pipes"
	mkfifo start.ask end.ask stdin.ask stdin.reply \
		stdout stdout.ask stdout.reply stdout.waiting stderr stderr.ask stderr.reply stderr.waiting
	for name in stdin stdout stderr; do
		echo "$stowage_tag 0" >$name.step
	done
)
[ $? = 0 ] || exit 125

exec 6<>"$stowage_pipes/start.ask" 7<>"$stowage_pipes/end.ask"
ready
read -r _ <&6 || exit 125

pump stdout &
pump stderr &
exec 8>"$stowage_pipes/stdout" 9>"$stowage_pipes/stderr"

run() {
	[ ! -d "$stowage_pipes/work" ] || cd "$stowage_pipes/work" || exit 125
	exec "$@" >&8 2>&9 6<&- 7<&- 8>&- 9>&-
}

# A task that is being killed may have no client any more, and waits only briefly for it.
trap '{ PATH=/usr/bin:/bin:$PATH; sleep 1; echo >&7; } &' TERM HUP
if [ "$stowage_input" = input ]; then
	{ feed & } | run "$@"
else
	(run "$@") </dev/null
fi
stowage_status=$?

# Whatever the command left running may hold the pipes open, so their end is a mark.
printf '\377%s end' "$stowage_tag" >&8 &
printf '\377%s end' "$stowage_tag" >&9 &
until read -r _ <&7; do :; done
trap '' ALRM
kill -ALRM -$$ 2>/dev/null
exit $stowage_status
