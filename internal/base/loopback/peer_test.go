package loopback

import (
	"io"
	"net"
	"os"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testenv"
)

func TestOnlyAnOpenSocketHasAUser(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		t.Run(address, func(t *testing.T) {
			listener, err := net.Listen("tcp", address)
			if err != nil {
				testenv.Lacking(t, "the machine lacks this address: "+err.Error())
			}
			defer listener.Close()
			for name, c := range map[string]struct {
				end   func(*net.TCPConn) error
				known bool
			}{
				"half closed": {(*net.TCPConn).CloseWrite, true},
				// The kernel reports this one as root's.
				"closed": {(*net.TCPConn).Close, false},
				"reset":  {func(c *net.TCPConn) error { testenv.Must(t, c.SetLinger(0)); return c.Close() }, false},
			} {
				client, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
				testenv.Must(t, err)
				server, err := listener.(*net.TCPListener).AcceptTCP()
				testenv.Must(t, err)
				if uid, err := peerUID(server); err != nil || int(uid) != os.Geteuid() {
					t.Errorf("an open socket belongs to %d, %v", uid, err)
				}
				testenv.Must(t, c.end(client))
				_, _ = io.ReadAll(server) // It returns once the end has arrived.
				if err := (Callers{}).check(server); (err == nil) != c.known {
					t.Errorf("%s: %v", name, err)
				}
				_, _ = client.Close(), server.Close()
			}
		})
	}
}
