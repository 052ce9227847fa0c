package api

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/user"
	"slices"
	"strconv"
	"sync"
	"time"
)

// Callers are the local users who are served besides root and this process's own.
type Callers struct {
	UIDs     []uint32
	Everyone bool
}

// LookupUID returns the ID of a user who is given by name or by number.
func LookupUID(name string) (uint32, error) {
	if account, err := user.Lookup(name); err == nil {
		name = account.Uid
	}
	uid, err := strconv.ParseUint(name, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("there is no user %q in /etc/passwd: give the user's number", name)
	}
	return uint32(uid), nil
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
		return fmt.Errorf("stowage standalone cannot tell which user is calling: %w; "+
			"with --allow-all-users it does not ask", err)
	case uid == 0, int(uid) == os.Geteuid(), slices.Contains(c.UIDs, uid):
		return nil
	}
	return fmt.Errorf("this stowage standalone serves only root and the user who started it: "+
		"run the command as one of them, or start standalone with --allow-user %d", uid)
}
