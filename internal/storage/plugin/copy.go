package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	// maxFreezeParameter is how long a snapshot or a clone may hold a task's writes back.
	maxFreezeParameter = "stowage.io/max-freeze"
	defaultMaxFreeze   = 10 * time.Second
)

func parseMaxFreeze(parameters map[string]string) (time.Duration, error) {
	text, given := parameters[maxFreezeParameter]
	if !given {
		return defaultMaxFreeze, nil
	}
	limit, err := time.ParseDuration(text)
	if err != nil || limit <= 0 {
		return 0, invalid(fmt.Errorf("%s is %.40q: give a duration above zero, such as 30s", maxFreezeParameter, text))
	}
	return limit, nil
}

// copying makes snapshots or a clone: all of them at one instant, or none.
type copying struct {
	p *Plugin
	// copies start with an ID and a Source.
	copies    []*volume
	maxFreeze time.Duration
	// shape completes a copy's record from its source's, or says why there can be no such copy.
	shape func(to *volume, from volume) error

	// originals has an entry for each copy, which is nil if its source has no data yet.
	originals []original
}

// run returns the copies, which an earlier call may have made.
func (c *copying) run(ctx context.Context) (made []volume, err error) {
	if made, err = c.earlier(ctx); err != nil || len(made) > 0 {
		return made, err
	}
	releaseSources, releaseCopies, err := c.takeTurns(ctx)
	if err != nil {
		return nil, err
	}
	defer releaseCopies()
	finishReading := sync.OnceFunc(func() {
		for _, o := range c.originals {
			if o != nil {
				o.close()
			}
		}
		releaseSources()
	})
	defer finishReading()
	homes, err := c.openSources(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.p.admit(ctx, c.copies, homes); err != nil {
		return nil, err
	}
	err = c.capture(ctx)
	finishReading()
	for _, v := range c.copies {
		if err == nil {
			err = c.p.backend(v).seal(ctx)
		}
	}
	if err != nil {
		return nil, c.p.abandon(ctx, c.copies, err)
	}
	// The first of these records commits them all: see clearUnfinished.
	for _, v := range c.copies {
		if err := c.p.advance(v, v.stateWhenCreated()); err != nil {
			return nil, err
		}
		c.p.config.Log.WithField("volume", v.ID).Infof("copied from %s: %s", v.Source, size.Format(v.Bytes))
		made = append(made, *v)
	}
	return made, nil
}

// earlier returns those of the copies that exist, and clears away what an interrupted call left of the others.
func (c *copying) earlier(ctx context.Context) (made []volume, err error) {
	for _, wanted := range c.copies {
		err := c.p.inTurn(ctx, wanted.ID, func(v volume, known bool) (err error) {
			if v.unread != nil && v.origin == fromClaim {
				return v.unread
			}
			if known && !v.exists() {
				known, err = c.p.clearUnfinished(ctx, &v)
			}
			if known {
				made = append(made, v)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return made, nil
}

// takeTurns takes them in the order of their IDs, so that two calls never wait for each other.
func (c *copying) takeTurns(ctx context.Context) (releaseSources, releaseCopies func(), err error) {
	var ids []string
	isSource := map[string]bool{}
	for _, v := range c.copies {
		ids, isSource[v.Source] = append(ids, v.ID, v.Source), true
	}
	slices.Sort(ids)
	releases := map[bool][]func(){}
	releaseAll := func(sources bool) {
		for _, release := range releases[sources] {
			release()
		}
	}
	for _, id := range slices.Compact(ids) {
		release, err := c.p.turns.take(ctx, id)
		if err != nil {
			releaseAll(true)
			releaseAll(false)
			return nil, nil, err
		}
		releases[isSource[id]] = append(releases[isSource[id]], release)
	}
	return func() { releaseAll(true) }, func() { releaseAll(false) }, nil
}

// openSources shapes each copy, and returns the pools of their sources.
func (c *copying) openSources(ctx context.Context) (homes []string, err error) {
	now := time.Now().UTC()
	for _, to := range c.copies {
		if _, known := c.p.lookup(to.ID); known {
			return nil, status.Errorf(codes.Aborted, "another call is making %s: ask again", to.ID)
		}
		from, known, err := c.p.current(ctx, to.Source)
		if err := cmp.Or(err, from.unread); err != nil {
			return nil, err
		} else if !known || !from.exists() {
			return nil, notFound(to.Source)
		}
		o, err := c.p.backend(&from).openOriginal(ctx)
		if err != nil {
			return nil, err
		}
		if to.Filled = from.State == ready; !to.Filled {
			o.close()
			o = nil
		}
		c.originals = append(c.originals, o)
		to.Kind, to.State, to.Taken, to.Sector = from.Kind, creating, now, from.knownSector()
		if err := c.shape(to, from); err != nil {
			return nil, err
		}
		to.Access = from.Access
		to.Growing = to.Filled && to.Kind != directoryKind && (from.Growing || to.Bytes > from.Bytes)
		homes = append(homes, from.account())
	}
	return homes, nil
}

// capture copies the data of every original as it is at one instant.
//
// Mounted filesystems are frozen meanwhile. An atomic copy needs no freeze, and sets the instant: so one original that
// cannot be frozen may be in use, and any others must be found unchanged.
func (c *copying) capture(ctx context.Context) error {
	var roots []*os.File
	var live, idle []int
	instant := -1
	for i, o := range c.originals {
		switch {
		case o == nil:
			continue
		case !o.isLive():
			idle = append(idle, i)
			continue
		case instant < 0 && o.isAtomic(c.copies[i]) && (o.filesystem() == nil || len(c.copies) == 1):
			instant = i
		case o.filesystem() != nil:
			roots = append(roots, o.filesystem())
		case len(c.copies) == 1:
			// Its writers are not held back, so the limit does not apply.
			idle = append(idle, i)
			continue
		}
		live = append(live, i)
	}
	for _, i := range live {
		if err := c.originals[i].headStart(ctx, c.copies[i]); err != nil {
			return err
		}
	}
	copyAll := func(ctx context.Context, indexes []int) error {
		for _, i := range indexes {
			if err := c.originals[i].copyTo(ctx, c.copies[i]); err != nil {
				return err
			}
		}
		return nil
	}
	err := blockdev.WhileFrozen(ctx, roots, c.maxFreeze, func(ctx context.Context) error { return copyAll(ctx, live) })
	switch {
	case len(live) == 0:
	case errors.Is(err, context.DeadlineExceeded):
		return refused("the copy would hold the task's writes back for more than %s, so it was given up: "+
			"stop the task, or allow longer with --max-freeze (in CSI, the parameter %s)", c.maxFreeze, maxFreezeParameter)
	case errors.Is(err, blockdev.ErrFrozen):
		return refused("%v: thaw it first", err)
	case err != nil:
		return err
	}
	if err := copyAll(ctx, idle); err != nil {
		return err
	}
	for i, o := range c.originals {
		if o != nil && i != instant {
			if err := o.checkUnchanged(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// clearUnfinished destroys what is half made or half deleted. It keeps a snapshot whose group has a finished one,
// since all of a group's data is durable before any is finished. The caller has the turn.
func (p *Plugin) clearUnfinished(ctx context.Context, v *volume) (kept bool, err error) {
	if v.State == creating && v.SnapshotGroup != "" && v.unread == nil &&
		slices.ContainsFunc(p.recorded(), func(other volume) bool {
			return other.exists() && other.SnapshotGroup == v.SnapshotGroup && other.Taken.Equal(v.Taken)
		}) {
		return true, p.advance(v, v.stateWhenCreated())
	}
	p.thawSourceOf(*v)
	return false, p.destroy(ctx, *v)
}

// thawSourceOf is for a copy that was interrupted, in case the process that thaws was killed along with the plugin.
func (p *Plugin) thawSourceOf(v volume) {
	if source, known := p.lookup(v.Source); known && v.State == creating {
		p.backend(&source).thaw()
	}
}

// copy runs a copying in the background, under the ID of what it makes.
func (p *Plugin) copy(ctx context.Context, id string, request proto.Message, c *copying) ([]volume, error) {
	c.p = p
	var made []volume
	err := p.outlastingCaller(ctx, id, request, func(ctx context.Context) (err error) {
		made, err = c.run(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	return made, nil
}
