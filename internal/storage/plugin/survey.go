package plugin

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/claim"
)

// surveyPatience is how long calls wait for a device's volumes to be counted, before they go on without the device.
const surveyPatience = 5 * time.Second

// survey is one count of the volumes on a claimed device. It holds until the device next arrives.
type survey struct {
	arrival  string
	deadline time.Time
	done     chan struct{}
	err      error
}

func (s *survey) finished() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// await reports whether the survey has finished, after waiting until its deadline.
func (s *survey) await(ctx context.Context) bool {
	select {
	case <-s.done:
	case <-ctx.Done():
	case <-time.After(time.Until(s.deadline)):
	}
	return s.finished()
}

// surveyed returns those of the claims whose volumes are all in memory, after counting any that are new.
func (p *Plugin) surveyed(ctx context.Context, claims []claim.Claim) (counted []claim.Claim) {
	surveys := make([]*survey, len(claims))
	for i, c := range claims {
		surveys[i] = p.surveyOf(c)
	}
	for i, s := range surveys {
		if s.await(ctx) && s.err == nil {
			counted = append(counted, claims[i])
		}
	}
	return counted
}

func (p *Plugin) surveyOf(c claim.Claim) *survey {
	return p.surveyOnce(c.Token, c.Arrival, c.DeviceID, func(ctx context.Context) error {
		if c.Use == drivegroup.Raw {
			return p.surveyOne(ctx, diskOf(c))
		}
		return p.surveyFiles(ctx, volume{Claim: c.Token, Group: c.Group})
	})
}

// surveyOnce starts a survey unless one is running, or the last is still valid. Each device has its own, so a hung one
// does not hold up the others.
func (p *Plugin) surveyOnce(account, arrival, device string, count func(context.Context) error) *survey {
	p.mu.Lock()
	last := p.surveys[account]
	if last != nil && (!last.finished() || last.err == nil && last.arrival == arrival) {
		p.mu.Unlock()
		return last
	}
	s := &survey{arrival: arrival, deadline: time.Now().Add(surveyPatience), done: make(chan struct{})}
	p.surveys[account] = s
	p.mu.Unlock()
	stay := p.join()
	go func() {
		defer close(s.done)
		defer p.leave()
		if s.err = count(stay); s.err == nil {
			p.askForSweep()
		} else if last == nil || last.err == nil {
			p.config.Log.WithField("device", device).WithError(s.err).Warn("cannot count the device's volumes")
		}
	}()
	return s
}

// surveyFiles examines every volume that has a trace in one pool: a record, data, a hold on the claim, or an index
// entry.
func (p *Plugin) surveyFiles(ctx context.Context, pool volume) error {
	s, err := p.shelfOf(pool)
	if err != nil {
		return err
	}
	if err := s.addRecords(); err != nil {
		return err
	}
	ids, err := p.tracesOn(s, pool)
	if err != nil {
		return err
	}
	for _, id := range ids {
		place := volume{ID: id, Kind: imageKind, State: ready, Claim: pool.Claim, Group: pool.Group, origin: fromClaim}
		if err := p.surveyOne(ctx, place); err != nil {
			if err := p.listUnread(ctx, s, place, err); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Plugin) tracesOn(s shelf, pool volume) ([]string, error) {
	ids := map[string]bool{}
	for _, dir := range []string{s.records, s.data} {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			id := entry.Name()
			// A snapshot's own name may end like an image's.
			if dir == s.data && !entry.IsDir() {
				id = strings.TrimSuffix(id, claim.ImageSuffix)
			}
			if isVolumeID(id) || isSnapshotID(id) {
				ids[id] = true
			}
		}
	}
	for _, v := range p.recorded() {
		if v.account() == pool.Claim {
			ids[v.ID] = true
		}
	}
	if pool.Claim == "" {
		return slices.Collect(maps.Keys(ids)), nil
	}
	c, err := p.claimOf(pool)
	if err != nil {
		return nil, err
	}
	held, err := c.Volumes()
	for _, id := range held {
		ids[id] = true
	}
	return slices.Collect(maps.Keys(ids)), err
}

// surveyOne leaves a volume that is busy to the call that has its turn, which examines it too.
func (p *Plugin) surveyOne(ctx context.Context, place volume) error {
	release, free := p.turns.takeIfFree(place.ID)
	if !free {
		return nil
	}
	defer release()
	if last, known := p.lookup(place.ID); known && last.account() == place.account() {
		last.Group = place.Group
		place = last
	} else if known && !p.isGivenUp(last) {
		p.config.Log.WithField("volume", place.ID).Warn("it is in two places, and only the first is served")
		return nil
	}
	_, _, err := p.examine(ctx, place)
	return err
}

// listUnread keeps a volume whose record cannot be read in sight, so that it neither looks deleted nor stops the
// others.
func (p *Plugin) listUnread(ctx context.Context, s shelf, place volume, cause error) error {
	last, known := p.lookup(place.ID)
	if errors.Is(cause, errCommit) || known && last.origin == fromFormat1 {
		return cause
	}
	p.config.Log.WithField("volume", place.ID).WithError(cause).Warn("cannot read its record")
	v, found, err := s.salvage(ctx, place)
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, known := p.volumes[v.ID]; found && !known {
		p.remember(v)
	}
	return err
}
