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
	"slices"
	"strings"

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
func (p *Plugin) idOf(name string) string { return idPrefix + p.digest(name) }

func (p *Plugin) digest(name string) string {
	sum := sha256.Sum256([]byte(p.mark.ID + name))
	return hex.EncodeToString(sum[:12])
}

func (p *Plugin) CreateVolume(ctx context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	wanted, err := p.describe(request)
	if err != nil {
		return nil, err
	}
	var v volume
	if wanted.Source == "" {
		v, err = p.findOrCreate(ctx, wanted)
	} else {
		v, err = p.clone(ctx, wanted, request)
	}
	if err != nil {
		return nil, err
	}
	asked := request.GetCapacityRange()
	if v.Bytes < asked.GetRequiredBytes() || v.Bytes > cmp.Or(asked.GetLimitBytes(), v.Bytes) || v.Group != wanted.Group ||
		v.Source != wanted.Source || v.allows(wanted.Access) != nil {
		return nil, status.Errorf(codes.AlreadyExists, "a different volume has the name %q: %s, %s", request.GetName(),
			size.Format(v.Bytes), v.Access)
	}
	return &csi.CreateVolumeResponse{Volume: v.asVolume()}, nil
}

func (p *Plugin) findOrCreate(ctx context.Context, wanted volume) (v volume, err error) {
	err = p.inTurn(ctx, wanted.ID, func(found volume, known bool) (err error) {
		switch {
		case found.unread != nil && found.origin == fromClaim:
			return found.unread
		case known && found.exists():
			v = found
			return nil
		case known:
			if _, err := p.clearUnfinished(ctx, &found); err != nil {
				return err
			}
		}
		v = wanted
		if err := p.admit(ctx, []*volume{&v}, []string{""}); err != nil {
			return err
		}
		p.config.Log.WithField("volume", v.ID).Infof("created: %s, %s", size.Format(v.Bytes), v.Access)
		return p.advance(&v, v.stateWhenCreated())
	})
	return v, err
}

// parseRange returns the least size that a range allows, rounded up to whole MiB, and the most.
func parseRange(asked *csi.CapacityRange) (required, limit int64, err error) {
	required, limit = asked.GetRequiredBytes(), cmp.Or(asked.GetLimitBytes(), math.MaxInt64)
	if required < 0 || limit < required {
		return 0, 0, invalid(errors.New("capacity_range is negative, or ends before it starts"))
	}
	return wholeMiB(min(required, math.MaxInt64-blockdev.MiB) + blockdev.MiB - 1), limit, nil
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
	}
	if v, err = p.destination(request.GetParameters()); err != nil {
		return v, invalid(err)
	}
	v.ID, v.State = p.idOf(request.GetName()), creating
	if v.Access, err = p.newAccess(request.GetVolumeCapabilities()); err != nil {
		return v, invalid(err)
	}
	if v.identity, _, err = parseIdentity(request.GetMutableParameters()); err != nil {
		return v, err
	}
	for key := range request.GetParameters() {
		if !slices.Contains(profileParameters, key) && key != maxFreezeParameter {
			p.config.Log.Warnf("ignoring the parameter %q: the only ones are %s and %s", key, strings.Join(profileParameters, ", "),
				maxFreezeParameter)
		}
	}
	if v.Source, err = sourceOf(request); err != nil {
		return v, err
	} else if v.Source != "" {
		// The source settles the size and the filesystem.
		v.Access, err = accessOf(request.GetVolumeCapabilities()...)
		return v, err
	}
	least := minBytes(v.Access)
	if v.Kind == logicalKind && v.Access == blockdev.Ext4 {
		least = minLogicalExt4
	}
	if p.config.Directories {
		v.Kind, least = directoryKind, blockdev.MiB
	} else if v.Access != blockAccess {
		if _, err := blockdev.FindTool("mkfs." + v.Access); err != nil {
			return v, invalid(err)
		}
	}
	required, limit, err := parseRange(request.GetCapacityRange())
	if err != nil {
		return v, err
	}
	v.Bytes = max(least, cmp.Or(required, wholeMiB(min(defaultBytes, limit))))
	if v.Bytes > limit {
		return v, status.Errorf(codes.OutOfRange,
			"%s is too small or uneven: a volume of %s is a whole number of MiB, and at least %s", size.Format(limit),
			v.Access, size.Format(least))
	}
	return v, nil
}

// stateWhenCreated is the state of a volume that has its storage, and has not been used.
func (v volume) stateWhenCreated() state {
	if v.Kind == directoryKind || v.Access == blockAccess || v.Filled {
		return ready
	}
	return blank
}

// allocate gives a reserved volume its record, then its storage.
func (p *Plugin) allocate(v *volume) error {
	if err := p.holdClaim(*v); err != nil {
		return err
	}
	if err := p.save(*v); err != nil {
		return err
	}
	return p.backend(v).allocate()
}

// admit reserves and allocates new volumes or snapshots: all of them, or none. The caller has their turns.
func (p *Plugin) admit(ctx context.Context, volumes []*volume, homes []string) error {
	if slices.ContainsFunc(volumes, func(v *volume) bool { return v.Group == "" }) {
		if err := p.noteUse(true); err != nil {
			return err
		}
	}
	if err := p.reserve(ctx, volumes, homes); err != nil {
		return err
	}
	// Look before writing: the device may hold this volume although this host has lost every trace of it.
	for _, v := range volumes {
		_, occupied, err := p.read(ctx, *v)
		if err == nil && !occupied {
			continue
		}
		for _, reserved := range volumes {
			if reserved != v || !occupied {
				err = errors.Join(err, p.forget(*reserved))
			}
		}
		if err == nil {
			_, _, err = p.examine(ctx, *v)
		}
		return cmp.Or(err, status.Errorf(codes.Unavailable, "%s was found on its device just now: repeat the call", v.ID))
	}
	for _, v := range volumes {
		if err := p.allocate(v); err != nil {
			return p.abandon(ctx, volumes, err)
		}
	}
	return nil
}

// abandon undoes a creation that failed, because the caller takes the error as final and sends no delete.
func (p *Plugin) abandon(ctx context.Context, volumes []*volume, cause error) error {
	var failures error
	for _, v := range volumes {
		failures = errors.Join(failures, p.destroy(context.WithoutCancel(ctx), *v))
	}
	switch {
	case failures != nil:
		if final, hasCode := status.FromError(cause); hasCode {
			// Drop the code, so that the caller asks again and the rest is cleared away.
			cause = errors.New(final.Message())
		}
		return fmt.Errorf("%w: %w", errCommit, errors.Join(cause, failures))
	case isOutOfRoom(cause), errors.Is(cause, claim.ErrGone):
		return status.Error(codes.ResourceExhausted, cause.Error())
	}
	return cause
}

func isOutOfRoom(err error) bool {
	return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.EFBIG)
}
