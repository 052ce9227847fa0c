package serve

import (
	"context"
	"net"
	"net/url"
	"os"

	"github.com/coreos/go-systemd/v22/activation"

	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/serve/keeper"
)

// handover takes what systemd kept from the last keeper. It must run before any child starts, which would inherit that.
func (o Options) handover(dir workdir.Dir, tunnelArgs []string) (keeper.Handover, error) {
	transport, err := o.Access.Mesos()
	return keeper.Handover{
		NotifySocket: os.Getenv("NOTIFY_SOCKET"), Inherited: activation.Files(true), Owner: dir.Root(), Transport: transport,
		Dial: func(ctx context.Context, agent *url.URL) (net.Conn, error) {
			if agent.Scheme == "https" {
				return keeper.StartTunnel(ctx, tunnelArgs)
			}
			return o.Access.DialMesos(ctx, agent)
		},
	}, err
}

// Tunnel is the process that holds one subscription's TLS session, for one keeper after another.
func Tunnel(ctx context.Context, options Options) error {
	limitThreads(keeperThreads)
	agent, err := url.Parse(options.Agent)
	if err != nil {
		return err
	}
	return keeper.Tunnel(func() (net.Conn, error) { return options.Access.DialMesos(ctx, agent) })
}
