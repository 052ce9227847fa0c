package lvm

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// leftovers are the empty pools, and what a kill left half made.
func (p planner) leftovers() []Volume {
	return p.where(func(v Volume) bool {
		if v.isPool() {
			_, volumes := p.owed(v.Name)
			return volumes == 0
		}
		return v.is(scratchTag) || v.is(poolTag)
	})
}

func (g *Group) leftovers(r *Report) []Volume {
	return slices.DeleteFunc(g.planner(r).leftovers(), func(v Volume) bool {
		_, busy := g.scratch.Load(v.Name)
		return busy
	})
}

// tidy needs a report that was read in this session.
func (g *Group) tidy(s *session, r *Report) (failures error) {
	for _, v := range g.leftovers(r) {
		failures = errors.Join(failures, s.remove(v))
	}
	return failures
}

// isCrowded reports whether metadata should grow. It is sized for full volumes, so this is a second line of defence.
func (s poolStatus) isCrowded() bool { return s.usedMetadata > s.allMetadata/4*3 }

func (g *Group) crowdedPools(r *Report) []Volume {
	return r.where(func(v Volume) bool {
		if !v.isPool() || v.metadata >= maxMetadata {
			return false
		}
		words, err := (g.mapped(v.Name) + poolLayer).words(0)
		return err == nil && parsePoolStatus(words).isCrowded()
	})
}

// Tend clears away leftovers, and doubles the metadata of a pool that is three quarters full. It runs no command unless
// there is such work.
func (g *Group) Tend(ctx context.Context) error {
	r, _ := g.Last()
	if r == nil || len(r.Missing()) > 0 || len(g.leftovers(r))+len(g.crowdedPools(r)) == 0 {
		return nil
	}
	return g.change(ctx, func(s *session, _ *Report) error {
		r, err := g.read(s)
		if err != nil {
			return err
		}
		for _, pool := range g.crowdedPools(r) {
			bytes := roundUp(min(2*pool.metadata, maxMetadata), r.Extent)
			disks, _, fits := g.planner(r).chooseDisks(pool.Disks, 1, 0, bytes-pool.metadata)
			if !fits {
				err = errors.Join(err, fmt.Errorf("the metadata of %s is filling up: %w", pool.Name, g.noRoom(bytes-pool.metadata)))
				continue
			}
			err = errors.Join(err, s.growMetadata(pool.Name, bytes, r.paths(disks)))
		}
		return errors.Join(err, g.tidy(s, r))
	})
}

// takeBackDisks clears the mark that LVM puts on a disk if the group is changed while that is away. In a group that
// Stowage did not make, that is for its owner to decide.
func (s *session) takeBackDisks(r *Report) (*Report, error) {
	back := slices.DeleteFunc(r.Missing(), func(d Disk) bool { return d.Path == "" })
	if s.Members == nil || len(back) == 0 {
		return r, nil
	}
	for _, d := range back {
		if err := s.commit("vgextend", "--restoremissing", s.Name, d.Path); err != nil {
			return r, nil //nolint:nilerr // The disk stays missing, and its volumes' errors give this command.
		}
	}
	return s.report()
}
