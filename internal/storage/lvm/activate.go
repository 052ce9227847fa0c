package lvm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrStillOpen means that a volume's device died with its disk, and cannot be replaced while something has it open.
var ErrStillOpen = errors.New("its disk was away, and it works again once nothing has it open or mounted")

func (t Tool) mapped(name string) mapped { return mapped(mapperName(t.Name, name)) }

// cutOff lets a dead device go of what lies below it. It keeps its number, which a mount of its node may still lead to.
func (s *session) cutOff(m mapped) error {
	return s.dmsetup("wipe_table", "--force", "--noflush", "--nolockfs", string(m))
}

func (s *session) unmap(m mapped) error {
	if status, err := m.status(); status == nil {
		return err
	}
	return s.dmsetup("remove", "--retry", string(m))
}

// takeDownIfDead clears away a pool that lost a disk, even while some of its volumes are mounted. The kernel never
// lets such a pool write again, so it must be checked and started afresh.
func (s *session) takeDownIfDead(pool string) error {
	top := s.mapped(pool)
	layers := []mapped{top, top + poolLayer, top + "_tdata", top + "_tmeta"}
	if !layers[1].isDead() && !layers[2].isDead() && !layers[3].isDead() {
		return nil
	}
	for _, holder := range layers[1].holders() {
		if err := s.cutOff(holder); err != nil {
			return err
		}
	}
	for _, layer := range layers {
		if err := s.unmap(layer); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) activatePool(pool string) error {
	if err := s.takeDownIfDead(pool); err != nil || (s.mapped(pool)+poolLayer).isUp() && s.mapped(pool).isUp() {
		return err
	}
	return s.do("lvchange", "--activate", "y", "--ignoreactivationskip", s.path(pool))
}

// activate gives a volume a device that works.
func (s *session) activate(r *Report, v Volume) error {
	device := s.mapped(v.Name)
	if device.isUp() {
		return nil
	}
	if err := s.lacking(r.missing(v)); err != nil {
		return err
	}
	if v.Pool != "" {
		if err := s.activatePool(v.Pool); err != nil {
			return err
		}
	}
	status, err := device.status()
	switch {
	case err != nil:
	case status == nil || status.Flags&unix.DM_ACTIVE_PRESENT_FLAG == 0:
		err = s.do("lvchange", "--activate", "y", "--ignoreactivationskip", s.path(v.Name))
	case status.Open_count > 0:
		// Writes that were not flushed are lost, and whoever made them must not go on as if they were not.
		err = ErrStillOpen
	default:
		if err = s.cutOff(device); err == nil {
			err = s.do("lvchange", "--refresh", s.path(v.Name))
		}
	}
	if err == nil && !device.isUp() {
		err = fmt.Errorf("LVM did not activate %s: see activation/volume_list in lvm.conf", s.path(v.Name))
	}
	return err
}

// Open activates a volume if it must, and opens its device.
func (g *Group) Open(ctx context.Context, id string, flags int) (*os.File, error) {
	r, err := g.Current(ctx)
	if err != nil {
		return nil, err
	}
	v, found := r.Volume(id)
	if !found {
		return nil, g.noSuchVolume(id)
	}
	if !g.mapped(v.Name).isUp() {
		if err := g.inSession(ctx, func(s *session, r *Report) error { return s.activate(r, v) }); err != nil {
			return nil, err
		}
	}
	return g.mapped(v.Name).mustOpen(flags)
}

func (m mapped) mustOpen(flags int) (*os.File, error) {
	f, err := m.open(flags)
	if f == nil && err == nil {
		err = fmt.Errorf("%s was deactivated just now", m)
	}
	return f, err
}

// OpenIfActive opens a volume's device as it is, even if it is dead. It returns nil if there is none.
func (t Tool) OpenIfActive(id string) (*os.File, error) {
	return t.mapped(volumeName(id)).open(os.O_RDONLY)
}

// Owns reports whether a device number is a volume's.
func (t Tool) Owns(id string, device uint64) bool { return nameOf(device) == t.mapped(volumeName(id)) }

// IsDead reports whether a volume has a device that lost its disk.
func (t Tool) IsDead(id string) bool { return t.mapped(volumeName(id)).isDead() }

// Dead returns the IDs of the volumes whose devices have lost a disk.
func (g *Group) Dead() (ids []string) {
	r, _ := g.Last()
	if r == nil {
		return nil
	}
	for _, v := range r.Volumes() {
		if g.mapped(v.Name).isDead() {
			ids = append(ids, v.ID())
		}
	}
	return ids
}

// IsOpen reports whether anything has a volume's device open or mounted.
func (t Tool) IsOpen(id string) (bool, error) {
	status, err := t.mapped(volumeName(id)).status()
	return status != nil && status.Open_count > 0, err
}

// Deactivate takes away the device of a snapshot, which needs one only while it is read or written.
func (g *Group) Deactivate(ctx context.Context, id string) error {
	if status, err := g.mapped(volumeName(id)).status(); status == nil {
		return err
	}
	return g.inSession(ctx, func(s *session, _ *Report) error {
		return s.do("lvchange", "--activate", "n", s.path(volumeName(id)))
	})
}

// resumeSuspended lets writes go on that a command was holding back when it was killed, as with its whole cgroup.
func (s *session) resumeSuspended(r *Report) (failures error) {
	// Pools come before their volumes.
	for _, v := range slices.Concat(r.where(Volume.isPool), r.Volumes()) {
		top := s.mapped(v.Name)
		layers := []mapped{top}
		if v.isPool() {
			layers = []mapped{top + "_tmeta", top + "_tdata", top + poolLayer, top}
		}
		layers = slices.DeleteFunc(layers, func(layer mapped) bool {
			status, _ := layer.status()
			return status == nil || status.Flags&unix.DM_SUSPEND_FLAG == 0
		})
		// A table that is waiting may have extents that LVM never committed. The refresh loads what it did commit.
		for _, layer := range layers {
			failures = errors.Join(failures, s.dmsetup("clear", string(layer)), s.dmsetup("resume", string(layer)))
		}
		if len(layers) > 0 {
			failures = errors.Join(failures, s.do("lvchange", "--refresh", s.path(v.Name)))
		}
	}
	return failures
}

// CheckUnscanned fails if the host's own LVM would look for physical volumes in what a tenant writes.
func (g *Group) CheckUnscanned(ctx context.Context) error {
	return g.inSession(ctx, func(s *session, _ *Report) error {
		settings, err := s.run("lvm", "lvmconfig", "--typeconfig", "full", "devices/scan_lvs")
		if err == nil && strings.TrimSpace(string(settings)) != "scan_lvs=0" {
			err = errors.New("this host's LVM would take a tenant's bytes for its own: set devices/scan_lvs = 0 in lvm.conf")
		}
		return err
	})
}
