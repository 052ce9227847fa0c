// Package volumes holds the short-lived frameworks behind the volume commands and run.
//
// A volume command keeps no state. It reads from the master how far the named disk has come, takes
// one step, and reads again, so a second run carries on wherever the first one ended.
package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"sync"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// farewellLimit bounds the clean-up of a command whose own context may have ended.
const farewellLimit = 3 * time.Second

// Client runs commands against a cluster.
type Client struct {
	Cluster *cluster.Cluster
	// Progress is told what is being done or waited for, as in "creating the disk on host1".
	Progress func(doing string)
	// JobProgress, if set, is told in place of Progress while a job knows how far it has come.
	JobProgress func(Job)
	// Notice is told of what a command does besides what it was asked to, such as erasing trash.
	Notice func(message string)

	// sitters has the IDs of the frameworks that have sat on an offer. They are not waited for a second time.
	sitters sync.Map
	// These replace the defaults in tests.
	testQuarantine, testSitLimit time.Duration
}

// errReplan ends a step that came to nothing: look at the cluster again.
var errReplan = errors.New("the cluster changed")

// quarantine is how long a disk is left alone after a speculative operation on it may have crossed an update
// from its provider. The master has then undone it and the agent has not, and a second one would abort the agent.
func (c *Client) quarantine() time.Duration { return cmp.Or(c.testQuarantine, framework.HoldRetry) }

func (c *Client) sitLimit() time.Duration { return cmp.Or(c.testSitLimit, defaultSitLimit) }

func (c *Client) say(format string, args ...any) { c.Progress(fmt.Sprintf(format, args...)) }

func (c *Client) frameworkInfo(name, userName string, failover time.Duration) *mesos.FrameworkInfo {
	owner := c.Cluster.Owner
	info := owner.Info(name, userName, owner.Role, owner.ChildRole(), nudgeRole(owner))
	info.OfferFilters[nudgeRole(owner)] = nothing()
	info.FailoverTimeout = new(failover.Seconds())
	if hostname, err := os.Hostname(); err == nil {
		info.Hostname = &hostname
	}
	return info
}

func currentUser() string {
	if u, err := user.Current(); err == nil {
		return u.Username
	}
	return "nobody"
}

func polling() *backoff.Delays {
	return &backoff.Delays{First: 10 * time.Millisecond, Limit: 500 * time.Millisecond}
}

// replanning repeats attempt, with pauses, for as long as it returns errReplan.
func replanning(ctx context.Context, attempt func() error) error {
	for pause := polling(); ; {
		if err := attempt(); !errors.Is(err, errReplan) {
			return err
		}
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
}

func farewell(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), farewellLimit)
}

// masterLost reports whether err comes from a master that is away or has just changed.
func masterLost(err error) bool {
	return mesos.Transient(err) || errors.Is(err, framework.ErrDisconnected)
}

func evicted(err error) bool {
	_, ok := errors.AsType[*framework.EvictedError](err)
	return ok
}

// unfit says why a host can take no operation now, or is "".
func unfit(host *cluster.Host) string {
	switch {
	case host.Drained:
		return "is drained (stowage resume ends that)"
	case !host.Connected:
		return "is not connected to the master"
	default:
		return ""
	}
}

// unused is what a host has that no task or pending operation holds.
func unused(host *cluster.Host) *mesos.ResourceSet {
	free := &mesos.ResourceSet{}
	free.Add(host.Total...)
	for _, r := range host.Allocated {
		// A task may hold what has left the total, such as the volume of a provider that is down.
		_ = free.Subtract(r)
	}
	return free
}
