package csiclient

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/base/unixsock"
)

const maxReplyBytes = 64 << 20

// SocketPath is the file that an endpoint names.
func SocketPath(endpoint string) (string, error) {
	path := endpoint
	if rest, ok := strings.CutPrefix(endpoint, "unix:"); ok {
		path = strings.TrimPrefix(rest, "//")
	}
	if !filepath.IsAbs(path) {
		return "", fmt.Errorf(
			"%q is not a CSI endpoint: write unix:// and an absolute path, as in unix:///run/csi.sock", endpoint)
	}
	return path, nil
}

// connection is the one channel to an endpoint, which all calls share.
type connection struct {
	endpoint string
	channel  *grpc.ClientConn
	err      error
}

func connect(endpoint string, reconnected func()) *connection {
	path, err := SocketPath(endpoint)
	if err != nil {
		return &connection{endpoint: endpoint, err: err}
	}
	var connectedBefore atomic.Bool
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		conn, err := unixsock.Dial(ctx, path)
		if err == nil && connectedBefore.Swap(true) {
			reconnected()
		}
		return conn, err
	}
	channel, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithIdleTimeout(0),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{
				BaseDelay:  10 * time.Millisecond,
				Multiplier: 1.3,
				Jitter:     0.2,
				MaxDelay:   500 * time.Millisecond,
			},
			MinConnectTimeout: 20 * time.Second,
		}))
	return &connection{endpoint: endpoint, channel: channel, err: err}
}

func (c *connection) close() {
	if c != nil && c.channel != nil {
		_ = c.channel.Close()
	}
}

func (c *connection) invoke(ctx context.Context, method string, request, reply proto.Message) error {
	if c.err != nil {
		return status.Error(codes.Unavailable, c.err.Error())
	}
	c.awaitReady(ctx)
	return c.channel.Invoke(ctx, method, request, reply)
}

// awaitReady rides out a restart of the plugin. gRPC's own wait-for-ready would hide a dead one for a whole deadline.
func (c *connection) awaitReady(ctx context.Context) {
	if c.channel.GetState() == connectivity.Ready {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		c.channel.Connect()
		state := c.channel.GetState()
		if state == connectivity.Ready || state == connectivity.Shutdown || !c.channel.WaitForStateChange(ctx, state) {
			return
		}
	}
}
