package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
)

// writeRecord writes to the label or, if the tenant may have data there, to the claim.
func (m disk) writeRecord(record []byte) error {
	c, err := m.p.claimOf(*m.v)
	if err != nil {
		return err
	}
	if m.v.Exposed {
		return recordFile(c.RecordFile()).write(record)
	}
	if err := c.Describe(context.Background(), record); err != nil {
		return err
	}
	if m.v.Amendment == "" || !m.v.exists() {
		err = durable.Remove(c.AmendmentFile())
	}
	return errors.Join(err, durable.Remove(c.RecordFile()))
}

func (m disk) removeRecord() error { return m.writeRecord(nil) }

// examine returns the volume that the device is now.
func (m disk) examine(ctx context.Context) (volume, error) {
	c, err := m.p.claimOf(*m.v)
	if err != nil {
		return volume{}, err
	}
	if v, exposed, err := m.exposedRecord(c); exposed || err != nil {
		return v, err
	}
	device, err := c.Open(ctx, blockdev.Shared)
	if err != nil {
		return volume{}, err
	}
	defer device.Close()
	label, err := claim.ReadLabel(device)
	if err != nil {
		return volume{}, err
	}
	if label.Token == c.Token && label.Described() {
		if err := c.Match(label); err != nil {
			return volume{}, fmt.Errorf("%s: %w", c.DeviceID, err)
		}
		if len(label.Volume) == 0 {
			return diskOf(c), nil
		}
		if v, err := decodeRecord(diskOf(c), label.Volume); err == nil {
			return v, nil
		}
		label.Damaged = true
	}
	return m.salvage(ctx, c, device, label)
}

// exposedRecord reads the record that is kept with the claim. While there is one, the label's bytes are the tenant's.
func (m disk) exposedRecord(c claim.Claim) (v volume, exposed bool, err error) {
	record, err := recordFile(c.RecordFile()).read()
	if record != nil {
		v, err = decodeRecord(diskOf(c), record)
	}
	if errors.Is(err, errDamaged) {
		v = diskOf(c)
		v.State, v.Access, v.Exposed, v.IdentityLost, v.origin = ready, m.v.Access, true, m.v.origin != fromFormat1, fromRecord
		return v, true, nil
	}
	return v, record != nil, err
}

// salvage describes a device whose label says nothing of its volume: the label is of format 1, damaged or gone.
func (m disk) salvage(ctx context.Context, c claim.Claim, device *os.File, label claim.Label) (volume, error) {
	last, v := *m.v, diskOf(c)
	held, err := c.Holds(v.ID)
	if err != nil {
		return v, err
	}
	labelled, notLabelled := label.Token == c.Token, fmt.Errorf("%s: %w", c.DeviceID, claim.ErrNotLabelled)
	if last.origin == fromClaim && !held && !label.Damaged {
		if !labelled {
			return v, notLabelled
		}
		// Write the label's note, so that any host can tell that the device was never handed out.
		return v, c.WhileServing(func() error { return c.Describe(ctx, nil) })
	}
	signature, err := blockdev.ReadSignature(ctx, device)
	if err != nil {
		return v, err
	}
	var ownFilesystem string
	if signature.UUID == c.Token {
		ownFilesystem = signature.Type
	}
	if last.origin == fromFormat1 {
		v = upgradeDisk(last, ownFilesystem)
	} else {
		// Assume that the disk holds data, even where the label is, unless something shows that its tenant was kept off
		// the label.
		v.State, v.Access, v.IdentityLost, v.origin = ready, cmp.Or(ownFilesystem, last.Access), label.Damaged, fromRecord
		v.Exposed = last.Exposed || v.Access == "" && (labelled || last.origin == fromClaim)
	}
	if v.State == ready && !v.Exposed && v.Access != blockAccess {
		if v.Amendment = unlabelledAmendment; label.Damaged {
			v.Amendment = damagedAmendment
		}
	}
	switch {
	case !labelled && !v.Exposed:
		return v, notLabelled
	case disk{m.p, &v}.isMounted():
		// The label cannot be written while the disk is mounted, so describe the claim in the filesystem. The label
		// gets its note after the unmount.
		if err := c.DescribeInFilesystem(ctx); err != nil {
			m.p.config.Log.WithField("volume", v.ID).
				WithError(err).
				Warn("the disk lacks its group and provider, which adopting it would need")
		}
		return v, nil
	case last.origin != fromFormat1 && (!labelled || label.Damaged && !v.Exposed):
		// Do not save this as the record, since the missing or damaged label may be a passing read error.
		return v, nil
	}
	return v, m.p.save(v)
}
