package plugin

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/uuid"
	"github.com/stowage/stowage/internal/storage/blockdev"
)

// format gives an image or a logical volume its filesystem, unless it has had one.
func (p *Plugin) format(ctx context.Context, v *volume, storage *os.File) error {
	if v.State == ready || v.State == creating {
		return nil
	}
	if v.Growing {
		if err := p.backend(v).grow(); err != nil {
			return err
		}
		v.Growing = false
	}
	untouched := v.State == blank
	if untouched {
		content, err := blockdev.Probe(ctx, storage)
		if err != nil {
			return fmt.Errorf("cannot tell whether volume %s is blank: %w", v.ID, err)
		} else if !content.Empty() {
			return refused("volume %s was never formatted, yet holds %s: it is left as it is", v.ID, content)
		}
		if err := p.advance(v, preparing); err != nil {
			return err
		}
	}
	// Let mkfs outlast the call. Otherwise a volume that takes longer than the caller's deadline would never be ready.
	filesystem := blockdev.Filesystem{Type: v.Access, UUID: uuid.NewString(), Zeroed: untouched}
	if err := blockdev.FormatImage(context.WithoutCancel(ctx), storage, filesystem); err != nil {
		return err
	}
	return p.advance(v, ready)
}

// markEmptied records that a volume's storage reads as zeros again.
func (p *Plugin) markEmptied(v *volume) error {
	v.Access, v.Filled, v.SharesUUID, v.Growing = settle(v.Access), false, false, false
	return p.advance(v, v.stateWhenCreated())
}

func isMounted(device *os.File) bool { return blockdev.MountedType(filepath.Base(device.Name())) != "" }

// growFilesystem makes a volume's filesystem fill its device.
func (v volume) growFilesystem(ctx context.Context, device *os.File) error {
	fsType, err := v.filesystemOn(ctx, device)
	if err != nil {
		return err
	}
	if isMounted(device) {
		err = blockdev.GrowMounted(device, fsType)
	} else {
		// A check of a large filesystem can take longer than the caller waits.
		err = blockdev.GrowIdle(context.WithoutCancel(ctx), device, fsType)
	}
	if err != nil {
		return refused("volume %s is larger, but its filesystem is not yet: %v", v.ID, err)
	}
	return nil
}

func (v *volume) renewUUID(ctx context.Context, device *os.File) error {
	fsType, err := v.filesystemOn(ctx, device)
	if err != nil {
		return err
	}
	if err := blockdev.RenewUUID(ctx, device, fsType); err != nil {
		return fmt.Errorf("give the clone a UUID of its own (damage needs stowage volume repair): %w", err)
	}
	v.SharesUUID = false
	return nil
}

// tryToRenewUUID lets the clone of a damaged filesystem pass. That is still of use, to try a repair on.
func (p *Plugin) tryToRenewUUID(ctx context.Context, v *volume, device *os.File) error {
	if err := v.renewUUID(ctx, device); err != nil {
		p.config.Log.WithField("volume", v.ID).WithError(err).Warn("its first publish will try again")
	}
	return ctx.Err()
}

// catchUp does what a clone or a growth has left for the next mount. fit makes the device and its filesystem fill the
// storage.
func (p *Plugin) catchUp(ctx context.Context, v *volume, device *os.File, access string, fit func() error) error {
	if !v.SharesUUID && !v.Growing || v.unread != nil {
		return nil //nolint:nilerr // A record that cannot be read does not stop a mount.
	}
	if v.SharesUUID && access != blockAccess && !isMounted(device) {
		if err := v.renewUUID(context.WithoutCancel(ctx), device); err != nil {
			return err
		}
	}
	if v.Growing {
		err := p.backend(v).grow()
		if err == nil {
			err = fit()
		}
		// A volume that cannot grow must still give its data. NodeExpandVolume reports the failure.
		if v.Growing = err != nil; err != nil {
			p.config.Log.WithField("volume", v.ID).WithError(err).Warn("it keeps its old size for now")
		}
	}
	return p.save(*v)
}
