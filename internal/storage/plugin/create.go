package plugin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"regexp"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	defaultBytes = 1 << 30
	idPrefix     = "vol-"
)

// isVolumeID reports whether an ID has the form that idOf gives.
var isVolumeID = regexp.MustCompile("^" + idPrefix + "[0-9a-f]{24}$").MatchString

// idOf derives a volume's ID from its name, so that a repeated create finds the same volume.
func (p *Plugin) idOf(name string) string {
	sum := sha256.Sum256([]byte(p.mark.ID + name))
	return idPrefix + hex.EncodeToString(sum[:12])
}

func (p *Plugin) CreateVolume(ctx context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	wanted, err := p.describe(request)
	if err != nil {
		return nil, err
	}
	var v volume
	err = p.inTurn(ctx, wanted.ID, func(found volume, known bool) (err error) {
		switch {
		case found.unread != nil && found.origin == fromClaim:
			return found.unread
		case known && found.exists():
			v = found
			return nil
		case known:
			if err := p.destroy(ctx, found); err != nil {
				return err
			}
		}
		v, err = p.create(ctx, wanted)
		return err
	})
	if err != nil {
		return nil, err
	}
	asked := request.GetCapacityRange()
	if v.Bytes < asked.GetRequiredBytes() || v.Bytes > cmp.Or(asked.GetLimitBytes(), v.Bytes) || v.Group != wanted.Group ||
		v.allows(wanted.Access) != nil {
		return nil, status.Errorf(codes.AlreadyExists, "a different volume has the name %q: %s, %s", request.GetName(),
			size.Format(v.Bytes), v.Access)
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: v.ID, CapacityBytes: v.Bytes}}, nil
}

// newAccess returns the access of a new volume with these capabilities.
func (p *Plugin) newAccess(capabilities []*csi.VolumeCapability) (string, error) {
	access, err := accessOf(capabilities...)
	if err != nil {
		return "", err
	}
	if access == blockAccess && p.config.Directories {
		return "", errors.New("block volumes need root and loop devices")
	}
	for _, capability := range capabilities {
		options, err := parseMountOptions(capability.GetMount().GetMountFlags())
		if err != nil {
			return "", err
		}
		if p.config.Directories && (options.readOnly() || readerOnly(capability)) {
			return "", errors.New("read-only volumes need root and loop devices")
		}
	}
	return settle(access), nil
}

// describe returns the volume that a request asks for.
func (p *Plugin) describe(request *csi.CreateVolumeRequest) (v volume, err error) {
	switch {
	case request.GetName() == "":
		return v, missing("name")
	case len(request.GetVolumeCapabilities()) == 0:
		return v, missing("volume_capabilities")
	case request.GetVolumeContentSource() != nil:
		return v, invalid(errors.New("snapshots and clones are not supported"))
	}
	v = volume{
		ID:    p.idOf(request.GetName()),
		Kind:  imageKind,
		State: creating,
		Group: request.GetParameters()[claim.GroupParameter],
	}
	if v.Access, err = p.newAccess(request.GetVolumeCapabilities()); err != nil {
		return v, invalid(err)
	}
	if v.identity, _, err = parseIdentity(request.GetMutableParameters()); err != nil {
		return v, err
	}
	for key := range request.GetParameters() {
		if key != claim.GroupParameter {
			p.config.Log.Warnf("ignoring the parameter %q: the only one is %s", key, claim.GroupParameter)
		}
	}
	least := minBytes(v.Access)
	if p.config.Directories {
		v.Kind, least = directoryKind, blockdev.MiB
	} else if v.Access != blockAccess {
		if _, err := blockdev.FindTool("mkfs." + v.Access); err != nil {
			return v, invalid(err)
		}
	}
	required, limit := request.GetCapacityRange().
		GetRequiredBytes(),
		cmp.Or(request.GetCapacityRange().GetLimitBytes(), math.MaxInt64)
	if required < 0 || limit < required {
		return v, invalid(errors.New("capacity_range is negative, or ends before it starts"))
	}
	v.Bytes = max(least, wholeMiB(min(defaultBytes, limit)))
	if required > 0 {
		v.Bytes = max(least, wholeMiB(min(required, math.MaxInt64-blockdev.MiB)+blockdev.MiB-1))
	}
	if v.Bytes > limit {
		return v, status.Errorf(codes.OutOfRange,
			"%s is too small or uneven: a volume of %s is a whole number of MiB, and at least %s", size.Format(limit),
			v.Access, size.Format(least))
	}
	return v, nil
}

// stateWhenCreated is the state of a volume that has its storage, and has not been used.
func (v volume) stateWhenCreated() state {
	if v.Kind == directoryKind || v.Access == blockAccess {
		return ready
	}
	return blank
}

// allocate gives a reserved volume its record, then its storage.
func (p *Plugin) allocate(v volume) error {
	if err := p.holdClaim(v); err != nil {
		return err
	}
	if err := p.save(v); err != nil {
		return err
	}
	return p.medium(&v).allocate()
}

func (p *Plugin) create(ctx context.Context, v volume) (volume, error) {
	if v.Group == "" {
		if err := p.noteUse(true); err != nil {
			return v, err
		}
	}
	if err := p.reserve(ctx, &v); err != nil {
		return v, err
	}
	// Look before writing: the device may hold this volume although this host has lost every trace of it.
	if _, occupied, err := p.examineFiles(ctx, v); err != nil {
		return v, errors.Join(err, p.forget(v))
	} else if occupied {
		_, _, err := p.examine(ctx, v)
		return v, cmp.Or(err,
			status.Errorf(codes.Unavailable, "volume %s was found on its device just now: repeat the call", v.ID))
	}
	if err := p.allocate(v); err != nil {
		// Undo a failed allocation here, because the caller takes the error as final and sends no delete.
		if undoErr := p.destroy(context.WithoutCancel(ctx), v); undoErr != nil {
			return v, fmt.Errorf("%w: %w", errCommit, errors.Join(err, undoErr))
		}
		if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.EFBIG) ||
			errors.Is(err, claim.ErrGone) {
			err = status.Error(codes.ResourceExhausted, err.Error())
		}
		return v, err
	}
	p.config.Log.WithField("volume", v.ID).Infof("created: %s, %s", size.Format(v.Bytes), v.Access)
	err := p.advance(&v, v.stateWhenCreated())
	return v, err
}
