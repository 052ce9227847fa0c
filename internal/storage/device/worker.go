package device

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
)

// worker takes one claim onward from whatever state a kill left it in.
type worker struct {
	ctx              context.Context
	claim            claim.Claim
	mountDir         string
	changed, removed bool
	// undescribed says why a pool that serves has no note in its label.
	undescribed error
}

func (w *worker) outcome() string {
	if w.removed {
		return "released"
	}
	return string(w.claim.State)
}

func (w *worker) run(r relations) error {
	name, absence := whereabouts(w.claim, r)
	if name != w.claim.Name {
		w.claim.Name, w.changed = name, true
		if err := w.claim.Arrive(); err != nil {
			return err
		}
	}
	if w.claim.State == deviceapi.Releasing {
		return w.release(absence)
	}
	if errors.Is(absence, claim.ErrAdopted) {
		return errors.Join(absence, w.unmountPool(true))
	} else if absence != nil {
		return absence
	}
	if w.claim.State == deviceapi.Labelling || w.claim.State == deviceapi.Formatting {
		if err := w.prepare(); err != nil {
			return err
		}
	}
	if w.claim.Use == drivegroup.LVM {
		return w.serveVolumeGroup()
	}
	if w.claim.Use == drivegroup.Pool {
		w.undescribed = w.describePool()
		return w.servePool()
	}
	if w.claim.State == deviceapi.Adopting {
		return w.holdRawVolume()
	}
	return nil
}

// whereabouts returns the name of a claim's device, or why no device counts as that one.
func whereabouts(c claim.Claim, r relations) (string, error) {
	d, err := r.locate(c.DeviceID)
	if err != nil {
		return "", err
	}
	if d.Size != c.Bytes {
		return "", fmt.Errorf("it had %d bytes, and %s has %d", c.Bytes, d.Path, d.Size)
	}
	if d.probe.depth == labelOnly && d.probe.err == nil && c.Match(d.probe.label) != nil {
		switch err := checkLabelNow(c, d); {
		case errors.Is(err, claim.ErrAdopted):
			return "", claim.ErrAdopted
		case err != nil && mustHaveLabel(c):
			return "", claim.ErrNotLabelled
		}
	}
	return d.Name, nil
}

// mustHaveLabel is false while the label is yet to be written, and while a tenant may write over it.
func mustHaveLabel(c claim.Claim) bool {
	volumes, _ := c.Volumes()
	return c.State != deviceapi.Labelling && (c.Use != drivegroup.Raw || len(volumes) == 0)
}

// checkLabelNow reads the label again, since the scan may be older than the last write of it.
func checkLabelNow(c claim.Claim, d *found) error {
	device, err := d.open(blockdev.Shared)
	if err != nil {
		return err
	}
	defer device.Close()
	return c.CheckLabel(device)
}

func (w *worker) save(state deviceapi.ClaimState) error {
	w.claim.State, w.changed = state, true
	return w.claim.Save()
}

func (w *worker) remove() error {
	err := w.claim.Remove()
	w.changed, w.removed = true, err == nil
	return err
}

// prepare probes, labels and, for a pool, formats the device, all under one exclusive hold.
func (w *worker) prepare() error {
	// Adopt a device whose label shows that it was prepared before. The claim may be an old copy, and the device may
	// hold data.
	if label, err := w.readLabel(); err != nil {
		return err
	} else if label.Token == w.claim.Token && (label.Described() || label.Damaged) {
		return w.save(deviceapi.Adopting)
	}
	device, err := w.claim.Open(w.ctx, blockdev.Exclusive)
	if err != nil {
		return err
	}
	defer device.Close()
	if w.claim.State == deviceapi.Labelling {
		if err := w.label(device); err != nil {
			return err
		}
		if w.claim.Use == drivegroup.Raw {
			return w.save(deviceapi.Ready)
		}
		if err := w.save(deviceapi.Formatting); err != nil {
			return err
		}
	}
	if w.claim.Use == drivegroup.LVM {
		// LVM wants an exclusive hold of its own. The label keeps other daemons off meanwhile.
		device.Close()
		return w.joinVolumeGroup()
	}
	if err := w.claim.CheckLabel(device); err != nil {
		return err
	}
	if err := blockdev.FormatDevice(w.ctx, device,
		blockdev.Filesystem{Type: w.newPoolType(), UUID: w.claim.Token, Pool: true}); err != nil {
		return err
	}
	return w.save(deviceapi.Formatted)
}

func (w *worker) readLabel() (claim.Label, error) {
	device, err := w.claim.Open(w.ctx, blockdev.Shared)
	if err != nil {
		return claim.Label{}, err
	}
	defer device.Close()
	return claim.ReadLabel(device)
}

func (w *worker) label(device *os.File) error {
	switch content, err := blockdev.Probe(w.ctx, device); {
	case err != nil:
		return fmt.Errorf("cannot tell whether it is blank: %w", err)
	case !content.Empty():
		return errors.Join(fmt.Errorf("not claimed after all: it now holds %s", content), w.remove())
	case content.Claim != "" && content.Claim != w.claim.Token:
		return errors.Join(errors.New("not claimed after all: another daemon was first"), w.remove())
	}
	return blockdev.WriteLabel(device, w.claim.Token)
}

func (w *worker) release(absence error) error {
	if w.claim.HasJoined() {
		if err := w.leaveVolumeGroup(absence); err != nil {
			return err
		}
	}
	if err := w.unmountPool(w.claim.Abandoned || w.claim.Name == ""); err != nil {
		return err
	}
	if !w.claim.Abandoned && w.claim.Name != "" {
		if err := w.clean(); err != nil {
			return err
		}
	}
	return w.remove()
}

// clean takes off the device what Stowage put there, and nothing else.
func (w *worker) clean() error {
	// Check the label before opening exclusively. A device without our label may be someone else's, and stay busy for
	// ever.
	if label, err := w.readLabel(); err != nil || w.claim.Match(label) != nil || len(label.Volume) > 0 {
		return err
	}
	device, err := w.claim.Open(w.ctx, blockdev.Exclusive)
	if err != nil {
		return err
	}
	defer device.Close()
	content, err := blockdev.Probe(w.ctx, device)
	// A pool with no signature is one whose cleaning was cut short.
	ownPool := w.claim.Use.HasProfile() &&
		(content.UUID == w.claim.Token || content.UUID == w.claim.Member().UUID || content.Signature == blockdev.Signature{})
	if err != nil || !content.Empty() && !ownPool {
		return err
	}
	return blockdev.Zap(w.ctx, device)
}
