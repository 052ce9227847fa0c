package keeper

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// descriptorStore is the address of systemd's notification socket. systemd keeps a copy of each descriptor that it is
// sent, passes them to the service's next process, and closes them when the service is stopped.
type descriptorStore string

func (d descriptorStore) keep(name string, descriptors ...int) error {
	return d.send("FDSTORE=1\nFDNAME="+name, unix.UnixRights(descriptors...))
}

func (d descriptorStore) drop(name string) error { return d.send("FDSTOREREMOVE=1\nFDNAME="+name, nil) }

// send is sd_notify with descriptors, which go-systemd lacks.
func (d descriptorStore) send(message string, rights []byte) error {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(socket)
		err = unix.Sendmsg(socket, []byte(message), rights, &unix.SockaddrUnix{Name: string(d)}, 0)
	}
	if err != nil {
		return fmt.Errorf("cannot reach systemd's descriptor store at %s: %w", d, err)
	}
	return nil
}
