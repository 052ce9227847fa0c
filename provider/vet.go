package provider

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

// vet is the one check that every outgoing call passes. Mesos accepts each of the things refused here, and then aborts
// its agent or its master. It looks at one call alone: the ledger keeps calls consistent with each other, and the
// simulation checks that.
func vet(call *resourceprovider.Call, agentID string, announced bool) error {
	providerID := call.GetResourceProviderId().GetValue()
	var err error
	switch update := call.GetUpdateOperationStatus(); {
	case providerID == "":
		err = errors.New("it has no provider ID")
	case call.GetType() == resourceprovider.Call_UPDATE_STATE:
		err = vetState(call.GetUpdateState(), agentID, providerID)
	case !announced:
		err = errors.New("it comes before the first UPDATE_STATE")
	case update != nil && !update.GetOperationUuid().Valid():
		err = errors.New("the operation's UUID is invalid")
	case update != nil:
		err = vetStatus(update.GetStatus(), providerID)
		if update.LatestStatus != nil && update.LatestStatus != update.Status {
			err = errors.Join(err, vetStatus(update.GetLatestStatus(), providerID))
		}
	}
	if err != nil {
		return fmt.Errorf("refusing to send a %s that would abort Mesos: %w", call.GetType(), err)
	}
	return nil
}

func vetState(state *resourceprovider.Call_UpdateState, agentID, providerID string) error {
	if !state.GetResourceVersionUuid().Valid() {
		return errors.New("the resource version is invalid")
	}
	volumes := make(map[string]bool, len(state.GetResources()))
	for _, r := range state.GetResources() {
		if err := errors.Join(vetResource(r, providerID), vetPersistence(r)); err != nil {
			return err
		}
		if r.AllocationInfo != nil || volumes[r.VolumeID()] {
			return fmt.Errorf("%s is allocated, or listed twice", r.Describe())
		}
		volumes[r.VolumeID()] = !r.IsPool()
	}
	var claimed []*mesos.Resource
	for _, op := range state.GetOperations() {
		if err := vetListed(op, agentID, providerID); err != nil {
			return fmt.Errorf("operation %s: %w", op.GetUuid().Text(), err)
		}
		if !op.GetLatestStatus().GetState().Terminal() {
			claimed = append(claimed, op.GetInfo().Consumed()...)
		}
	}
	if len(claimed) == 0 {
		return nil
	}
	var total mesos.ResourceSet
	total.Add(state.GetResources()...)
	if err := total.Subtract(claimed...); err != nil {
		return fmt.Errorf("an operation is pending, but %w", err)
	}
	return nil
}

func vetListed(op *mesos.Operation, agentID, providerID string) error {
	latest := op.GetLatestStatus()
	switch {
	case !op.GetUuid().Valid():
		return errors.New("its UUID is invalid")
	case agentID == "" || op.GetAgentId().GetValue() != agentID:
		return errors.New("it has the wrong agent ID")
	case latest.GetState().Terminal() && len(op.GetStatuses()) == 0:
		return errors.New("it has ended, but lists no status")
	case !latest.GetState().Terminal() && op.GetInfo().Speculative():
		return errors.New("it is speculative and still pending")
	}
	if err := vetOperation(op.GetInfo(), op.GetFrameworkId(), providerID); err != nil {
		return err
	}
	return errors.Join(vetResult(op.GetInfo(), latest.GetConvertedResources()), vetStatus(latest, providerID))
}

// vetResult checks what a disk operation turned its source into: nothing, or as much under the same allocation.
func vetResult(info *mesos.Offer_Operation, converted []*mesos.Resource) error {
	if info.Speculative() || len(converted) == 0 {
		return nil
	}
	switch source := info.Consumed()[0]; {
	case len(converted) > 1 || converted[0].Quantity() != source.Quantity():
		return errors.New("its result has another size than its source")
	case converted[0].GetAllocationInfo().GetRole() != source.GetAllocationInfo().GetRole():
		return errors.New("its result has lost its allocation")
	}
	return nil
}

func vetOperation(info *mesos.Offer_Operation, framework *mesos.FrameworkID, providerID string) error {
	consumed := info.Consumed()
	if len(consumed) == 0 || info.Speculative() && len(info.Converted()) == 0 {
		return fmt.Errorf("a %s without resources is nothing that a provider can apply", info.GetType())
	}
	if err := proto.CheckInitialized(info); err != nil {
		return err
	}
	if !info.Speculative() && (framework.GetValue() == "" || consumed[0].GetAllocationInfo().GetRole() == "") {
		return fmt.Errorf("a %s needs a framework, and an allocated source", info.GetType())
	}
	for _, r := range slices.Concat(consumed, info.Converted()) {
		if err := vetResource(r, providerID); err != nil {
			return err
		}
	}
	return nil
}

func vetStatus(status *mesos.OperationStatus, providerID string) error {
	if status.GetResourceProviderId().GetValue() != providerID || status.Uuid != nil && !status.GetUuid().Valid() {
		return errors.New("a status has the wrong provider ID, or an invalid UUID")
	}
	for _, r := range status.GetConvertedResources() {
		if err := vetResource(r, providerID); err != nil {
			return err
		}
	}
	return nil
}

func vetResource(r *mesos.Resource, providerID string) error {
	size := r.GetScalar().GetValue()
	switch {
	case r.Role != nil || r.Reservation != nil:
		return fmt.Errorf("%s is in the old reservation format", r.Describe())
	case r.GetProviderId().GetValue() != providerID:
		return fmt.Errorf("%s belongs to another provider", r.Describe())
	case r.GetName() != "disk" || !r.IsPool() && r.VolumeID() == "":
		return fmt.Errorf("%s is neither a pool nor a volume", r.Describe())
	case math.IsNaN(size) || math.IsInf(size, 0) || r.Quantity() <= 0:
		return fmt.Errorf("%s has no size", r.Describe())
	}
	return nil
}

// vetPersistence refuses a persistent volume on which the agent would abort when a task uses it.
func vetPersistence(r *mesos.Resource) error {
	switch id := r.GetDisk().GetPersistence().GetId(); {
	case !r.IsPersistent():
		return nil
	case r.Source().GetType() != mesos.Resource_DiskInfo_Source_MOUNT || r.Source().GetMount().GetRoot() == "":
		return fmt.Errorf("only a MOUNT disk can hold a persistent volume, and this is %s", r.Describe())
	case r.LastReservation() == nil:
		return fmt.Errorf("%s is not reserved", r.Describe())
	case id == "" || id == "." || id == ".." || strings.ContainsFunc(id, func(c rune) bool { return c < ' ' || c == 0x7f || c == '/' || c == '\\' }):
		return fmt.Errorf("%q is not a valid persistence ID", id)
	}
	return nil
}
