package lvm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"
)

const (
	// reportLife lets the calls of one reconciliation share a report.
	reportLife = 10 * time.Second
	// reportPatience is how long a call waits for a newer report than the one that there is.
	reportPatience = 5 * time.Second
)

// ErrNoVolume means that the group has no logical volume for an ID.
var ErrNoVolume = errors.New("has no logical volume")

// Group is a volume group as the one plugin that serves it sees it. It keeps the last report, and follows its own
// changes there, so that most calls need one command or none.
type Group struct {
	Tool
	// share limits the space that the volumes take, unless it is 0.
	share   int64
	served  *os.File
	reading singleflight.Group
	// scratch has the names of those that are being zeroed.
	scratch sync.Map

	mu sync.Mutex
	// last is nil until the group has been read, and unread says why the latest attempt failed.
	last   *Report
	unread error
	readAt time.Time
	// readWith are the members that the latest attempt saw.
	readWith   []Member
	generation int
	promises   map[string]promise
	shelves    map[string]*shelf
	slots      map[string]slot
}

// Serve takes a group for one plugin. A second would list the same volumes as its own.
func Serve(tool Tool, share int64) (*Group, error) {
	served, err := tryLock(tool.Name + ".served")
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("another plugin on this host serves the volume group %s", tool.Name)
	} else if err != nil {
		return nil, err
	}
	return &Group{
		Tool: tool, share: share, served: served,
		promises: map[string]promise{}, shelves: map[string]*shelf{}, slots: map[string]slot{},
	}, nil
}

// Close lets another plugin serve the group. Its devices stay as they are.
func (g *Group) Close() { unlock(g.served) }

// Last returns the latest report, if any, and a number that changes when volumes or records may have come or gone
// by another's doing.
func (g *Group) Last() (r *Report, generation int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.last, g.generation
}

// isOutdated reports whether the disks have changed since the last attempt, or that was too long ago.
func (g *Group) isOutdated(life time.Duration) bool {
	members, err := g.members()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.readAt.IsZero() || err != nil || !slices.Equal(members, g.readWith) {
		return true
	}
	if g.unread != nil || len(g.last.Missing()) > 0 || g.shelfTrouble() != nil {
		life = min(life, time.Second)
	}
	return time.Since(g.readAt) > life || g.unread == nil && g.hasLostDevice()
}

// hasLostDevice reports whether a disk or a shelf is no longer where it was. The caller holds mu.
func (g *Group) hasLostDevice() bool {
	for _, d := range g.last.Disks {
		if _, err := os.Stat(d.Path); d.Path != "" && err != nil {
			return true
		}
	}
	for _, s := range g.shelves {
		if s.unread == nil && !s.device.isUp() {
			return true
		}
	}
	return false
}

const forEver = time.Duration(1<<63 - 1)

// Current returns the last report, or a new one if the disks have changed.
func (g *Group) Current(ctx context.Context) (*Report, error) { return g.within(ctx, forEver, nil) }

// Look is Current for a caller that wants to see what others have done to the group. If LVM is busy or stuck, it
// makes do with the last report.
func (g *Group) Look(ctx context.Context) (*Report, error) {
	var impatience <-chan time.Time
	if last, _ := g.Last(); last != nil {
		impatience = time.After(reportPatience)
	}
	return g.within(ctx, reportLife, impatience)
}

