package keeper

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// The parts of a spool's file, which is sparse and in memory. A keeper of another version may read it, so a change
// needs a new spoolFormat. The cursor, the version and each mark change in one write within a page, which a kill cannot tear.
const (
	spoolFormat = 1

	cursorAt  = 0
	versionAt = 64
	headerAt  = 4096
	// marksAt has a byte for each event, by its number: 1 once it is settled.
	marksAt = 1 << 32
	// receivedAt has all that the agent has sent, up to the end of the file.
	receivedAt = 1 << 48
)

const spliceBytes = 64 << 10

// socket is a TCP or Unix connection.
type socket interface {
	net.Conn
	syscall.Conn
}

// spool is a connection to the agent, with all that another process needs to go on reading it.
//
// What the agent sends is spliced from the socket through the pipe to the file. So each byte is in exactly one of the
// three at any moment, and none is lost with the process. One goroutine may read, and another write marks and versions.
type spool struct {
	socket     socket
	pipe, file *os.File
}

// spoolHeader is written once, before the spool is stored.
type spoolHeader struct {
	Format   int    `json:"format"`
	Owner    string `json:"owner"`
	Provider string `json:"provider"`
	StreamID string `json:"streamId"`
	Info     []byte `json:"info"`
}

// cursor is the start of an event. All events before it are settled.
type cursor struct {
	Number uint64
	At     position
}

// newSpool owns conn, even if it fails.
func newSpool(conn socket) (s *spool, err error) {
	s = &spool{socket: conn}
	if s.pipe, err = openPipe(); err == nil {
		var fd int
		if fd, err = unix.MemfdCreate("stowage-stream", unix.MFD_CLOEXEC); err == nil {
			s.file = os.NewFile(uintptr(fd), "spool")
			err = s.file.Truncate(receivedAt)
		}
	}
	if err != nil {
		s.close()
		return nil, fmt.Errorf("cannot make a spool for the agent's events: %w", err)
	}
	return s, nil
}

// openPipe returns both ends as one descriptor.
func openPipe() (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	defer w.Close()
	return os.OpenFile(fmt.Sprint("/proc/self/fd/", r.Fd()), os.O_RDWR, 0)
}

// spoolOf owns the files, which come in any order. If it fails, it ends their connection.
func spoolOf(files []*os.File) (*spool, error) {
	s := &spool{}
	for _, file := range files {
		info, err := file.Stat()
		switch {
		case err == nil && info.Mode().Type() == fs.ModeNamedPipe && s.pipe == nil:
			s.pipe = file
		case err == nil && info.Mode().IsRegular() && s.file == nil:
			s.file = file
		case err == nil && info.Mode().Type() == fs.ModeSocket && s.socket == nil:
			conn, _ := net.FileConn(file)
			s.socket, _ = conn.(socket)
			fallthrough
		default:
			_ = file.Close()
		}
	}
	if s.socket == nil || s.pipe == nil || s.file == nil {
		// systemd drops a socket that has been hung up.
		s.hangUp()
		s.close()
		return nil, errors.New("its connection has ended, or systemd did not keep all of its descriptors")
	}
	return s, nil
}

// withSocket does not use File, whose Fd would make the socket block for every process that has it.
func (s *spool) withSocket(use func(fd int) error) error {
	raw, err := s.socket.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	return cmp.Or(raw.Control(func(fd uintptr) { result = use(int(fd)) }), result)
}

func (s *spool) storeIn(store descriptorStore, name string) error {
	return s.withSocket(func(fd int) error { return store.keep(name, fd, int(s.pipe.Fd()), int(s.file.Fd())) })
}

// hangUp ends the connection, although systemd has it too.
func (s *spool) hangUp() {
	if s.socket != nil {
		_ = s.withSocket(func(fd int) error { return unix.Shutdown(fd, unix.SHUT_RDWR) }) // It may have ended already.
	}
}

// close leaves the connection to whoever else has it.
func (s *spool) close() {
	if s.socket != nil {
		_ = s.socket.Close()
	}
	_, _ = s.pipe.Close(), s.file.Close()
}

// readAt waits until the agent has sent the byte at offset.
func (s *spool) readAt(p []byte, offset int64) (int, error) {
	for {
		if n, err := s.file.ReadAt(p, receivedAt+offset); n > 0 || !errors.Is(err, io.EOF) {
			if n > 0 {
				err = nil
			}
			return n, err
		}
		// The pipe comes first, since the last keeper may have left something in it.
		moved, err := s.pipeToFile(receivedAt + offset)
		if err == nil && !moved {
			err = s.socketToPipe()
		}
		if err != nil {
			return 0, err
		}
	}
}

func (s *spool) pipeToFile(end int64) (moved bool, err error) {
	err = splice(int(s.pipe.Fd()), int(s.file.Fd()), &end)
	if errors.Is(err, unix.EAGAIN) {
		return false, nil
	}
	return true, err
}

func (s *spool) socketToPipe() error {
	raw, err := s.socket.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	err = raw.Read(func(fd uintptr) bool {
		result = splice(int(fd), int(s.pipe.Fd()), nil)
		return !errors.Is(result, unix.EAGAIN)
	})
	return cmp.Or(err, result)
}

// splice moves some bytes, or returns EAGAIN or io.EOF.
func splice(from, to int, offset *int64) error {
	for {
		switch n, err := unix.Splice(from, nil, to, offset, spliceBytes, unix.SPLICE_F_NONBLOCK); {
		case errors.Is(err, unix.EINTR):
		case err == nil && n == 0:
			return io.EOF
		default:
			return err
		}
	}
}

func (s *spool) write(at int64, data []byte) error {
	_, err := s.file.WriteAt(data, at)
	return err
}

func (s *spool) setHeader(header spoolHeader) error {
	return json.NewEncoder(io.NewOffsetWriter(s.file, headerAt)).Encode(header)
}

func (s *spool) header() (header spoolHeader, err error) {
	err = json.NewDecoder(io.NewSectionReader(s.file, headerAt, marksAt-headerAt)).Decode(&header)
	return header, err
}

// setCursor also frees the memory of all that is before it.
func (s *spool) setCursor(c cursor) error {
	if err := binary.Write(io.NewOffsetWriter(s.file, cursorAt), binary.LittleEndian, c); err != nil {
		return err
	}
	const punch = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
	return errors.Join(unix.Fallocate(int(s.file.Fd()), punch, marksAt, int64(c.Number)),
		unix.Fallocate(int(s.file.Fd()), punch, receivedAt, c.At.Offset))
}

func (s *spool) cursor() (c cursor, err error) {
	err = binary.Read(io.NewSectionReader(s.file, cursorAt, versionAt), binary.LittleEndian, &c)
	return c, err
}

func (s *spool) setVersion(version []byte) error {
	return s.write(versionAt, append([]byte{byte(len(version))}, version...))
}

func (s *spool) version() ([]byte, error) {
	var field [256]byte
	_, err := s.file.ReadAt(field[:], versionAt)
	return bytes.Clone(field[1:][:field[0]]), err
}

func (s *spool) settle(number uint64) error { return s.write(marksAt+int64(number), []byte{1}) }

func (s *spool) isSettled(number uint64) (bool, error) {
	var mark [1]byte
	_, err := s.file.ReadAt(mark[:], marksAt+int64(number))
	return mark[0] != 0, err
}
