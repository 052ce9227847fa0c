package provider

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/core/mountdir"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

// Gates keeps each volume closed to the host's users, except those whose tasks have it. Under filesystem/posix
// a task follows a link to the volume, so its user must be able to reach the mount. Its methods block.
type Gates struct {
	Agent AgentAPI
	// WorkDir is the agent's.
	WorkDir string
	Mounts  mountdir.Dir
	Log     logrus.FieldLogger

	// mu is held from asking the agent to setting the gates, so that an older answer never undoes a newer one.
	mu     sync.Mutex
	asked  time.Time
	uses   map[string]use
	askErr error
}

// use is what the agent shows of the containers that have one volume.
type use struct {
	sandboxes []string
	launching bool
}

// Open lets the user of a launching task reach its volumes, and shuts out their earlier users.
// listed is what a PUBLISH_RESOURCES lists. An error means that an earlier user may still get in.
func (g *Gates) Open(ctx context.Context, listed []*mesos.Resource) error {
	arrived := time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	// Launches that wait for the lock share one query to the agent, provided that it began after they arrived.
	if !g.asked.After(arrived) {
		g.ask(ctx)
	}
	if g.askErr != nil {
		g.Log.WithError(g.askErr).Warn("Cannot ask the agent whose task is launching; opening volumes to their owners")
	}
	_, launchShown := g.uses[listed[0].VolumeID()]
	var failure error
	for _, r := range listed {
		id := r.VolumeID()
		u, shown := g.uses[id]
		bystander := !u.launching && (shown || launchShown)
		// Without an answer, a shared volume may have running users other than its owner.
		unsure := g.askErr != nil && r.Shared != nil
		if _, err := mesos.VolumeDirName(id); err != nil || bystander || unsure {
			continue
		}
		if err := g.Mounts.Admit(id, g.usersOf(id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			// A bind mount needs no way through the gate, so the launch may still work.
			g.Log.WithError(err).
				Error("The volume stays closed to its task, unless that runs as root or has it bind-mounted")
			failure = errors.Join(failure, g.Mounts.Admit(id, nil))
		}
	}
	return failure
}

// CloseOld closes the gates that an older version or the built-in provider left open, to all but the users of
// running tasks. It waits for the agent to answer, or for ctx to end.
func (g *Gates) CloseOld(ctx context.Context) {
	delays := backoff.Delays{First: time.Second, Limit: time.Minute}
	for err := g.closeOld(ctx); err != nil && ctx.Err() == nil; err = g.closeOld(ctx) {
		g.Log.WithError(err).Warn("Some volumes are still open to every user of the host; will retry")
		_ = delays.Wait(ctx) // The loop ends with ctx.
	}
}

func (g *Gates) closeOld(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	ids, err := g.Mounts.Ungated()
	if err != nil || len(ids) == 0 {
		return err
	}
	if g.ask(ctx); g.askErr != nil {
		return g.askErr
	}
	for _, id := range ids {
		err = errors.Join(err, g.Mounts.Admit(id, g.usersOf(id)))
	}
	return err
}

// usersOf returns the owners of the sandboxes that have a volume. Unlike a task's user name, they need no
// user database, and allow for --no-switch_user.
//
// If the agent shows no task on the volume, the volume's owner stands in. Mesos gives a volume to the sandbox's
// owner, and asks to publish it once more before a command task starts.
func (g *Gates) usersOf(id string) (uids []uint32) {
	u, shown := g.uses[id]
	if !shown {
		if owner, err := g.Mounts.Owner(id); err == nil {
			uids = append(uids, owner)
		}
	}
	for _, sandbox := range u.sandboxes {
		// A container without a sandbox has ended, or will not start.
		if info, err := os.Stat(sandbox); err == nil {
			uids = append(uids, info.Sys().(*syscall.Stat_t).Uid)
		}
	}
	return uids
}

func (g *Gates) ask(ctx context.Context) {
	g.asked, g.uses = time.Now(), map[string]use{}
	tasks, executors, err := g.Agent.Workload(ctx)
	if g.askErr = err; err != nil {
		return
	}
	held, launching, agentID := map[executorKey][]*mesos.Resource{}, map[executorKey]bool{}, ""
	for _, task := range slices.Concat(tasks.GetQueuedTasks(), tasks.GetLaunchedTasks()) {
		held[executorOf(task)] = append(held[executorOf(task)], task.GetResources()...)
		agentID = task.GetAgentId().GetValue()
	}
	for _, task := range tasks.GetQueuedTasks() {
		launching[executorOf(task)] = true
	}
	for _, executor := range executors {
		info := executor.GetExecutorInfo()
		key := executorKey{info.GetFrameworkId().GetValue(), info.GetExecutorId().GetValue()}
		held[key] = append(held[key], info.GetResources()...)
	}
	if agentID == "" && len(held) > 0 {
		// The agent listed no task to take its ID from, and executors do not carry it, so ask.
		info, err := g.Agent.Info(ctx)
		if agentID, g.askErr = info.GetId().GetValue(), err; err != nil {
			return
		}
	}
	for key, resources := range held {
		sandbox := filepath.Join(g.WorkDir, "slaves", agentID, "frameworks", key.framework, "executors", key.executor,
			"runs", "latest")
		for _, r := range resources {
			if id := r.VolumeID(); id != "" {
				u := g.uses[id]
				g.uses[id] = use{sandboxes: append(u.sandboxes, sandbox), launching: u.launching || launching[key]}
			}
		}
	}
}

// openGates lets a launching task's user reach its volumes. It is the last step before the launch is answered.
func (p *Provider) openGates(listed []*mesos.Resource) error {
	if p.config.Gates == nil || len(listed) == 0 {
		return nil
	}
	return turn.Do(p.run, func(ctx context.Context) error { return p.config.Gates.Open(ctx, listed) })
}
