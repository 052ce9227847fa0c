package csiclient

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

const (
	defaultTimeout     = time.Minute
	defaultConcurrency = 64
	// patience is how long a call waits for a plugin that is starting, before it says that the plugin is down.
	patience = 3 * time.Second
)

// Endpoints are a plugin's sockets, each as unix:///PATH. Controller is empty for a plugin without one.
type Endpoints struct {
	Controller, Node string
}

// Options configure a Client. The zero value of each is usable.
type Options struct {
	// Endpoints may be left empty and given later, with SetEndpoints.
	Endpoints Endpoints
	// TargetPathExists is for a v1 plugin that, against the standard, needs the target directory made for it.
	TargetPathExists bool
	Secrets          SecretFiles
	// Timeout is the deadline of each call, by default a minute.
	Timeout time.Duration
	// Concurrency bounds the calls in flight, by default to 64. Provisioning, attaching and
	// questions each have a bound of their own, so that hung calls of one kind cannot stop another.
	Concurrency int
	// Observe is told when a call such as "CreateVolume" starts, and its result when the call ends.
	Observe func(call string) (done func(err error))
}

// Info is what a plugin said of itself in the last handshake that succeeded.
type Info struct {
	Name, Version string
	// CSIVersion is "v1" or "v0".
	CSIVersion string
	Warnings   []string
}

// Client calls one plugin, and is safe for concurrent use.
//
// Each method makes one attempt. Its error has a gRPC code for status.Code: the
// plugin's own, or Unavailable if the plugin could not be asked. After any error
// the call may have had its effect. The attach and stage calls do nothing, and
// listings are empty, if the plugin lacks the capability.
type Client struct {
	options Options
	lanes   [laneCount]chan struct{}

	life       context.Context
	end        context.CancelFunc
	handshakes sync.WaitGroup
	located    chan struct{}

	mu               sync.Mutex
	endpoints        Endpoints
	controller, node *connection
	handshake        *handshake
	info             Info
	healthWarning    string
}

// New returns a client at once; it connects on first use.
func New(options Options) *Client {
	options.Timeout = cmp.Or(max(options.Timeout, 0), defaultTimeout)
	options.Concurrency = cmp.Or(max(options.Concurrency, 0), defaultConcurrency)
	c := &Client{options: options, located: make(chan struct{})}
	c.life, c.end = context.WithCancel(context.Background())
	for i := range c.lanes {
		c.lanes[i] = make(chan struct{}, options.Concurrency)
	}
	c.SetEndpoints(options.Endpoints)
	return c
}

// SetEndpoints says where the plugin is now. Endpoints without a Node, or that are the current ones, change nothing.
func (c *Client) SetEndpoints(endpoints Endpoints) {
	c.mu.Lock()
	if endpoints.Node == "" || endpoints == c.endpoints || c.life.Err() != nil {
		c.mu.Unlock()
		return
	}
	oldController, oldNode := c.controller, c.node
	c.endpoints, c.controller, c.node = endpoints, nil, connect(endpoints.Node, c.Reset)
	if endpoints.Controller == endpoints.Node {
		c.controller = c.node
	} else if endpoints.Controller != "" {
		c.controller = connect(endpoints.Controller, c.Reset)
	}
	if oldNode == nil {
		close(c.located)
	} else {
		c.handshake = nil
	}
	c.mu.Unlock()
	oldController.close()
	oldNode.close()
}

// Reset makes the next call shake hands again. The client does that by itself whenever it has had to reconnect.
func (c *Client) Reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handshake = nil
}

// Info does not wait. It is empty until a handshake has succeeded.
func (c *Client) Info() Info {
	c.mu.Lock()
	defer c.mu.Unlock()
	info := c.info
	info.Warnings = slices.Clone(info.Warnings)
	if c.healthWarning != "" {
		info.Warnings = append(info.Warnings, c.healthWarning)
	}
	return info
}

// Close ends the calls in flight, and the connections.
func (c *Client) Close() error {
	c.mu.Lock()
	c.end()
	controller, node := c.controller, c.node
	c.mu.Unlock()
	controller.close()
	node.close()
	c.handshakes.Wait()
	return nil
}
