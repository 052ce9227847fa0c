package core

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// A provider takes no longer than this to undo, at the master, a speculative operation that it dropped.
const speculationLasts = 10 * time.Second

type claim struct {
	claimRecord
	name string
	// touched is the number of the survey that was the last to begin before the claim changed.
	touched   uint64
	trustedAt time.Time
	// away is true until a survey has shown the provider. That time does not count towards trustedAt.
	away    bool
	problem string
	// retry spaces out steps that fail, and poll the questions about one that is pending.
	retry, poll retry
	wasDue      bool
	growth
}

// resting reports whether nothing is to be done to the volume.
func (c *claim) resting() bool { return (c.Made || c.Dormant) && !c.Doomed && c.Operation == "" }

// needsOffer reports whether the volume's next step is an operation. A finished volume is deleted with a hold.
func (c *claim) needsOffer() bool { return !c.resting() && (!c.Made || c.Unsure) }

// doubted reports whether the master may still show the effect of a step that did not happen.
func (c *claim) doubted(now time.Time) bool { return c.Unsure && (c.away || now.Before(c.trustedAt)) }

func (c *Core) addClaim(name string, record claimRecord) *claim {
	claim := &claim{claimRecord: record, name: name, touched: c.begun}
	c.claims[name] = claim
	c.claimsOf[claim.Member] = append(c.claimsOf[claim.Member], claim)
	return claim
}

func (c *Core) saveClaim(claim *claim) { c.save(claimBucket, claim.name, &claim.claimRecord) }

func (c *Core) claimChanged(claim *claim) {
	c.saveClaim(claim)
	if m := c.memberNamed(claim.Member); m != nil {
		c.refile(m)
	}
}

func (c *Core) dropClaim(dropped *claim) {
	delete(c.claims, dropped.name)
	delete(c.byOperation, dropped.Operation)
	c.disown(dropped)
	c.save(claimBucket, dropped.name, nil)
	c.revive = true
}

func (c *Core) disown(gone *claim) {
	rest := slices.DeleteFunc(slices.Clone(c.claimsOf[gone.Member]), func(other *claim) bool { return other == gone })
	if c.claimsOf[gone.Member] = rest; len(rest) == 0 {
		delete(c.claimsOf, gone.Member)
	}
	if m := c.memberNamed(gone.Member); m != nil {
		c.refile(m)
	}
}

// nextStep returns the operation that an offered disk needs, if any. Every step but
// RESERVE follows from the disk alone, so none of them can be taken twice.
func (c *Core) nextStep(claim *claim, disk *mesos.Resource) *mesos.Offer_Operation {
	now := c.Now()
	if claim.Operation != "" || claim.Dormant || !claim.retry.due(now) || c.quiet(disk) {
		return nil
	}
	needed := c.needed(claim)
	var step *mesos.Offer_Operation
	switch {
	case claim.Doomed && !framework.Labelled(disk), !needed && unfit(disk) != "":
		// Someone else made it, so it is left to them.
		c.dropClaim(claim)
		return nil
	case claim.Doomed && !disk.IsPersistent() && (disk.IsPool() || claim.Basis == ownRecord):
		// No task has had it. A volume that may hold data is finished, and then goes to the trash.
		step = framework.Retreat(disk)
	case unfit(disk) != "":
		return nil
	case disk.IsPool() && !needed:
		step = framework.Retreat(disk)
	default:
		step = c.Owner.Advance(disk, framework.Goal{})
	}
	// That the failed step is next again shows that it has been undone.
	if claim.doubted(now) && step.GetType() != claim.Step {
		return nil
	}
	if step == nil && (!claim.Made || claim.Unsure) {
		claim.Made, claim.Unsure, claim.problem = true, false, ""
		claim.VolumeID, claim.Named = disk.VolumeID(), naming.NamedAt(disk)
		c.claimChanged(claim)
	}
	return step
}

// unfit says why a named disk cannot become a member's volume, if it cannot.
func unfit(disk *mesos.Resource) string {
	switch {
	case disk.Source().GetType() == mesos.Resource_DiskInfo_Source_BLOCK:
		return "is a block device, which Mesos cannot hand to a task"
	case disk.Shared != nil:
		return "is a shared volume, which another task could be using"
	case framework.StageOf(disk) == framework.Reserved && !disk.IsPool():
		return "is half imported: run stowage volume import again"
	}
	return ""
}

