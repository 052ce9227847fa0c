# The volume's end of a copy. Arguments: send or receive, the volume's path in the sandbox, a path in the volume that
# begins with "./", and for receive the source's name, which is empty if its contents are meant.
verb=$1 path=$3 name=$4
PATH=/usr/bin:/bin:$PATH
unset CDPATH POSIXLY_CORRECT
# GNU tar would otherwise read a backslash in a name as an escape.
export TAR_OPTIONS=--no-unquote

fail() {
	printf '%s\n' "$*" >&2
	exit 1
}

exists() { [ -e "$1" ] || [ -L "$1" ]; }

is_directory() { [ -d "$1" ] && [ ! -L "$1" ]; }

enter() {
	[ -d "$1" ] || fail "there is no directory ${1#./}"
	cd -P "$1" || exit
	case $PWD/ in
	"$top"/*) ;;
	*) fail "${1#./} leads out of the volume" ;;
	esac
}

send() {
	case $path in
	*/ | */. | */..) enter "$path" ;;
	*)
		enter "${path%/*}/"
		item=./${path##*/}
		exists "$item" || fail "there is no ${path#./}"
		is_directory "$item" || exec tar -cf - "$item"
		enter "$item"
		;;
	esac
	# BusyBox may lack this option, and ignores the variable.
	[ "$PWD" != "$top" ] || TAR_OPTIONS="$TAR_OPTIONS --exclude=./lost+found"
	exec tar -cf - .
}

# Merges $1 into $2 without following a link. With "check" as $3, it only looks for what is in the way.
place() {
	if is_directory "$1" && is_directory "$2"; then
		for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
			if exists "$entry"; then place "$entry" "$2/${entry##*/}" "$3"; fi
		done
	elif is_directory "$2"; then
		fail "${2#./} is a directory, and a file cannot replace it"
	elif is_directory "$1" && exists "$2"; then
		fail "${2#./} is a file or a link, and a directory cannot replace it"
	elif [ "$3" != check ]; then
		# mv would move a file into the directory that a link leads to.
		[ ! -L "$2" ] || rm -f "$2" || exit
		mv -f "$1" "$2" || exit
	fi
}

receive() {
	if [ -d "$path" ] || [ -z "${path##*/}" ]; then
		enter "$path"
		target=./$name
	else
		enter "${path%/*}/"
		target=./${path##*/}
	fi
	stage=$(mktemp -d ./.stowage-cp.XXXXXX) || exit
	trap 'rm -rf "$stage"' EXIT
	trap exit TERM HUP
	tar -xpof - -C "$stage" || exit
	[ -e "$stage/complete" ] || fail "the copy was cut short"
	place "$stage/item" "$target" check
	sync -f . || exit
	place "$stage/item" "$target"
	rm -rf "$stage"
	sync -f .
}

command -v tar >/dev/null || fail "the container has no tar"
case $2 in /*) cd -P "$2" ;; *) cd -P "$MESOS_SANDBOX/$2" ;; esac || exit
top=$PWD
"$verb"
