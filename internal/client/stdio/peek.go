package stdio

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/stowage/stowage/internal/base/backoff"
)

// isNull reports whether there is no input. A program whose stdin is closed finds /dev/null there.
func isNull(stdin io.Reader) bool {
	file, ok := stdin.(*os.File)
	if !ok {
		return stdin == nil
	}
	info, err := file.Stat()
	null, nullErr := os.Stat(os.DevNull)
	return err == nil && nullErr == nil && os.SameFile(info, null)
}

// peek waits for the first bytes of stdin, and returns them with a reader of the rest. The sample
// is empty if stdin is. From a file, a pipe or a socket nothing is taken until rest is read.
func peek(ctx context.Context, stdin io.Reader) (sample []byte, rest io.Reader, err error) {
	sample = make([]byte, sampleBytes)
	if file, ok := stdin.(*os.File); ok {
		info, err := file.Stat()
		if err != nil {
			return nil, nil, err
		}
		if look := lookerFor(info.Mode()); look != nil {
			n, err := lookWhenReady(file, sample, look)
			return sample[:n], &skipping{from: file, skip: int64(n)}, err
		}
		if term.IsTerminal(int(file.Fd())) {
			stdin = terminal{ctx, file}
		}
	}
	n, err := io.ReadAtLeast(stdin, sample, 1)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return sample[:n], stdin, err
}

// looker reads from a descriptor, and leaves the bytes there.
type looker func(fd int, into []byte) (int, error)

func lookerFor(mode fs.FileMode) looker {
	switch mode.Type() {
	case 0:
		return lookInFile
	case fs.ModeNamedPipe:
		return lookInPipe
	case fs.ModeSocket:
		return lookInSocket
	default:
		return nil
	}
}

func lookWhenReady(file *os.File, into []byte, look looker) (int, error) {
	for fd := int(file.Fd()); ; {
		n, err := 0, awaitReadable(fd)
		if err == nil {
			n, err = look(fd, into)
		}
		if err == nil {
			return n, nil
		}
		if !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.EAGAIN) {
			return 0, &fs.PathError{Op: "read", Path: file.Name(), Err: err}
		}
	}
}

func awaitReadable(fd int) error {
	_, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
	return err
}

func lookInFile(fd int, into []byte) (int, error) {
	offset, err := unix.Seek(fd, 0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	return unix.Pread(fd, into, offset)
}

func lookInPipe(fd int, into []byte) (int, error) {
	copied, copyTo, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer copied.Close()
	defer copyTo.Close()
	n, err := unix.Tee(fd, int(copyTo.Fd()), len(into), 0)
	if err != nil {
		return 0, err
	}
	return io.ReadFull(copied, into[:n])
}

func lookInSocket(fd int, into []byte) (int, error) {
	n, _, err := unix.Recvfrom(fd, into, unix.MSG_PEEK)
	return n, err
}

// skipping drops the first bytes of a reader, but only when it is read.
type skipping struct {
	from io.Reader
	skip int64
}

func (s *skipping) Read(p []byte) (int, error) {
	if s.skip > 0 {
		if _, err := io.CopyN(io.Discard, s.from, s.skip); errors.Is(err, io.EOF) {
			return 0, errors.New("something else has read from the same input")
		} else if err != nil {
			return 0, err
		}
		s.skip = 0
	}
	return s.from.Read(p)
}

// terminal reads only what is typed for this process. Reading in the background would stop
// the process, and reading beside a pager or a password prompt would take their keys.
type terminal struct {
	ctx  context.Context
	file *os.File
}

func (t terminal) Read(p []byte) (int, error) {
	for fd := int(t.file.Fd()); ; {
		if awaitReadable(fd) == nil && isOurs(fd) {
			return t.file.Read(p)
		}
		if err := backoff.Sleep(t.ctx, 100*time.Millisecond); err != nil {
			return 0, err
		}
	}
}

func isOurs(fd int) bool {
	const typingLines = unix.ICANON | unix.ECHO
	settings, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil || settings.Lflag&typingLines != typingLines {
		return false
	}
	// Only a controlling terminal has a foreground.
	foreground, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP)
	return err != nil || int(foreground) == unix.Getpgrp()
}
