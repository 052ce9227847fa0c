# Arguments: the stream's name, this session's ID, and that of the next.
PATH=/usr/bin:/bin:$PATH

# Only an earlier process can have arranged for this session's log to be discarded.
if [ ! -L "$stowage_logs/$2/stdout" ]; then
	discard_logs "$3"
	exit
fi
cd "$stowage_pipes" || exit

# The agent may not know yet that the last session has lost its client.
if [ -e "$1.pid" ] && read -r last <"$1.pid"; then
	while [ "/proc/$last/fd/0" -ef "$1.reply" ]; do kill -KILL "$last"; done
fi
echo >start.ask
exec 3<&0 <"$1.reply"
echo $$ >"$1.pid"

if [ "$1" = stdin ]; then
	cat <&3 >stdin.ask &
else
	while read -r to request; do echo "$request" >"$to.ask"; done <&3 &
fi
exec cat "$1.step" -
