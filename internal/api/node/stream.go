package node

import (
	"context"
	"fmt"
	"io"
	"net/http"
)

// grantHeader carries the secret that lets another host call one of the PeerRoutes.
const grantHeader = "Stowage-Grant"

// GrantOf is the secret with which a request came, or "".
func GrantOf(r *http.Request) string { return r.Header.Get(grantHeader) }

// WithGrant returns a client that sends a secret with each request.
func (c *Client) WithGrant(secret string) *Client {
	return &Client{address: c.address, base: c.base, transport: granted{c.transport, secret}}
}

type granted struct {
	next   http.RoundTripper
	secret string
}

func (g granted) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set(grantHeader, g.secret)
	return g.next.RoundTrip(r)
}

// Connect turns a POST to a route into a connection that speaks a protocol.
func (c *Client) Connect(ctx context.Context, route, protocol string) (io.ReadWriteCloser, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, c.base+route, nil)
	if err != nil {
		return nil, err
	}
	r.Header.Set("Connection", "Upgrade")
	r.Header.Set("Upgrade", protocol)
	response, err := c.transport.RoundTrip(r)
	if err != nil {
		return nil, fmt.Errorf("cannot reach %s: %w", c.address, err)
	}
	if conn, upgraded := response.Body.(io.ReadWriteCloser); upgraded && response.StatusCode == http.StatusSwitchingProtocols {
		return conn, nil
	}
	return nil, c.refusalIn(response)
}

// Accept is the other end of Connect. If it fails, it has answered the request.
func Accept(w http.ResponseWriter, r *http.Request, protocol string) (io.ReadWriteCloser, bool) {
	if asked := r.Header.Get("Upgrade"); asked != protocol {
		WriteError(w, Refusal(http.StatusBadRequest,
			"this host speaks %s, and not %.40q: run the same version of Stowage on both", protocol, asked))
		return nil, false
	}
	// A client sends nothing before the answer, so the server's buffer is empty.
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		WriteError(w, err)
		return nil, false
	}
	// A connection that has failed fails its first use too.
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", protocol)
	return conn, true
}
