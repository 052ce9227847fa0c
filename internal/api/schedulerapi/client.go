package schedulerapi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// VersionLabel is the label of the scheduler's framework that holds its version.
const VersionLabel = "stowage.version"

// listingLimit keeps a scheduler that hangs from holding up a listing of everything else.
const listingLimit = 15 * time.Second

var (
	// ErrNoScheduler means that no scheduler has ever subscribed in the role.
	ErrNoScheduler = errors.New("no scheduler runs in this role: start one with stowage scheduler")
	// ErrSchedulerDown means that the master knows the scheduler, but has no connection to it.
	ErrSchedulerDown = errors.New("the scheduler is not connected to the master; its tasks run on")
)

// Client calls the scheduler of one role.
type Client struct {
	Framework *cluster.Framework
	http      *node.Client
}

// Schedules reports whether a framework is the scheduler of the owner's role.
func Schedules(info *mesos.FrameworkInfo, owner framework.Owner) bool {
	return info.GetName() == spec.FrameworkName && slices.Contains(info.GetRoles(), owner.ChildRole())
}

// Framework returns the scheduler's framework, a connected one if there is one, or nil.
func Framework(ctx context.Context, c *cluster.Cluster) (*cluster.Framework, error) {
	frameworks, err := c.Frameworks(ctx)
	var found *cluster.Framework
	for _, f := range frameworks {
		if Schedules(f.GetFrameworkInfo(), c.Owner) && !found.GetConnected() {
			found = f
		}
	}
	return found, err
}

// Find asks the master where the scheduler is. With ErrSchedulerDown, the client's Framework is still set.
func Find(ctx context.Context, c *cluster.Cluster) (Client, error) {
	f, err := Framework(ctx, c)
	switch {
	case err != nil:
		return Client{}, err
	case f == nil:
		return Client{}, ErrNoScheduler
	case !f.GetConnected():
		return Client{Framework: f}, ErrSchedulerDown
	}
	client, err := c.AdminAt(f.GetFrameworkInfo().GetWebuiUrl())
	return Client{Framework: f, http: client}, err
}

func (c Client) Services(ctx context.Context) (services []Service, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, listingLimit, fmt.Errorf("it did not answer within %s", listingLimit))
	defer cancel()
	err = c.do(ctx, http.MethodGet, ServicesRoute, nil, &services)
	return services, err
}

func (c Client) Apply(ctx context.Context, request Apply) (applied Applied, err error) {
	err = c.do(ctx, http.MethodPost, ApplyRoute, request, &applied)
	return applied, err
}

// Command posts a target to one of the routes that take one.
func (c Client) Command(ctx context.Context, route string, target Target) (outcome Outcome, err error) {
	err = c.do(ctx, http.MethodPost, route, target, &outcome)
	return outcome, err
}

func (c Client) do(ctx context.Context, method, route string, request, reply any) error {
	err := c.http.Do(ctx, method, route, request, reply)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w\nThe scheduler listens on a socket on %s: run this there as its user, or give stowage scheduler a TCP address with --listen",
			err, c.Framework.GetFrameworkInfo().GetHostname())
	}
	return err
}
