package stdio

import (
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"github.com/stowage/stowage/mesos"
)

func terminalOf(stream any) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

// sizeOf is the size of the first stream that is a terminal and has one, or else the usual size.
func sizeOf(streams Streams) *mesos.TTYInfo_WindowSize {
	for _, stream := range []any{streams.Stdout, streams.Stdin} {
		if fd, ok := terminalOf(stream); ok {
			if columns, rows, err := term.GetSize(fd); err == nil && rows > 0 {
				return &mesos.TTYInfo_WindowSize{Rows: new(uint32(rows)), Columns: new(uint32(columns))}
			}
		}
	}
	return &mesos.TTYInfo_WindowSize{Rows: new(uint32(24)), Columns: new(uint32(80))}
}

func watchSize() (resized <-chan os.Signal, stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGWINCH)
	return signals, func() { signal.Stop(signals) }
}

// passAllKeys keeps a terminal from acting on keys such as Ctrl-C, until restore is called.
func passAllKeys(keys io.Reader) (restore func(), err error) {
	fd, ok := terminalOf(keys)
	if !ok {
		return func() {}, nil
	}
	before, err := term.MakeRaw(fd)
	return func() { _ = term.Restore(fd, before) }, err
}
