package node

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/stowage/stowage/internal/base/unixsock"
)

const (
	maxReplyBytes = 256 << 20
	maxErrorBytes = 64 << 10
)

// Client calls a node's admin API, or another API behind the same guard. It follows no redirect.
type Client struct {
	address   string
	base      string
	transport http.RoundTripper
}

// NewClient returns a client for unix:///PATH, http(s)://HOST:PORT or HOST:PORT.
// The transport carries TLS and the token over TCP, and may be nil.
func NewClient(address string, transport http.RoundTripper) (*Client, error) {
	if path, ok := socketPath(address); ok {
		dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return unixsock.Dial(ctx, path) }
		return &Client{
			address:   address,
			base:      "http://localhost",
			transport: &http.Transport{DialContext: dial, DisableKeepAlives: true},
		}, nil
	}
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	if err := checkURL(address); err != nil {
		return nil, err
	}
	if transport == nil {
		transport = &http.Transport{DisableKeepAlives: true}
	}
	return &Client{address: address, base: strings.TrimSuffix(address, "/"), transport: transport}, nil
}

func socketPath(address string) (string, bool) {
	path, ok := strings.CutPrefix(address, "unix:")
	path = strings.TrimPrefix(path, "//")
	return path, ok && path != "" || strings.HasPrefix(address, "/")
}

func checkURL(address string) error {
	if strings.Contains(address, "@") {
		return errors.New("an admin address must not hold credentials: put the token in a file")
	}
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || u.RawQuery != "" ||
		u.Fragment != "" {
		return fmt.Errorf("%q is not an address like unix:///PATH, http://HOST:PORT or https://HOST:PORT", address)
	}
	return nil
}

// Address is the address that the client was made for.
func (c *Client) Address() string { return c.address }

// StatusError is an answer other than 2xx. A handler may return one to WriteError, to choose the status.
type StatusError struct {
	Code    int    `json:"-"`
	Message string `json:"error"`
}

func (e *StatusError) Error() string { return e.Message }

func (c *Client) Status(ctx context.Context) (Status, error) { return get[Status](ctx, c, StatusRoute) }

func (c *Client) Volumes(ctx context.Context) ([]Volume, error) {
	return get[[]Volume](ctx, c, VolumesRoute)
}

// VolumesWithoutUse is quicker than Volumes, since no plugin is asked.
func (c *Client) VolumesWithoutUse(ctx context.Context) ([]Volume, error) {
	return get[[]Volume](ctx, c, VolumesRoute+"?use=false")
}

func (c *Client) Operations(ctx context.Context) ([]Operation, error) {
	return get[[]Operation](ctx, c, OperationsRoute)
}

func (c *Client) Profiles(ctx context.Context) ([]Profile, error) {
	return get[[]Profile](ctx, c, ProfilesRoute)
}

func get[T any](ctx context.Context, c *Client, route string) (reply T, err error) {
	err = c.Get(ctx, route, &reply)
	return reply, err
}

// Get reads the JSON at a route, which may end in a query.
func (c *Client) Get(ctx context.Context, route string, reply any) error {
	return c.Do(ctx, http.MethodGet, route, nil, reply)
}

// Do sends request as JSON and reads the answer into reply. Either may be nil.
func (c *Client) Do(ctx context.Context, method, route string, request, reply any) error {
	body, err := c.Open(ctx, method, route, request)
	if err != nil {
		return err
	}
	defer body.Close()
	if reply == nil {
		return nil
	}
	if err := json.NewDecoder(io.LimitReader(body, maxReplyBytes)).Decode(reply); err != nil {
		return fmt.Errorf("reading the answer of %s to %s: %w", c.address, route, err)
	}
	return nil
}

// Open is Do for an answer that is a stream.
func (c *Client) Open(ctx context.Context, method, route string, request any) (io.ReadCloser, error) {
	var body []byte
	if request != nil {
		var err error
		if body, err = json.Marshal(request); err != nil {
			return nil, err
		}
	}
	r, err := http.NewRequestWithContext(ctx, method, c.base+route, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if request != nil {
		r.Header.Set("Content-Type", jsonType)
	}
	response, err := c.transport.RoundTrip(r)
	if err != nil {
		return nil, fmt.Errorf("cannot reach %s: %w", c.address, err)
	}
	if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	return nil, c.refusalIn(response)
}

// refusalIn reads the error of an answer, and closes that.
func (c *Client) refusalIn(response *http.Response) error {
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes))
	refusal := &StatusError{Code: response.StatusCode}
	if json.Unmarshal(text, refusal) != nil || refusal.Message == "" {
		refusal.Message = fmt.Sprintf("%s answered %s: %.500s",
			c.address, response.Status, cmp.Or(strings.TrimSpace(string(text)), "no reason given"))
	}
	return refusal
}
