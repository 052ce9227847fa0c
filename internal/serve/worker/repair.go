package worker

import (
	"context"
	"fmt"

	"github.com/stowage/stowage/csiclient/maintenancepb"
	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/provider"
	"github.com/stowage/stowage/volume"
)

// repair stops waiting when ctx ends, but the repair goes on.
func (d *daemon) repair(ctx context.Context, request node.RepairRequest) (node.Repair, error) {
	return order(ctx, d, request.ProviderID, func(_ *instance, p *provider.Provider) (node.Repair, error) {
		done, err := p.Repair(request.ID, request.DiscardLog)
		return describeRepair(done), err
	})
}

func describeRepair(done volume.Repaired) node.Repair {
	check := done.Check
	r := node.Repair{
		Outcome: node.Unchecked, Mounted: done.Mounted,
		Checker: check.GetChecker(), Output: check.GetOutput(), LostAndFound: check.GetLostAndFound(),
	}
	switch check.GetOutcome() {
	case maintenancepb.RepairResponse_CLEAN:
		r.Outcome, r.Message = node.Clean, r.Checker+" found no damage"
	case maintenancepb.RepairResponse_REPAIRED:
		r.Outcome, r.Message = node.Repaired, r.Checker+" found damage, and repaired it"
	case maintenancepb.RepairResponse_LOG_UNREADABLE:
		r.Outcome, r.Message = node.Damaged, "its log cannot be replayed, so "+r.Checker+" cannot go on; "+
			"--discard-log drops the log, and with it the latest changes"
	case maintenancepb.RepairResponse_DAMAGED:
		r.Outcome, r.Message = node.Damaged, r.Checker+" cannot repair it; restore its data from a backup to a new volume"
	default:
		if r.Message = "it has no filesystem for Stowage to check"; check == nil {
			r.Message = "it was not checked, since CSI has no call to ask its plugin for that"
		}
	}
	if r.LostAndFound > 0 {
		r.Message += fmt.Sprintf("; its lost+found has files that lost their names (%d)", r.LostAndFound)
	}
	if done.Mounted {
		r.Message += "; it was mounted afresh"
	} else if done.MountError != nil {
		r.Outcome, r.Message = node.Damaged, r.Message+"; it cannot be mounted: "+done.MountError.Error()
	}
	return r
}