func (c *Core) begin(claim *claim, step *mesos.Offer_Operation) *mesos.Offer_Operation {
	step.Id = &mesos.OperationID{Value: new(claim.name + "." + c.NewID())}
	c.await(claim, step)
	return step
}

func (c *Core) await(claim *claim, step *mesos.Offer_Operation) {
	id := step.GetId().GetValue()
	claim.Operation, claim.Step, claim.Made, claim.Unsure = id, step.GetType(), false, false
	if claim.VolumeID = ""; step.GetCreate() != nil {
		claim.VolumeID = step.Consumed()[0].VolumeID()
	}
	claim.poll = retry{}
	claim.poll.postpone(c.Now(), pollDelays)
	c.byOperation[id] = claim
	c.saveClaim(claim)
}

func (c *Core) operationUpdated(status *mesos.OperationStatus) {
	state := status.GetState()
	if claim := c.byOperation[status.GetOperationId().GetValue()]; claim != nil &&
		(state.Terminal() || state == mesos.OperationState_OPERATION_UNKNOWN) {
		c.operationEnded(claim, status)
	}
	// All of the scheduler's operations are a provider's, and an agent aborts on an acknowledgement that names none.
	if status.GetUuid() != nil && status.GetResourceProviderId() != nil {
		c.send(&schedulerpb.Call{
			Type: schedulerpb.Call_ACKNOWLEDGE_OPERATION_STATUS.Enum(),
			AcknowledgeOperationStatus: &schedulerpb.Call_AcknowledgeOperationStatus{
				AgentId: status.GetAgentId(), ResourceProviderId: status.GetResourceProviderId(),
				Uuid: status.GetUuid().GetValue(), OperationId: status.GetOperationId(),
			},
		})
	}
}

func (c *Core) operationEnded(claim *claim, status *mesos.OperationStatus) {
	delete(c.byOperation, claim.Operation)
	claim.Operation, claim.touched, c.revive = "", c.begun, true
	if status.GetState() != mesos.OperationState_OPERATION_FINISHED {
		now, outcome := c.Now(), strings.ToLower(strings.TrimPrefix(status.GetState().String(), "OPERATION_"))
		claim.Unsure, claim.away = (&mesos.Offer_Operation{Type: &claim.Step}).Speculative(), true
		if claim.Unsure && status.GetState() != mesos.OperationState_OPERATION_FAILED {
			c.leaveAlone(claim.Provider)
		}
		claim.problem = claim.Step.String() + " " + outcome + ": " + cmp.Or(status.GetMessage(), "no reason given")
		claim.retry.postpone(now, operationDelays)
		c.tellOfVolume(claim, "volume %s: %s", claim.name, claim.problem)
		c.claimChanged(claim)
		c.WantSurvey()
		return
	}
	claim.retry, claim.problem = retry{}, ""
	switch {
	case claim.Step == mesos.Offer_Operation_UNRESERVE,
		claim.Step == mesos.Offer_Operation_DESTROY_DISK && len(status.GetConvertedResources()) == 0:
		c.tellOfVolume(claim, "the volume %s is gone", claim.name)
		c.forgetCopy(claim)
		c.dropClaim(claim)
		return
	case claim.Step == mesos.Offer_Operation_CREATE:
		claim.Made = true
		c.tellOfVolume(claim, "made the volume %s on %s", claim.name, claim.Host)
	}
	c.claimChanged(claim)
}

// leaveAlone follows a speculative operation that a provider dropped. The master has undone it, but the agent
// has it applied until the provider's next update, and would abort on a second one for the same pool or volume.
func (c *Core) leaveAlone(provider string) { c.quietUntil[provider] = c.Now().Add(framework.HoldRetry) }

func (c *Core) quiet(disk *mesos.Resource) bool {
	until, found := c.quietUntil[disk.GetProviderId().GetValue()]
	return found && c.Now().Before(until)
}

// pollOperation names no provider. The master then answers by itself, and never passes
// the question to an agent, which aborts on it if the provider is just subscribing.
func (c *Core) pollOperation(claim *claim) {
	claim.poll.postpone(c.Now(), pollDelays)
	c.queries.operations = append(c.queries.operations, &schedulerpb.Call_ReconcileOperations_Operation{
		OperationId: &mesos.OperationID{Value: new(claim.Operation)}, AgentId: agentID(claim.Agent),
	})
}
