package lvm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"golang.org/x/sys/unix"
)

// Request describes a new volume or snapshot.
type Request struct {
	ID     string
	Bytes  int64
	Layout Layout
	// Origin is a thin volume whose blocks it will share. Create then only makes room, and Snapshot the volume.
	Origin string
	// Record is durable before anything is allocated.
	Record []byte
}

func (g *Group) noRoom(bytes int64) error {
	return fmt.Errorf("the volume group %s has no room for %s more in that layout: %w", g.Name, size.Format(bytes), unix.ENOSPC)
}

func creationArgs(name, tag string) []string {
	return []string{"--name", name, "--addtag", tag, "--setactivationskip", "y"}
}

func stripeArgs(stripes int) []string { return []string{"--stripes", strconv.Itoa(stripes)} }

func (s *session) addThick(r *Report, name, tag string, stripes int, at placement) error {
	return s.alter("lvcreate", slices.Concat(creationArgs(name, tag), stripeArgs(stripes), []string{
		"--ignoreactivationskip", "--type", "striped", "--size", bytesArg(at.data), "--zero", "y", "--wipesignatures", "n", s.Name,
	}, r.paths(at.disks))...)
}

// zero durably clears a whole device, whose extents may have been anybody's.
func (m mapped) zero() error {
	f, err := m.mustOpen(os.O_RDWR)
	if err != nil {
		return err
	}
	defer f.Close()
	bytes, err := blockdev.Size(f)
	if err != nil {
		return err
	}
	return blockdev.Zero(f, 0, bytes)
}

// preparePool makes, activates or grows the pool of a placement, and returns its name.
func (s *session) preparePool(r *Report, at placement) (string, error) {
	name, disks := at.pool.Name, r.paths(at.disks)
	if name == "" {
		name = newName("pool")
		// The spare for repairs would be the whole group's, and so not Stowage's to make or to resize.
		return name, s.alter("lvcreate", slices.Concat(creationArgs(name, poolTag), stripeArgs(at.pool.Stripes), []string{
			"--ignoreactivationskip", "--type", "thin-pool", "--size", bytesArg(at.data), "--poolmetadatasize", bytesArg(at.metadata),
			"--chunksize", bytesArg(at.pool.chunk), "--zero", "y", "--discards", "passdown",
			"--poolmetadataspare", "n", s.Name,
		}, disks)...)
	}
	if err := s.activatePool(name); err != nil {
		return name, err
	}
	if at.metadata > at.pool.metadata {
		if err := s.growMetadata(name, at.metadata, disks); err != nil {
			return name, err
		}
	}
	if at.data == 0 {
		return name, nil
	}
	return name, s.alter("lvextend", slices.Concat(stripeArgs(at.pool.Stripes),
		[]string{"--size", bytesArg(at.pool.Bytes + at.data), s.path(name)}, disks)...)
}

func (s *session) growMetadata(pool string, bytes int64, disks []string) error {
	return s.alter("lvextend", append([]string{"--poolmetadatasize", bytesArg(bytes), s.path(pool)}, disks...)...)
}

// allocate carries out a plan. If that fails because someone else has taken the room, the error is ENOSPC.
func (g *Group) allocate(
	ctx context.Context,
	bytes int64,
	plan func(planner) (placement, bool),
	carryOut func(*session, *Report, placement) error,
) error {
	var planned *Report
	err := g.change(ctx, func(s *session, r *Report) error {
		at, fits := plan(g.planner(r))
		if !fits {
			return g.noRoom(bytes)
		}
		planned = r
		return carryOut(s, r, at)
	})
	if now, _ := g.Last(); err != nil && planned != nil && len(now.Missing()) == 0 {
		if _, fits := plan(g.planner(now)); !fits {
			return errors.Join(g.noRoom(bytes), err)
		}
	}
	return err
}

// Create makes a volume that reads as zeros, or room for a snapshot. After a failure, Remove clears away what is left.
func (g *Group) Create(ctx context.Context, request Request) error {
	name := volumeName(request.ID)
	plan := func(p planner) (placement, bool) {
		if origin, found := p.Volume(request.Origin); found {
			return p.inPool(p.volumes[origin.Pool], request.Bytes)
		}
		return p.place(request.Layout, request.Bytes)
	}
	err := g.allocate(ctx, request.Bytes, plan, func(s *session, r *Report, at placement) error {
		if _, taken := r.volumes[name]; taken {
			return fmt.Errorf("someone else has made a logical volume with the name %s", s.path(name))
		}
		if err := g.addRecord(s, r, at.disks, request.ID, request.Record); err != nil {
			return err
		}
		if request.Layout.Thick {
			return s.addThick(r, name, volumeTag+request.ID, request.Layout.stripes(), at)
		}
		pool, err := s.preparePool(r, at)
		if err != nil {
			return err
		}
		bytes := roundUp(request.Bytes, r.Extent)
		if request.Origin != "" {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.promises[name] = promise{pool, bytes}
			return nil
		}
		v := Volume{Name: name, Bytes: bytes, Pool: pool, Stripes: at.pool.Stripes, Disks: at.disks, tags: []string{volumeTag + request.ID}}
		return g.addThin(s, v, "--ignoreactivationskip", "--type", "thin", "--virtualsize", bytesArg(bytes),
			"--wipesignatures", "n", "--thinpool", s.path(pool))
	})
	if err != nil || !request.Layout.Thick {
		return err
	}
	return g.mapped(name).zero()
}

