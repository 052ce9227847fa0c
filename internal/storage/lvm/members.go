package lvm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/storage/blockdev"
)

// metadataArea holds the description of some thousands of volumes. LVM's default of 1 MiB holds about a thousand.
func metadataArea(diskBytes int64) int64 { return min(max(diskBytes/1024/mib, 1), 32) * mib }

// Join makes a blank, labelled disk part of a group that Stowage makes, and the group itself if it has no members. The
// disk must be among the members by the time that joined returns.
func (t Tool) Join(ctx context.Context, disk Member, bytes int64, wipe, joined func() error) error {
	s, err := t.begin(ctx)
	if err != nil {
		return err
	}
	defer s.end()
	isFirst := len(s.members) == 0
	others := s.members
	s.members = append(slices.Clone(others), disk)
	if !isFirst {
		// Ask the others alone, since an attempt that was cut short may have left the disk with a group of its own.
		alone := session{Tool: t, lock: s.lock, members: others}
		r, err := alone.report()
		if err != nil {
			return err
		}
		if _, isIn := r.Disk(disk.UUID); isIn {
			return joined()
		}
		if err := t.lacking(r.Missing()); err != nil {
			return err
		}
	}
	if err := wipe(); err != nil {
		return err
	}
	// It ends before the claim's label. Extents of 1 MiB give each volume exactly its size.
	if err := s.commit("pvcreate", "--yes", "--uuid", disk.UUID, "--norestorefile", "--metadatasize", bytesArg(metadataArea(bytes)),
		"--setphysicalvolumesize", bytesArg(blockdev.LabelOffset(bytes)), disk.Path); err != nil {
		return err
	}
	if isFirst {
		err = s.commit("vgcreate", "--physicalextentsize", "1m", t.Name, disk.Path)
	} else {
		err = s.commit("vgextend", t.Name, disk.Path)
	}
	if err != nil {
		return err
	}
	return joined()
}

// Inspect calls look with a report, or with why there is none. No volume is made meanwhile.
func (t Tool) Inspect(ctx context.Context, look func(*Report, error) error) error {
	s, err := t.begin(ctx)
	if err != nil {
		return look(nil, err)
	}
	defer s.end()
	return look(s.report())
}

// On returns the logical volumes that need a disk: the IDs of Stowage's, and the names of others'.
func (r *Report) On(disk string) (ids, foreign []string) {
	for _, v := range r.on(disk) {
		if v.ID() != "" {
			ids = append(ids, v.ID())
		} else if !v.isOurs() {
			foreign = append(foreign, r.Name+"/"+v.Name)
		}
	}
	return ids, foreign
}

// on has thin volumes before their pools.
func (r *Report) on(disks ...string) []Volume {
	needs := func(v Volume) bool {
		return slices.ContainsFunc(v.Disks, func(disk string) bool { return slices.Contains(disks, disk) })
	}
	return slices.Concat(r.where(func(v Volume) bool { return needs(v) && v.Pool != "" }),
		r.where(func(v Volume) bool { return needs(v) && v.Pool == "" }))
}

// Leave takes a disk that has no volumes out of its group, and removes the group with its last disk.
func (t Tool) Leave(ctx context.Context, disk string) error {
	s, err := t.begin(ctx)
	if err != nil {
		return err
	}
	defer s.end()
	r, err := s.report()
	if err != nil {
		return s.checkOutside(disk, err)
	}
	d, isIn := r.Disk(disk)
	if !isIn {
		return nil
	}
	if ids, foreign := r.On(disk); len(ids)+len(foreign) > 0 {
		return fmt.Errorf("it still holds %s", strings.Join(append(ids, foreign...), ", "))
	}
	if err := t.lacking(r.Missing()); err != nil {
		return err
	}
	for _, v := range r.on(disk) {
		if err := s.remove(v); err != nil {
			return err
		}
	}
	if len(r.Disks) == 1 {
		return s.commit("vgremove", t.Name)
	}
	return s.commit("vgreduce", t.Name, d.Path)
}

// checkOutside returns unread, unless LVM says that a disk is in no group, as after a Leave that was cut short.
func (s *session) checkOutside(disk string, unread error) error {
	groups, err := s.lvm("pvs", "--noheadings", "-o", "vg_name", "--select", "pv_uuid="+disk)
	if err != nil || strings.TrimSpace(string(groups)) != "" {
		return unread
	}
	return nil
}

// Forget drops a missing disk from its group, with Stowage's volumes that need it, so that the group can change again.
// It calls evict with the number of each of their devices. With no disk of the group in sight, it does nothing.
func (t Tool) Forget(ctx context.Context, disk string, evict func(device uint64) error) error {
	s, err := t.begin(ctx)
	if err != nil {
		return err
	}
	defer s.end()
	if !slices.ContainsFunc(s.members, func(m Member) bool { return m.Path != "" }) {
		return nil
	}
	r, err := s.report()
	if err != nil {
		return err
	}
	if d, isIn := r.Disk(disk); !isIn || !d.Missing {
		return nil
	}
	var lost []string
	for _, d := range r.Missing() {
		// LVM drops all missing disks at once, and another may yet come back or be adopted.
		if !slices.ContainsFunc(s.members, func(m Member) bool { return m.UUID == d.UUID && m.Leaving }) {
			return fmt.Errorf("bring back or release its other missing disks too: %w", t.lacking([]Disk{d}))
		}
		if _, foreign := r.On(d.UUID); len(foreign) > 0 {
			return fmt.Errorf("it holds %s, which Stowage did not make: remove that first", strings.Join(foreign, ", "))
		}
		lost = append(lost, d.UUID)
	}
	for _, v := range r.on(lost...) {
		if status, _ := s.mapped(v.Name).status(); status != nil && !v.isPool() {
			if err := errors.Join(evict(status.Dev), s.unmap(s.mapped(v.Name))); err != nil {
				return err
			}
		} else if v.isPool() {
			if err := s.takeDownIfDead(v.Name); err != nil {
				return err
			}
		}
	}
	// Only this can remove a thin pool that cannot be activated. All that it removes was found to be Stowage's.
	return s.commit("vgreduce", "--removemissing", "--force", t.Name)
}
