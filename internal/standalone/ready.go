package standalone

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/framework"
)

// startLimit is how long clients are held for children that may never come up.
const startLimit = 10 * time.Second

// awaitChildren returns once a client would find every volume, a pool and the scheduler, or at startLimit.
func (h *host) awaitChildren(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	master, err := cluster.New(cluster.Options{Master: h.earlyURL(), Owner: framework.Owner{Role: schedulerRole()}})
	if err != nil {
		return err
	}
	serve, err := node.NewClient("unix://"+workdir.At(h.WorkDir).AdminSocket(), nil)
	if err != nil {
		return err
	}
	for {
		err := missing(ctx, master, serve)
		if err == nil || backoff.Sleep(ctx, 20*time.Millisecond) != nil {
			return err
		}
	}
}

// missing says what has not come up yet.
func missing(ctx context.Context, master *cluster.Cluster, serve *node.Client) error {
	if _, err := master.Scheduler(ctx); err != nil {
		return err
	}
	status, err := serve.Status(ctx)
	if err != nil {
		return err
	}
	for _, p := range status.Providers {
		if !p.Ready {
			return fmt.Errorf("provider %s: %s", p.Name, p.Reason)
		}
	}
	hosts, err := master.Hosts(ctx)
	// With a bad config or profile document there may be no disk to wait for.
	if err == nil && len(cluster.Disks(hosts)) == 0 && len(status.Problems) == 0 {
		return errors.New("no provider offers a disk")
	}
	return err
}
