// Package loopback serves HTTP to chosen users of this machine. The kernel says who is calling, so there is no token.
package loopback

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// ParseAddress reads HOST:PORT, and returns false unless the host is a loopback address or localhost.
func ParseAddress(text string) (netip.AddrPort, bool) {
	if port, ok := strings.CutPrefix(text, "localhost:"); ok {
		text = "127.0.0.1:" + port
	}
	address, err := netip.ParseAddrPort(text)
	return address, err == nil && address.Addr().IsLoopback()
}

// Addressed reports whether a request names this machine. A site can point a name of its own at loopback.
func Addressed(r *http.Request) bool {
	host := (&url.URL{Host: r.Host}).Hostname()
	address, _ := netip.ParseAddr(host)
	return address.IsLoopback() || strings.EqualFold(host, "localhost")
}

// Callers are the local users who are served besides root and this process's own.
type Callers struct {
	// Command is the stowage command that serves. It has the flag --allow-user.
	Command  string
	UIDs     []uint32
	Everyone bool
	// WayRound is added to the refusal if the kernel does not say who is calling.
	WayRound string
}

// Allow adds users, each given by name or by number.
func (c *Callers) Allow(names []string) error {
	for _, name := range names {
		if account, err := user.Lookup(name); err == nil {
			name = account.Uid
		}
		uid, err := strconv.ParseUint(name, 10, 32)
		if err != nil {
			return fmt.Errorf("--allow-user: there is no user %q in /etc/passwd: give the user's number", name)
		}
		c.UIDs = append(c.UIDs, uint32(uid))
	}
	return nil
}

// verdictKey leads from a request's context to the check of its connection.
type verdictKey struct{}

// Server returns a server, for a loopback listener, that refuses every request of any other user.
func (c Callers) Server(handler http.Handler) *http.Server {
	return &http.Server{
		ReadHeaderTimeout: time.Minute,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, verdictKey{}, sync.OnceValue(func() error { return c.check(conn) }))
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := r.Context().Value(verdictKey{}).(func() error)(); err != nil {
				w.Header().Set("Connection", "close")
				http.Error(w, err.Error(), http.StatusForbidden)
				return
			}
			handler.ServeHTTP(w, r)
		}),
	}
}

func (c Callers) check(conn net.Conn) error {
	if c.Everyone {
		return nil
	}
	uid, err := peerUID(conn.(*net.TCPConn))
	switch {
	case err != nil:
		return fmt.Errorf("stowage %s cannot tell which user is calling: %w%s", c.Command, err, c.WayRound)
	case uid == 0, int(uid) == os.Geteuid(), slices.Contains(c.UIDs, uid):
		return nil
	}
	return fmt.Errorf("this stowage %s serves only root and the user who started it: "+
		"call it as one of them, or start %[1]s with --allow-user %d", c.Command, uid)
}
