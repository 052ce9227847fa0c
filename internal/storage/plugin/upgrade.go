package plugin

import (
	"context"
	"os"
	"path/filepath"

	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
)

// upgradeFiles moves a record from a store of format 1 to the side of its image or directory.
func (p *Plugin) upgradeFiles(ctx context.Context, s shelf, v volume, hasData bool) (_ volume, found bool, err error) {
	if !hasData && v.Claim != "" {
		// Ask the claim whether the image was lost, or was deleted after the store was copied.
		c, err := p.claimOf(v)
		if err != nil {
			return v, false, err
		}
		if held, err := c.Holds(v.ID); !held {
			return v, false, err
		}
	}
	if hasData && v.State != ready && v.State != deleting {
		if v, err = s.catchUp(ctx, v); err != nil {
			p.config.Log.WithField("volume", v.ID).WithError(err).Warn("cannot compare its record with its data")
		}
	}
	v.origin = fromRecord
	return v, true, p.save(v)
}

// catchUp advances a record of format 1 to what its data shows, since the store may be an old copy.
func (s shelf) catchUp(ctx context.Context, v volume) (volume, error) {
	if v.Kind == directoryKind {
		v.State = ready
		return v, nil
	}
	image, err := os.Open(filepath.Join(s.data, v.ID+claim.ImageSuffix))
	if err != nil {
		return v, err
	}
	defer image.Close()
	if size, err := blockdev.Size(image); err != nil || size != v.Bytes {
		return v, err
	}
	if v.State == creating {
		v.State = v.stateWhenCreated()
	}
	if ends, err := blockdev.ReadEnds(image); err != nil || ends.ZeroEnds || v.State == ready {
		return v, err
	}
	signature, err := blockdev.ReadSignature(ctx, image)
	if signature.Type == v.Access {
		v.State = ready
	}
	return v, err
}

// upgradeDisk does for a disk what catchUp does for an image. ownFilesystem is the type of the one that Stowage made on
// it, if any.
func upgradeDisk(v volume, ownFilesystem string) volume {
	// A wipe erases the superblock first. So a filesystem that is found after that step was made later, and must be
	// kept.
	if ownFilesystem != "" && (v.State != deleting || v.Zeroed > 0) && v.Access != blockAccess {
		v.State, v.Access, v.Zeroed = ready, ownFilesystem, 0
	}
	// Format 1 gave a block volume's tenant the whole device.
	v.Exposed = v.State == ready && (v.Access == blockAccess || v.Access == "")
	v.origin = fromRecord
	return v
}
