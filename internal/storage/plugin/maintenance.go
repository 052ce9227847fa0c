package plugin

import (
	"context"
	"os"

	"github.com/stowage/stowage/csiclient/maintenancepb"
	"github.com/stowage/stowage/internal/storage/blockdev"
)

func (p *Plugin) Repair(ctx context.Context, request *maintenancepb.RepairRequest) (*maintenancepb.RepairResponse, error) {
	report := &maintenancepb.RepairResponse{}
	err := p.withVolume(ctx, request.GetVolumeId(), func(v *volume) error {
		if v.unread != nil {
			return v.unread
		}
		m := p.backend(v)
		if err := m.check(); err != nil || v.State != ready || v.Access == blockAccess {
			return err
		}
		device, err := m.attachIdle(ctx)
		if device == nil {
			return err
		}
		defer device.Close()
		fsType, err := v.filesystemOn(ctx, device)
		if err != nil {
			return err
		}
		// A checker that is stopped half-way leaves more to repair, so it outlasts its caller.
		if report, err = blockdev.Repair(context.WithoutCancel(ctx), device, fsType, request.GetDiscardLog()); err == nil {
			p.config.Log.WithField("volume", v.ID).Infof("checked: %s\n%s", report.GetOutcome(), report.GetOutput())
		}
		return err
	})
	return report, err
}

// filesystemOn returns the type of a volume's filesystem. It fails rather than guess, since the wrong checker could
// destroy the data.
func (v volume) filesystemOn(ctx context.Context, device *os.File) (string, error) {
	if v.Access != "" {
		return v.Access, nil
	}
	signature, err := blockdev.ReadSignature(ctx, device)
	if err == nil && signature.Type != blockdev.Ext4 && signature.Type != blockdev.XFS {
		err = refused(
			"neither the record of volume %s nor its content says that it has ext4 or xfs: it is left as it is", v.ID)
	}
	return signature.Type, err
}

func (p *Plugin) Erase(ctx context.Context, request *maintenancepb.EraseRequest) (*maintenancepb.EraseResponse, error) {
	return &maintenancepb.EraseResponse{}, p.withVolume(ctx, request.GetVolumeId(), func(v *volume) error {
		if v.unread != nil || v.State == blank {
			return v.unread
		}
		p.config.Log.WithField("volume", v.ID).Info("emptying it")
		return p.backend(v).empty(ctx)
	})
}
