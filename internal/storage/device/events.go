package device

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// Netlink groups. udev repeats an event once its database and links are up to date.
const kernelEvents, udevEvents = 1, 2

func listenForEvents() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK,
		unix.NETLINK_KOBJECT_UEVENT)
	if err == nil {
		if err = unix.Bind(fd,
			&unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: kernelEvents | udevEvents}); err == nil {
			return os.NewFile(uintptr(fd), "kernel events"), nil
		}
		unix.Close(fd)
	}
	return nil, fmt.Errorf("listen for kernel events: %w", err)
}

// watch asks for a scan of each device in scope that has an event. It takes only the device's name from the event.
func (m *Manager) watch(ctx context.Context, socket *os.File) error {
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	message := make([]byte, 16<<10)
	for {
		switch n, err := socket.Read(message); {
		case errors.Is(err, unix.ENOBUFS):
			m.poke(everyDevice)
		case errors.Is(err, os.ErrClosed):
			return nil
		case err != nil:
			return err
		default:
			if disk := parseEvent(message[:n]); disk != "" && m.scanner.inScope(disk) {
				m.poke(disk)
			}
		}
	}
}

// parseEvent returns the whole device that an event is about, or nothing if it is not about a block device.
func parseEvent(message []byte) string {
	var block, partition bool
	var where string
	for field := range bytes.SplitSeq(message, []byte{0}) {
		block = block || string(field) == "SUBSYSTEM=block"
		partition = partition || string(field) == "DEVTYPE=partition"
		if value, ok := bytes.CutPrefix(field, []byte("DEVPATH=")); ok {
			where = string(value)
		}
	}
	if !block || where == "" {
		return ""
	}
	if partition {
		where = path.Dir(where)
	}
	return path.Base(where)
}
