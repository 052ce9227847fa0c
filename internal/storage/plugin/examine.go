package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
)

// current returns a volume as the record beside its data has it now. The caller has the volume's turn.
//
// Memory and the store only say where to look. They may be older than the data, so they never decide that a volume is
// formatted or erased.
func (p *Plugin) current(ctx context.Context, id string) (v volume, known bool, err error) {
	place, known := p.lookup(id)
	if !known {
		if place, known, err = p.placeOf(id); !known {
			return place, false, err
		}
	}
	v, known, err = p.examine(ctx, place)
	if errors.Is(err, claim.ErrGone) {
		if next, found := p.successor(ctx, id); found && next.origin == fromRecord {
			return next, true, nil
		}
	}
	if err != nil {
		v, known = place, true
		v.unread = err
	}
	return v, known, nil
}

// placeOf says where to look for a volume that is not in memory.
func (p *Plugin) placeOf(id string) (place volume, possible bool, err error) {
	if !isFileName(id) {
		return place, false, nil
	}
	place, found, err := p.claimedPlaceOf(id)
	if found {
		return place, true, nil
	}
	if !isVolumeID(id) && !isSnapshotID(id) {
		return place, false, err
	}
	if p.mark.VolumeGroup != "" {
		return volume{VolumeGroup: p.mark.VolumeGroup}.logicalAt(id), true, nil
	}
	// Look in the plugin's own pool even if a claim could not be read, so that one bad claim does not block its
	// volumes.
	return volume{ID: id, Kind: imageKind, State: ready, origin: fromClaim}, true, nil
}

// successor finds the disk that has a volume's ID under a new claim, after the old claim was given up.
func (p *Plugin) successor(ctx context.Context, id string) (volume, bool) {
	place, found, _ := p.claimedPlaceOf(id)
	if !found {
		return place, false
	}
	v, found, err := p.examine(ctx, place)
	return v, found && err == nil
}

// examine reads what is in a volume's place, and brings memory and the index up to date. The caller has the volume's
// turn.
func (p *Plugin) examine(ctx context.Context, place volume) (v volume, found bool, err error) {
	switch v, found, err = p.read(ctx, place); {
	case err != nil:
		return v, false, err
	case !found || v.origin == fromClaim:
		return v, found, p.release(place)
	}
	if err := p.holdClaim(v); err != nil {
		return v, false, err
	}
	return v, true, p.index(v)
}

// read returns what is in a volume's place.
func (p *Plugin) read(ctx context.Context, place volume) (v volume, found bool, err error) {
	switch place.Kind {
	case diskKind:
		v, err = disk{p, &place}.examine(ctx)
		return v, true, err
	case logicalKind:
		return logical{p, &place}.examine(ctx)
	}
	return p.examineFiles(ctx, place)
}

// release lets go of a place that holds no volume.
func (p *Plugin) release(place volume) error {
	if place.Claim != "" {
		c, err := p.claimOf(place)
		if err != nil {
			return err
		}
		if err := c.RemoveVolume(place.ID); err != nil {
			return err
		}
	}
	return p.forget(place)
}

// shelf is a pair of directories, for the data and the records of images and plain directories.
type shelf struct{ data, records string }

// shelfOf fails unless the pool is really there, so that an absent volume is never mistaken for a deleted one.
func (p *Plugin) shelfOf(v volume) (shelf, error) {
	if v.Claim == "" {
		return shelf{p.dir.Volumes(), p.dir.Records()}, nil
	}
	c, err := p.claimOf(v)
	if err != nil {
		return shelf{}, err
	}
	if _, err := os.Stat(c.ImageDir()); err != nil {
		return shelf{}, fmt.Errorf("the pool on %s is not mounted: %w", c.DeviceID, blockdev.ErrMissing)
	}
	return shelf{c.ImageDir(), c.RecordDir()}, nil
}

func (s shelf) record(id string) recordFile { return recordFile(filepath.Join(s.records, id)) }

// addRecords makes the directory of records, which a new pool device and one of format 1 lack.
func (s shelf) addRecords() error {
	if err := os.Mkdir(s.records, 0o700); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(s.records))
}

// shelved is the part of a Backend that images and plain directories share.
type shelved struct {
	p *Plugin
	v *volume
}

func (m shelved) writeRecord(record []byte) error {
	s, err := m.p.shelfOf(*m.v)
	if err != nil {
		return err
	}
	return s.record(m.v.ID).write(record)
}

func (m shelved) removeRecord() error {
	s, err := m.p.shelfOf(*m.v)
	if err != nil {
		return err
	}
	return durable.Remove(string(s.record(m.v.ID)))
}

func (p *Plugin) examineFiles(ctx context.Context, place volume) (v volume, found bool, err error) {
	s, err := p.shelfOf(place)
	if err == nil && place.Claim != "" {
		err = s.addRecords()
	}
	if err != nil {
		return v, false, err
	}
	record, err := s.record(place.ID).read()
	if record != nil {
		if v, err = decodeRecord(place, record); err == nil {
			return v, true, nil
		}
	}
	damaged := errors.Is(err, errDamaged)
	if err != nil && !damaged {
		return v, false, err
	}
	if v, found, err = s.salvage(ctx, place); err != nil {
		return v, false, err
	}
	switch {
	case place.origin == fromFormat1:
		// Format 1 kept its records in the store. A damaged file here can only be an upgrade that was cut short, so
		// upgrade again.
		return p.upgradeFiles(ctx, s, place, found)
	case damaged && !found:
		return v, false, shelved{p, &place}.removeRecord()
	case damaged:
		v.IdentityLost = true
		return v, true, nil
	case found:
		p.config.Log.WithField("volume", v.ID).Warn("it had no record, and is taken in as it is")
		return v, true, p.save(v)
	}
	return v, false, nil
}

// salvage describes a volume by its data alone. It may hold anything, so it is never formatted.
func (s shelf) salvage(ctx context.Context, place volume) (v volume, found bool, err error) {
	v = volume{
		ID:     place.ID,
		Kind:   imageKind,
		State:  ready,
		Access: place.Access,
		Claim:  place.Claim,
		Group:  place.Group,
		Links:  place.Links,
		Sector: place.Sector,
		Source: place.Source,
		Taken:  place.Taken,
	}
	path := filepath.Join(s.data, v.ID)
	info, err := lstatStorage(path + claim.ImageSuffix)
	if err == nil {
		v.Bytes = max(info.Size(), blockdev.MiB)
		return v, true, nil
	} else if errors.Is(err, errLost) && v.Claim == "" {
		info, err = lstatStorage(path)
	}
	if errors.Is(err, errLost) || err == nil && !info.IsDir() {
		return v, false, nil
	} else if err != nil {
		return v, false, err
	}
	v.Kind, v.Access, v.Bytes = directoryKind, cmp.Or(v.Access, blockdev.Ext4), place.Bytes
	if v.Bytes == 0 {
		used, err := measureTree(ctx, path)
		if err != nil {
			return v, false, err
		}
		v.Bytes = wholeMiB(used.bytes) + blockdev.MiB
	}
	return v, true, nil
}
