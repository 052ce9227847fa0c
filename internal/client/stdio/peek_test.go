package stdio

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/testkit/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPeekLeavesTheInputWhereItIs(t *testing.T) {
	filled := func(t *testing.T, from, to *os.File, text string) *os.File {
		_, err := to.WriteString(text)
		must(t, err)
		must(t, to.Close())
		return from
	}
	for kind, open := range map[string]func(t *testing.T, text string) *os.File{
		"file": func(t *testing.T, text string) *os.File {
			path := filepath.Join(t.TempDir(), "in")
			must(t, os.WriteFile(path, []byte("read before"+text), 0o600))
			file, err := os.Open(path)
			must(t, err)
			_, err = file.Seek(int64(len("read before")), io.SeekStart)
			must(t, err)
			return file
		},
		"pipe": func(t *testing.T, text string) *os.File {
			from, to, err := os.Pipe()
			must(t, err)
			return filled(t, from, to, text)
		},
		"socket": func(t *testing.T, text string) *os.File {
			ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
			must(t, err)
			return filled(t, os.NewFile(uintptr(ends[0]), "from"), os.NewFile(uintptr(ends[1]), "to"), text)
		},
	} {
		t.Run(kind, func(t *testing.T) {
			for _, text := range []string{"", "short", strings.Repeat("0123456", sampleBytes)} {
				for _, commandReads := range []bool{false, true} {
					stdin := open(t, text)
					sample, rest, err := peek(t.Context(), stdin)
					must(t, err)
					if (len(sample) == 0) != (text == "") {
						t.Errorf("the sample of %d bytes has %d", len(text), len(sample))
					}
					next := io.Reader(stdin)
					if commandReads {
						next = io.MultiReader(bytes.NewReader(sample), rest)
					}
					if got, err := io.ReadAll(next); err != nil || string(got) != text {
						t.Errorf("of %d bytes, %d came through (the command reads: %t): %v",
							len(text), len(got), commandReads, err)
					}
					must(t, stdin.Close())
				}
			}
		})
	}
}

func TestTerminalIsReadUnlessAnotherProgramUsesIt(t *testing.T) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		testenv.Lacking(t, "there are no pseudo-terminals: "+err.Error())
	}
	defer keyboard.Close()
	must(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	must(t, err)
	stdin, err := os.OpenFile("/dev/pts/"+strconv.Itoa(int(number)), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	defer stdin.Close()

	_, err = keyboard.WriteString("one\ntwo\n\x04")
	must(t, err)
	sample, rest, err := peek(t.Context(), stdin)
	must(t, err)
	if more, err := io.ReadAll(rest); err != nil || string(sample)+string(more) != "one\ntwo\n" {
		t.Errorf("read %q and %q: %v", sample, more, err)
	}

	settings, err := unix.IoctlGetTermios(int(stdin.Fd()), unix.TCGETS)
	must(t, err)
	for program, flag := range map[string]uint32{"a pager": unix.ICANON, "a password prompt": unix.ECHO} {
		changed := *settings
		changed.Lflag &^= flag
		must(t, unix.IoctlSetTermios(int(stdin.Fd()), unix.TCSETS, &changed))
		if isOurs(int(stdin.Fd())) {
			t.Errorf("it would take the keys of %s", program)
		}
	}
}