func (g *Group) within(ctx context.Context, life time.Duration, impatience <-chan time.Time) (*Report, error) {
	if g.isOutdated(life) {
		read := g.reading.DoChan("", func() (any, error) {
			s, err := g.begin(context.WithoutCancel(ctx))
			if err != nil {
				return nil, err
			}
			defer s.end()
			return g.read(s)
		})
		select {
		case result := <-read:
			if result.Err != nil {
				return nil, result.Err
			}
		case <-impatience:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return g.outcome()
}

func (g *Group) outcome() (*Report, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.unread != nil {
		return nil, g.unread
	}
	return g.last, nil
}

// read replaces the last report, and opens the shelves that have come into reach.
func (g *Group) read(s *session) (*Report, error) {
	r, err := s.report()
	if err == nil {
		r, err = s.takeBackDisks(r)
	}
	if last, _ := g.Last(); err == nil && last == nil {
		err = s.resumeSuspended(r)
	}
	if err == nil {
		g.loadShelves(s, r)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.unread, g.readAt, g.readWith = err, time.Now(), s.members; err != nil {
		return nil, err
	}
	sameID := func(a, b Volume) bool { return a.Name == b.Name }
	if !s.changed && (g.last == nil || !slices.EqualFunc(g.last.Volumes(), r.Volumes(), sameID)) {
		g.generation++
	}
	g.last = r
	return r, nil
}

// inSession calls work with the group to itself.
func (g *Group) inSession(ctx context.Context, work func(*session, *Report) error) error {
	s, err := g.begin(ctx)
	if err != nil {
		return err
	}
	defer s.end()
	r, err := g.outcome()
	if g.isOutdated(forEver) {
		r, err = g.read(s)
	}
	if err != nil {
		return err
	}
	s.known = r.devices()
	return work(s, r)
}

// change is inSession for work that alters the group. Unless the work says how, the group is then read again.
func (g *Group) change(ctx context.Context, work func(*session, *Report) error) error {
	return g.inSession(ctx, func(s *session, r *Report) error {
		if err := g.lacking(r.Missing()); err != nil {
			return fmt.Errorf("nothing can be made, grown or removed while %w", err)
		}
		err := work(s, r)
		if s.changed {
			_, readErr := g.read(s)
			return errors.Join(err, readErr)
		}
		return err
	})
}

// alter runs a command that changes the group's metadata.
func (s *session) alter(command string, args ...string) error {
	s.changed = true
	return s.commit(command, args...)
}

// addThin runs a command that only adds a thin volume, which spares the reading of a new report.
func (g *Group) addThin(s *session, v Volume, args ...string) error {
	if err := s.commit("lvcreate", append(args, creationArgs(v.Name, v.tags[0])...)...); err != nil {
		s.changed = true
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.last = g.last.with(v)
	return nil
}

func (g *Group) planner(r *Report) planner {
	g.mu.Lock()
	defer g.mu.Unlock()
	return planner{r, maps.Clone(g.promises), g.share}
}

// Room returns how much the volumes of a layout can still take in all, and the size of the largest that fits.
func (g *Group) Room(r *Report, layout Layout) (total, largest int64) {
	return g.planner(r).room(layout)
}

// CheckWhole fails if a disk is missing, since LVM then changes nothing.
func (g *Group) CheckWhole(r *Report) error { return g.lacking(r.Missing()) }

func (g *Group) noSuchVolume(id string) error {
	return fmt.Errorf("the volume group %s %w %s", g.Name, ErrNoVolume, volumeName(id))
}

// Check says why a volume cannot be used, by the last report and the kernel's word. It runs no command.
func (g *Group) Check(id string) (Volume, error) {
	r, err := g.outcome()
	if err != nil {
		return Volume{}, err
	} else if r == nil {
		return Volume{}, fmt.Errorf("the volume group %s is yet to be read", g.Name)
	}
	v, found := r.Volume(id)
	if !found {
		return v, g.noSuchVolume(id)
	}
	if err := g.lacking(r.missing(v)); err != nil || v.Pool == "" {
		return v, err
	}
	if pool := g.mapped(v.Pool) + poolLayer; pool.isUp() {
		if words, err := pool.words(0); err == nil && parsePoolStatus(words).trouble != "" {
			return v, fmt.Errorf("the thin pool %s/%s %s", g.Name, v.Pool, parsePoolStatus(words).trouble)
		}
	}
	return v, nil
}
