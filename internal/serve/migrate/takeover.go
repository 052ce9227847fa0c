package migrate

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/serve/migrate/builtinpb"
	"github.com/stowage/stowage/mesos"
)

const hasOwnState = "Stowage holds this provider's state"

// TakeOver imports the built-in's files, if there are any and Stowage has no state of its own.
func (p Provider) TakeOver(ctx context.Context) (*Plan, error) {
	plan, err := p.PlanTakeOver()
	if err != nil || plan.Action == ActionNone {
		return plan, err
	}
	if err := p.CheckAgent(ctx); err != nil {
		return nil, err
	}
	// The built-in may have written more before it stopped.
	if plan, err = p.PlanTakeOver(); err != nil {
		return nil, err
	}
	return plan, plan.apply()
}

// PlanTakeOver says what TakeOver would do.
func (p Provider) PlanTakeOver() (*Plan, error) {
	plan, storePath := p.newPlan(), p.WorkDir.ProviderStore(p.Config.Key())
	h, err := p.findHome()
	if err != nil {
		return nil, err
	}
	if !absent(storePath) && !h.has(h.state()) && !h.has(h.operations()) && !h.has(h.draft()) {
		plan.Reason = hasOwnState
		return plan, nil
	}
	own, err := loadLedger(storePath)
	switch {
	case errors.Is(err, checkpoint.ErrLocked):
		plan.Reason = hasOwnState
		return plan, nil
	case err != nil:
		return nil, err
	case !own.empty():
		return plan, p.planTidy(plan, h)
	}
	return plan, p.planImport(plan, h)
}

func readState(h home, path string) (content []byte, state *builtinpb.ProviderState, err error) {
	if h.providerID != "" {
		if content, err = readFile(path); err != nil {
			return nil, nil, err
		}
	}
	if state, err = decodeState(content); err != nil {
		return nil, nil, damaged(path, err)
	}
	return content, state, nil
}

func (p Provider) planImport(plan *Plan, h home) error {
	source := h.state()
	if h.has(h.draft()) {
		source = h.draft()
		plan.then(func() error { return publishDraft(h) })
	}
	content, state, err := readState(h, source)
	if err != nil {
		return err
	}
	volumes, err := p.readVolumes()
	if err != nil {
		return err
	}
	if h.providerID == "" && len(volumes) == 0 {
		plan.Reason = "the built-in provider has left no files"
		return nil
	}
	if len(content) == 0 {
		plan.warn(
			"there is no resource_provider.state for this agent, so volumes return as pre-existing ones, with their data")
	}
	if err := p.checkVendor(state); err != nil {
		return err
	}
	if err := dropAcknowledged(h, state); err != nil {
		return err
	}
	head := &record.Head{
		AgentId:             h.agentID,
		ProviderId:          h.providerID,
		Vendor:              p.Config.Vendor(),
		DefaultReservations: p.Config.Info.GetDefaultReservations(),
	}
	l, err := convert(plan, head, state, volumes)
	if err != nil {
		return damaged(source, err)
	}
	plan.Action = ActionTakeOver

	storePath := p.WorkDir.ProviderStore(p.Config.Key())
	plan.then(func() error { return p.remember(plan, l) })
	if len(content) > 0 {
		plan.then(func() error { return durable.WriteFile(h.imported(content), content, 0o600) })
	}
	plan.then(func() error {
		if err := errors.Join(durable.MkdirAll(filepath.Dir(storePath), 0o700),
			durable.Remove(storePath+".new")); err != nil {
			return err
		}
		return l.save(storePath + ".new")
	})
	plan.then(func() error { return durable.Rename(storePath+".new", storePath) })
	planSettingAside(plan, h, content)
	return p.describe(plan, l)
}

func dropAcknowledged(h home, state *builtinpb.ProviderState) (failure error) {
	state.Operations = slices.DeleteFunc(state.Operations, func(op *mesos.Operation) bool {
		if !op.GetLatestStatus().GetState().Terminal() {
			return false
		}
		acknowledged, err := h.acknowledged(op)
		failure = errlist.Of(failure, err)
		return acknowledged
	})
	return failure
}

// checkVendor catches a config that names another plugin than the one that has the volumes.
func (p Provider) checkVendor(state *builtinpb.ProviderState) error {
	var other string
	for _, r := range state.GetResources() {
		switch vendor := r.Source().GetVendor(); {
		case vendor == p.Config.Vendor():
			return nil
		case vendor != "" && !r.IsPool():
			other = vendor
		}
	}
	if other != "" {
		return fmt.Errorf(
			"%s names the plugin %s, and the built-in provider's disks are those of %s: use the config with which it ran",
			p.Config.Path, p.Config.Vendor(), other)
	}
	return nil
}

func (p Provider) remember(plan *Plan, l *ledger) error {
	conflicts, err := p.Profiles.Remember(l.profiles)
	for _, name := range conflicts {
		plan.warn("profile %q meant something else to the built-in provider; existing volumes keep their own settings",
			name)
	}
	return err
}

// planSettingAside keeps a built-in that is started by mistake from replaying what Stowage has since changed.
func planSettingAside(plan *Plan, h home, content []byte) {
	if h.providerID == "" {
		return
	}
	plan.then(func() error {
		if absent(h.state()) || absent(h.imported(content)) {
			return setAside(h.state(), "ignored")
		}
		return durable.Rename(h.state(), h.imported(content))
	})
	plan.then(func() error { return setAside(h.operations(), "taken-over") })
}

// planTidy is for files of the built-in's beside a store of Stowage's. It refuses to choose between two states that matter.
func (p Provider) planTidy(plan *Plan, h home) error {
	content, state, err := readState(h, h.state())
	if err != nil {
		return err
	}
	converted := func(r *mesos.Resource) bool { return r.Source().GetType() != mesos.Resource_DiskInfo_Source_RAW }
	pending := func(op *mesos.Operation) bool { return !op.GetLatestStatus().GetState().Terminal() }
	if absent(h.imported(content)) &&
		(slices.ContainsFunc(state.GetResources(), converted) || slices.ContainsFunc(state.GetOperations(), pending)) {
		return fmt.Errorf(
			"the built-in provider has made or changed disks since Stowage last ran, and only one state can be kept: "+
				"to take over the built-in's, move %s away; to keep Stowage's, move %s away. Volumes that the kept state lacks return as pre-existing ones",
			filepath.Dir(p.WorkDir.ProviderStore(p.Config.Key())),
			h.state(),
		)
	}
	plan.Action, plan.Reason = ActionTidy, hasOwnState+", and the built-in's files are stale"
	plan.then(func() error { return setAside(h.draft(), "ignored") })
	planSettingAside(plan, h, content)
	return nil
}
