package loopback

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// socketID is the kernel's inet_diag_sockid. Ports and addresses are in network order.
type socketID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

// socketQuery is the kernel's inet_diag_req_v2.
type socketQuery struct {
	Family, Protocol, _, _ uint8
	States                 uint32
	ID                     socketID
}

// socketReport is the kernel's inet_diag_msg.
type socketReport struct {
	_, State, _, _ uint8
	ID             socketID
	_              [3]uint32
	UID, Inode     uint32
}

var errHungUp = errors.New("the caller has hung up")

// peerUID returns the user who made the socket at the other end of a loopback connection.
func peerUID(conn *net.TCPConn) (uint32, error) {
	ours, theirs := conn.LocalAddr().(*net.TCPAddr), conn.RemoteAddr().(*net.TCPAddr)
	report, err := findSocket(theirs.AddrPort(), ours.AddrPort())
	if err != nil {
		return 0, err
	}
	// The kernel reports a closed socket as root's, with no inode. If the socket is gone,
	// it reports whatever listens on that port.
	connected := report.State == unix.BPF_TCP_ESTABLISHED ||
		report.State == unix.BPF_TCP_FIN_WAIT1 || report.State == unix.BPF_TCP_FIN_WAIT2
	if !connected || report.Inode == 0 {
		return 0, errHungUp
	}
	// After a reset, the same addresses could belong to another user's connection.
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var reset error
	if err := raw.Control(func(fd uintptr) { _, reset = unix.Getpeername(int(fd)) }); err != nil || reset != nil {
		return 0, errHungUp
	}
	return report.UID, nil
}

// findSocket looks up one TCP socket in the kernel's table.
func findSocket(local, remote netip.AddrPort) (report socketReport, err error) {
	const anyValue = ^uint32(0)
	query := socketQuery{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: anyValue}
	if local.Addr().Unmap().Is4() {
		query.Family = unix.AF_INET
	}
	query.ID.Cookie = [2]uint32{anyValue, anyValue}
	binary.BigEndian.PutUint16(query.ID.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(query.ID.RemotePort[:], remote.Port())
	copy(query.ID.Local[:], local.Addr().Unmap().AsSlice())
	copy(query.ID.Remote[:], remote.Addr().Unmap().AsSlice())
	request := netlink.Message{Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request}}
	if request.Data, err = binary.Append(nil, binary.NativeEndian, query); err != nil {
		return report, err
	}
	kernel, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return report, fmt.Errorf("opening the kernel's socket table: %w", err)
	}
	defer kernel.Close()
	replies, err := kernel.Execute(request)
	if err != nil {
		return report, fmt.Errorf("looking for %s in the kernel's socket table: %w", local, err)
	}
	if len(replies) != 1 {
		return report, fmt.Errorf("the kernel's socket table has %d entries for %s", len(replies), local)
	}
	_, err = binary.Decode(replies[0].Data, binary.NativeEndian, &report)
	return report, err
}
