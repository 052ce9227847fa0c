package plugin

import (
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/storage/claim"
)

func (p *Plugin) DeleteVolume(ctx context.Context, request *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	id := request.GetVolumeId()
	if id == "" {
		return nil, missing("volume_id")
	}
	release, err := p.turns.take(ctx, id)
	if err != nil {
		return nil, err
	}
	defer release()
	v, known := p.lookup(id)
	if !known {
		if v, known, err = p.unrecordedDisk(id); err != nil {
			return nil, err
		}
		// A disk that was never handed out has nothing to wipe.
		known = known && v.State != blank
	}
	if known {
		if err := p.destroy(ctx, v); err != nil {
			return nil, err
		}
	}
	return &csi.DeleteVolumeResponse{}, nil
}

// destroy takes a volume from any state to none. The caller has its turn.
func (p *Plugin) destroy(ctx context.Context, v volume) error {
	var c claim.Claim
	if v.Claim != "" {
		var err error
		if c, err = p.claimOf(v); errors.Is(err, claim.ErrGone) {
			// The operator gave the device up, and the volume's data with it.
			return p.forget(v)
		} else if err != nil {
			return err
		}
	}
	if err := p.medium(&v).erase(ctx); err != nil {
		return err
	}
	if v.Claim != "" {
		if err := c.RemoveVolume(v.ID); err != nil {
			return err
		}
	}
	p.config.Log.WithField("volume", v.ID).Info("deleted")
	return p.forget(v)
}

// beginErase records that a volume is doomed. It comes before any damage, and after the check that nothing uses it.
func (p *Plugin) beginErase(v *volume) error {
	if !v.exists() {
		return nil
	}
	v.Zeroed = 0
	return p.advance(v, deleting)
}

// sweep clears away what a kill left half made or half deleted, in case its caller never comes back.
func (p *Plugin) sweep(ctx context.Context) {
	for _, found := range p.recorded() {
		if found.exists() {
			continue
		}
		release, err := p.turns.take(ctx, found.ID)
		if err != nil {
			return
		}
		if v, known := p.lookup(found.ID); known && !v.exists() {
			if err := p.destroy(ctx, v); err != nil {
				p.config.Log.WithField("volume", v.ID).WithError(err).Warn("cannot clear away an unfinished volume")
			}
		}
		release()
	}
}