// Snapshot makes a volume, for which Create has made room, of the origin as it is at one instant. LVM holds the
// origin's writes back for that, and freezes its filesystem, which must not be frozen already.
func (g *Group) Snapshot(ctx context.Context, id, origin string) error {
	return g.change(ctx, func(s *session, r *Report) error {
		v, found := r.Volume(origin)
		if !found {
			return g.noSuchVolume(origin)
		}
		from := v.Name
		v.Name, v.tags = volumeName(id), []string{volumeTag + id}
		return g.addThin(s, v, "--snapshot", s.path(from))
	})
}

// Grow gives a volume at least a size. What it gains reads as zeros.
func (g *Group) Grow(ctx context.Context, id string, bytes int64) error {
	r, err := g.Current(ctx)
	if err != nil {
		return err
	}
	v, found := r.Volume(id)
	switch {
	case !found:
		return g.noSuchVolume(id)
	case v.Bytes >= bytes:
		return nil
	case v.Pool == "":
		return g.growThick(ctx, v, bytes-v.Bytes)
	}
	plan := func(p planner) (placement, bool) {
		return p.inPool(p.volumes[v.Pool], max(bytes-max(v.Bytes, p.promises[v.Name].bytes), 0))
	}
	return g.allocate(ctx, bytes-v.Bytes, plan, func(s *session, r *Report, at placement) error {
		if _, err := s.preparePool(r, at); err != nil {
			return err
		}
		if err := s.checkNotDead(r, v); err != nil {
			return err
		}
		return s.alter("lvextend", "--size", bytesArg(roundUp(bytes, r.Extent)), s.path(v.Name))
	})
}

// checkNotDead comes before a command that reloads a volume's table, which would revive it under its tenant.
func (s *session) checkNotDead(r *Report, v Volume) error {
	if !s.mapped(v.Name).isDead() {
		return nil
	}
	return s.activate(r, v)
}

// growThick zeroes the new extents in a volume of their own first. A tenant can read them as soon as they are added.
func (g *Group) growThick(ctx context.Context, v Volume, more int64) error {
	name := newName("scratch")
	g.scratch.Store(name, true)
	defer g.scratch.Delete(name)
	plan := func(p planner) (placement, bool) { return p.thick(v.Disks, v.Stripes, more) }
	if err := g.allocate(ctx, more, plan, func(s *session, r *Report, at placement) error {
		return s.addThick(r, name, scratchTag, v.Stripes, at)
	}); err != nil {
		return err
	}
	if err := g.mapped(name).zero(); err != nil {
		return err
	}
	return g.change(ctx, func(s *session, r *Report) error {
		zeroed := r.volumes[name]
		args := append(stripeArgs(v.Stripes), "--size", bytesArg(v.Bytes+zeroed.Bytes), s.path(v.Name))
		for _, e := range zeroed.extents {
			d, _ := r.Disk(e.disk)
			args = append(args, fmt.Sprintf("%s:%d-%d", d.Path, e.start, e.start+e.count-1))
		}
		if err := errors.Join(s.checkNotDead(r, v), s.remove(zeroed)); err != nil {
			return err
		}
		return s.alter("lvextend", args...)
	})
}

// remove deletes one of Stowage's logical volumes. LVM refuses one that is open.
func (s *session) remove(v Volume) error {
	if !v.isOurs() {
		return fmt.Errorf("%s is not Stowage's to remove", s.path(v.Name))
	}
	if device := s.mapped(v.Name); !v.isPool() && device.isDead() {
		if err := s.unmap(device); err != nil {
			return err
		}
	}
	if !v.isPool() {
		return s.alter("lvremove", "--yes", s.path(v.Name))
	}
	// Without --yes, LVM refuses a pool in which someone has just made a volume.
	if err := s.takeDownIfDead(v.Name); err != nil {
		return err
	}
	if err := s.do("lvchange", "--activate", "n", s.path(v.Name)); err != nil {
		return err
	}
	return s.alter("lvremove", s.path(v.Name))
}

// Remove deletes a volume's data, and its pool if that is then empty. Its record stays.
func (g *Group) Remove(ctx context.Context, id string) error {
	g.mu.Lock()
	delete(g.promises, volumeName(id))
	g.mu.Unlock()
	return g.change(ctx, func(s *session, _ *Report) error {
		// Look again, in case the name has passed to someone else's volume.
		r, err := g.read(s)
		if err != nil {
			return err
		}
		if v, found := r.Volume(id); found {
			if v.Pool != "" {
				if err := s.activatePool(v.Pool); err != nil {
					return err
				}
			}
			if err := s.remove(v); err != nil {
				return err
			}
			r = r.without(v.Name)
			g.mu.Lock()
			// Only a thick volume frees extents.
			g.last, s.changed = r, v.Pool == ""
			g.mu.Unlock()
		}
		return g.tidy(s, r)
	})
}

// Empty makes all of an idle volume read as zeros.
func (g *Group) Empty(ctx context.Context, id string) error {
	f, err := g.Open(ctx, id, os.O_RDWR|unix.O_EXCL)
	if err != nil {
		return err
	}
	defer f.Close()
	v, err := g.Check(id)
	if err != nil {
		return err
	}
	// A thin volume gives its chunks back, and reads as zeros where it has none. A disk makes no such promise.
	if r, _ := g.Last(); v.Pool != "" && v.Bytes%r.volumes[v.Pool].chunk == 0 && blockdev.Discard(f, v.Bytes) == nil {
		return f.Sync()
	}
	return blockdev.Zero(f, 0, v.Bytes)
}
