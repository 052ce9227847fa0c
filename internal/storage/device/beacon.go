package device

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// beacons show other daemons on this machine which claims this one serves, so that they can tell its mounts from
// those that a dead one left. A beacon is an abstract socket name, which holds no device and dies with its process.
type beacons struct {
	mu     sync.Mutex
	lit    map[string]int
	closed bool
}

func bindBeacon(token string) (socket int, err error) {
	if socket, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
		return 0, err
	}
	if err := unix.Bind(socket, &unix.SockaddrUnix{Name: "@stowage-claim-" + token}); err != nil {
		return 0, errors.Join(err, unix.Close(socket))
	}
	return socket, nil
}

// set binds or frees a claim's beacon. It fails with EADDRINUSE if another daemon has bound it.
func (b *beacons) set(token string, on bool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	socket, lit := b.lit[token]
	switch {
	case lit && !on:
		delete(b.lit, token)
		return unix.Close(socket)
	case lit || !on || b.closed:
		return nil
	}
	socket, err := bindBeacon(token)
	if err == nil {
		b.lit[token] = socket
	}
	return err
}

func (b *beacons) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, socket := range b.lit {
		unix.Close(socket)
	}
	b.lit, b.closed = nil, true
}
