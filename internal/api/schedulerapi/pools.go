package schedulerapi

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/spec"
)

// DiskPoolsRoute answers GET with []DiskPool, and a POST of ApplyPools with Applied. RemovePoolRoute takes a Target.
const (
	DiskPoolsRoute  = "/v1/disk-pools"
	RemovePoolRoute = "/v1/disk-pools/remove"
)

// ApplyPools stores all of the specs, or none.
type ApplyPools struct {
	Specs  []spec.DiskPool `json:"specs"`
	DryRun bool            `json:"dryRun,omitempty"`
}

// DiskPool is a pool as the scheduler last saw it.
type DiskPool struct {
	Spec     spec.DiskPool `json:"spec"`
	Created  time.Time     `json:"created"`
	Removing bool          `json:"removing,omitempty"`
	// Current is false until the scheduler has compared the hosts with this spec.
	Current bool `json:"current"`
	// Problem is what keeps the whole pool from working.
	Problem string     `json:"problem,omitempty"`
	Hosts   []PoolHost `json:"hosts"`
}

// PoolHost is a pool's part of one host.
type PoolHost struct {
	Host string `json:"host"`
	// Spare counts the empty disks on offer, Wanted those that there should be, and Taken the pool's disks in use.
	Spare  int `json:"spare"`
	Wanted int `json:"wanted"`
	Taken  int `json:"taken"`
	// Reason says why the host is not as the spec says, or is "". Failing is true if that is a failed operation.
	Reason  string `json:"reason,omitempty"`
	Failing bool   `json:"failing,omitempty"`
}

// DiskPools lists the pools. A scheduler of a release without them has none.
func (c Client) DiskPools(ctx context.Context) (pools []DiskPool, err error) {
	ctx, cancel := context.WithTimeout(ctx, listingLimit)
	defer cancel()
	if err = c.do(ctx, http.MethodGet, DiskPoolsRoute, nil, &pools); unknownRoute(err) {
		return nil, nil
	}
	return pools, err
}

// ApplyPools creates or changes pools.
func (c Client) ApplyPools(ctx context.Context, request ApplyPools) (applied Applied, err error) {
	if err = c.do(ctx, http.MethodPost, DiskPoolsRoute, request, &applied); unknownRoute(err) {
		err = errors.New("the scheduler is of a release without disk pools: upgrade it first")
	}
	return applied, err
}

func unknownRoute(err error) bool {
	refusal, ok := errors.AsType[*node.StatusError](err)
	return ok && refusal.Code == http.StatusNotFound
}
