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
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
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
	Framework *masterpb.Response_GetFrameworks_Framework
	// API is nil while the scheduler is down.
	API *node.Client
}

// Schedules reports whether a framework is the scheduler of the owner's role.
func Schedules(info *mesos.FrameworkInfo, owner framework.Owner) bool {
	return info.GetName() == spec.FrameworkName && slices.Contains(info.GetRoles(), owner.ChildRole())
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
	err := c.API.Do(ctx, method, route, request, reply)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf(
			"%w\nThe scheduler listens on a socket on %s: run this there as its user, or give stowage scheduler a TCP address with --listen",
			err, c.Framework.GetFrameworkInfo().GetHostname())
	}
	return err
}
