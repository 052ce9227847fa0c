package plugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
)

// claims returns the claims on raw and pool devices that are ready and present.
func (p *Plugin) claims() []claim.Claim {
	if p.config.Claims == "" {
		return nil
	}
	claims, err := p.config.Claims.List()
	if err != nil {
		p.config.Log.WithError(err).Warn("cannot read every device claim")
	}
	return slices.DeleteFunc(claims, func(c claim.Claim) bool {
		return c.State != deviceapi.Ready || c.Name == "" || c.Use == drivegroup.LVM
	})
}

// claimOf returns the claim on a volume's device.
func (p *Plugin) claimOf(v volume) (claim.Claim, error) {
	if p.config.Claims == "" {
		return claim.Claim{}, fmt.Errorf(
			"volume %s is on a claimed device, but the plugin was started without --claims", v.ID)
	}
	c, err := p.config.Claims.Get(v.Claim)
	switch {
	case err != nil, c.State == deviceapi.Ready:
	case c.State == deviceapi.Releasing:
		err = claim.ErrGone
	default:
		err = fmt.Errorf("%s is not ready: %w", c.DeviceID, blockdev.ErrMissing)
	}
	return c, err
}

// isGivenUp reports whether this host has no claim on the device that a volume was on.
func (p *Plugin) isGivenUp(v volume) bool {
	if v.Claim == "" {
		return false
	}
	_, err := p.claimOf(v)
	return errors.Is(err, claim.ErrGone) || errors.Is(err, fs.ErrNotExist)
}

// holdClaim keeps a volume's device, if it has one, from being released.
func (p *Plugin) holdClaim(v volume) error {
	if v.Claim == "" {
		return nil
	}
	c, err := p.claimOf(v)
	if err != nil {
		return err
	}
	return c.AddVolume(v.ID)
}

// diskOf is the volume that a raw device is by its claim alone.
func diskOf(c claim.Claim) volume {
	return volume{
		ID:     c.RawVolumeID(),
		Kind:   diskKind,
		State:  blank,
		Bytes:  wholeMiB(c.Bytes),
		Claim:  c.Token,
		Group:  c.Group,
		origin: fromClaim,
	}
}

// claimedPlaceOf finds the claimed device that is, or holds, a volume. The error is about claims that could not be
// asked.
func (p *Plugin) claimedPlaceOf(id string) (place volume, found bool, err error) {
	if p.config.Claims == "" {
		return place, false, nil
	}
	claims, err := p.config.Claims.List()
	for _, c := range claims {
		switch {
		case c.State != deviceapi.Ready:
		case c.Use == drivegroup.Raw && c.RawVolumeID() == id:
			return diskOf(c), true, nil
		case c.Use == drivegroup.LVM:
			held, holdErr := c.Holds(id)
			if err = errors.Join(err, holdErr); held {
				return volume{Group: c.Group, VolumeGroup: c.VolumeGroup}.logicalAt(id), true, nil
			}
		case c.Use == drivegroup.Pool:
			held, holdErr := c.Holds(id)
			if err = errors.Join(err, holdErr); held {
				return volume{
					ID:     id,
					Kind:   imageKind,
					State:  ready,
					Claim:  c.Token,
					Group:  c.Group,
					origin: fromClaim,
				}, true, nil
			}
		}
	}
	return place, false, err
}

// passToSuccessor replaces a disk that was given up with the blank one that has since been claimed with its ID. A
// publish never calls it, so that a task does not find an empty disk in place of its data.
func (p *Plugin) passToSuccessor(ctx context.Context, v *volume) {
	if v.unread != nil && p.isGivenUp(*v) {
		if next, found := p.successor(ctx, v.ID); found {
			*v = next
		}
	}
}

// handOut writes a raw device's volume record. From then on the device cannot be released.
func (p *Plugin) handOut(v *volume) error {
	if v.Kind != diskKind {
		return nil
	}
	if v.origin != fromClaim {
		return p.holdClaim(*v)
	}
	if v.unread != nil {
		return v.unread
	}
	if err := p.holdClaim(*v); err != nil {
		return err
	}
	v.origin = fromRecord
	return p.save(*v)
}
