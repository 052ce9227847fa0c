package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/storage/claim"
)

func (p *Plugin) DeleteVolume(ctx context.Context, request *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	if isSnapshotID(request.GetVolumeId()) {
		return &csi.DeleteVolumeResponse{}, nil
	}
	return &csi.DeleteVolumeResponse{}, p.delete(ctx, request.GetVolumeId())
}

func (p *Plugin) delete(ctx context.Context, id string) error {
	return p.inTurn(ctx, id, func(v volume, known bool) error {
		// A disk that was never handed out has nothing to wipe.
		if !known || v.origin == fromClaim && v.unread == nil {
			return nil
		}
		return p.destroy(ctx, v)
	})
}

// destroy takes a volume from any state to none. The caller has its turn.
func (p *Plugin) destroy(ctx context.Context, v volume) error {
	if v.Claim != "" {
		if _, err := p.claimOf(v); errors.Is(err, claim.ErrGone) {
			// The operator gave the device up, and the volume's data with it.
			return p.forget(v)
		}
	}
	if errors.Is(v.unread, claim.ErrNotLabelled) {
		return fmt.Errorf("%w; `stowage device release --force` gives it up unwiped", v.unread)
	} else if v.unread != nil {
		return v.unread
	}
	m := p.backend(&v)
	if err := m.erase(ctx); err != nil {
		return err
	}
	if err := p.persist(m.removeRecord); err != nil {
		return fmt.Errorf("%w: %w", errCommit, err)
	}
	p.config.Log.WithField("volume", v.ID).Info("deleted")
	return p.release(v)
}

// beginErase records that a volume is being deleted. Call it after checking that nothing uses the volume, and before
// erasing anything.
func (p *Plugin) beginErase(v *volume) error {
	if !v.exists() {
		return nil
	}
	v.Zeroed = 0
	return p.advance(v, deleting)
}

func (p *Plugin) askForSweep() {
	select {
	case p.unswept <- struct{}{}:
	default:
	}
}

// keepSweeping sweeps whenever a pool has been opened, or a device has arrived.
func (p *Plugin) keepSweeping(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.unswept:
		}
		if stay, err := p.enter(); err == nil {
			ctx, cancel := context.WithCancel(ctx)
			stop := context.AfterFunc(stay, cancel)
			p.sweep(ctx)
			stop()
			cancel()
			p.leave()
		}
	}
}

// sweep clears away what a kill left half made or half deleted, in case its caller never comes back.
func (p *Plugin) sweep(ctx context.Context) {
	unfinished := slices.DeleteFunc(p.recorded(), volume.exists)
	// Thaw first, since erasing a disk can take hours. A copy whose turn is taken is still running.
	for _, last := range unfinished {
		if release, free := p.turns.takeIfFree(last.ID); free {
			now, _ := p.lookup(last.ID)
			p.thawSourceOf(now)
			release()
		}
	}
	for _, last := range unfinished {
		err := p.inTurn(ctx, last.ID, func(v volume, known bool) error {
			if !known || v.exists() {
				return nil
			}
			_, err := p.clearUnfinished(ctx, &v)
			return err
		})
		if ctx.Err() != nil {
			return
		} else if err != nil {
			p.config.Log.WithField("volume", last.ID).WithError(err).Warn("cannot clear away an unfinished volume")
		}
	}
}
