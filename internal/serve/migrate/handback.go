package migrate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/core/mountdir"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/serve/migrate/builtinpb"
	localplugin "github.com/stowage/stowage/internal/storage/plugin"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/profiles"
)

// HandBack writes the built-in's files from Stowage's store, and retires that. The agent may be down.
func (p Provider) HandBack(ctx context.Context) (*Plan, error) {
	plan, err := p.PlanHandBack()
	if err != nil || plan.Action == ActionNone {
		return plan, err
	}
	if err := CheckBuiltinStopped(ctx, p.Agent, p.Config.Info); err != nil && !errors.Is(err, syscall.ECONNREFUSED) {
		return nil, err
	}
	return plan, plan.apply()
}

// PlanHandBack says what HandBack would do.
func (p Provider) PlanHandBack() (*Plan, error) {
	plan, storePath := p.newPlan(), p.WorkDir.ProviderStore(p.Config.Key())
	h, err := p.findHome()
	if err != nil {
		return nil, err
	}
	l, err := loadLedger(storePath)
	if err != nil {
		return nil, err
	}
	if l.empty() {
		if plan.Reason = "Stowage has no state of this provider"; h.has(h.draft()) {
			plan.Action, plan.Reason = ActionTidy, "an earlier hand-back was interrupted at its last step"
			plan.then(func() error { return publishDraft(h) })
		}
		return plan, nil
	}
	if err := p.checkBuiltinCanRun(plan); err != nil {
		return nil, err
	}
	plan.Action = ActionHandBack
	plan.then(func() error { return p.writeVolumes(l.volumes) })
	retireStore := func() error { return retire(p.WorkDir, filepath.Dir(storePath)) }
	if h.providerID = l.head.GetProviderId(); h.providerID == "" || h.agentID != l.head.GetAgentId() {
		plan.warn("Stowage has no provider ID on this agent, so volumes return as pre-existing ones, with their data")
		plan.then(retireStore)
		return plan, p.describe(plan, &ledger{volumes: l.volumes})
	}
	content, err := record.BuiltinFile(p.builtinState(plan, l))
	if err != nil {
		return nil, err
	}
	plan.then(func() error { return writeDraft(h, content) })
	plan.then(retireStore)
	plan.then(func() error { return publishDraft(h) })
	return plan, p.describe(plan, l)
}

// checkBuiltinCanRun refuses a config on which the built-in fails, or aborts its agent.
func (p Provider) checkBuiltinCanRun(plan *Plan) error {
	for _, service := range []mesos.CSIPluginContainerInfo_Service{mesos.CSIPluginContainerInfo_CONTROLLER_SERVICE, mesos.CSIPluginContainerInfo_NODE_SERVICE} {
		if !slices.ContainsFunc(p.Config.Info.GetStorage().GetPlugin().GetContainers(), func(c *mesos.CSIPluginContainerInfo) bool {
			return slices.Contains(c.GetServices(), service)
		}) {
			return fmt.Errorf("%s: the built-in provider needs a container with the %s: add one first", p.Config.Path, service)
		}
	}
	if plugin := p.Config.Info.GetStorage().GetPlugin(); plugin.GetType() != localplugin.Name && p.WorkDir.Plugin(plugin) != p.WorkDir.AgentPlugin(plugin) {
		plan.warn("the built-in provider gives the plugin only paths through the link %s: if the plugin looks for them "+
			"in the mount table, put the directory in the link's place first", filepath.Join(p.WorkDir.Work(), "csi"))
	}
	if p.Config.Secrets != (csiclient.SecretFiles{}) {
		plan.warn("the built-in provider sends the plugin no secrets")
	}
	if text, err := os.ReadFile(p.Config.Path); err == nil && !json.Valid(text) {
		plan.warn("%s is not plain JSON, which is all that the agent reads: stowage check prints it so", p.Config.Path)
	}
	return nil
}

// builtinState drops from the ledger what the built-in cannot hold, and returns the rest in its form.
func (p Provider) builtinState(plan *Plan, l *ledger) *builtinpb.ProviderState {
	known := map[string]profiles.Profile{}
	if p.Profiles != nil {
		inForce, _ := p.Profiles.For(p.Config.Info)
		maps.Copy(known, inForce)
	}
	l.operations = slices.DeleteFunc(l.operations, func(op *record.Operation) bool {
		if op.GetAbandoned() {
			plan.warn(
				"operation %s, which Mesos has forgotten, is not handed back; its volume may return as a pre-existing one",
				op.GetUuid().Text())
		}
		return op.GetAbandoned()
	})
	agentID, providerID := &mesos.AgentID{Value: &l.head.AgentId}, &mesos.ResourceProviderID{Value: &l.head.ProviderId}
	state := &builtinpb.ProviderState{
		Storage: &builtinpb.ProviderState_Storage{Profiles: map[string]*builtinpb.ProviderState_Profile{}},
	}
	l.profiles = map[string]profiles.Profile{}
	for _, op := range l.operations {
		create, latest := op.GetInfo().GetCreateDisk(), op.GetStatus()
		if latest == nil {
			latest = &mesos.OperationStatus{
				State:              mesos.OperationState_OPERATION_PENDING.Enum(),
				OperationId:        op.GetInfo().GetId(),
				AgentId:            agentID,
				ResourceProviderId: providerID,
			}
			name := cmp.Or(create.GetSource().Source().GetProfile(), create.GetTargetProfile())
			if op.Class != nil {
				known[name] = profiles.Profile{Capability: op.Class.GetCapability(), Parameters: op.Class.GetParameters()}
			}
			if profile, ok := known[name]; ok {
				l.profiles[name] = profile
			}
		}
		written := &mesos.Operation{
			FrameworkId:  op.GetFrameworkId(),
			AgentId:      agentID,
			Info:         op.GetInfo(),
			LatestStatus: latest,
			Uuid:         op.GetUuid(),
		}
		if op.Status != nil {
			written.Statuses = []*mesos.OperationStatus{latest}
		}
		state.Operations = append(state.Operations, written)
	}
	l.resources = slices.DeleteFunc(l.resources, func(r *mesos.Resource) bool {
		profile, ok := known[r.Source().GetProfile()]
		if r.IsPool() && ok {
			l.profiles[r.Source().GetProfile()] = profile
		} else if r.IsPool() {
			plan.warn("%s is left out: its profile is withdrawn, which would abort the built-in provider's agent",
				r.Describe())
			return true
		}
		r.ProviderId = providerID
		return false
	})
	state.Resources = l.resources
	for name, profile := range l.profiles {
		state.Storage.Profiles[name] = &builtinpb.ProviderState_Profile{
			Capability: profile.Capability,
			Parameters: profile.Parameters,
		}
	}
	return state
}

func (p Provider) writeVolumes(volumes []*record.Volume) error {
	for _, v := range volumes {
		name, nameErr := mesos.VolumeDirName(v.GetId())
		content, err := record.BuiltinFile(v.Builtin())
		if err := errors.Join(nameErr, err); err != nil {
			return err
		}
		if err := durable.MkdirAll(filepath.Dir(p.volumeFile(name)), 0o755); err != nil {
			return err
		}
		if err := durable.WriteFile(p.volumeFile(name), content, 0o600); err != nil {
			return err
		}
		if err := mountdir.Of(p.WorkDir, p.Config.Info.GetStorage().GetPlugin()).Ungate(v.GetId()); err != nil {
			return err
		}
	}
	return nil
}

func writeDraft(h home, content []byte) error {
	if err := durable.MkdirAll(h.dir(), 0o755); err != nil {
		return err
	}
	if err := durable.WriteFile(h.draft(), content, 0o600); err != nil {
		return err
	}
	return errors.Join(renameio.Symlink(h.dir(), filepath.Join(h.parent, latestLink)), durable.SyncDir(h.parent))
}

// publishDraft needs no operations directory: the built-in makes the status streams from its state.
func publishDraft(h home) error {
	if err := errors.Join(setAside(h.state(), "ignored"), setAside(h.operations(), "ignored")); err != nil {
		return err
	}
	return durable.Rename(h.draft(), h.state())
}

func retire(dir workdir.Dir, path string) error {
	retired := filepath.Join(dir.State(), "retired")
	if err := durable.MkdirAll(retired, 0o700); err != nil {
		return err
	}
	if err := durable.Rename(path, unusedName(filepath.Join(retired, filepath.Base(path)))); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}

// RetireProfiles retires the profile store, which must be closed, once no provider has a store.
// It returns the keys of those that still have one.
func RetireProfiles(dir workdir.Dir) (remaining []string, err error) {
	keys, err := subdirectories(filepath.Dir(filepath.Dir(dir.ProviderStore("any"))))
	remaining = slices.DeleteFunc(keys, func(key string) bool { return absent(dir.ProviderStore(key)) })
	if err != nil || len(remaining) > 0 || absent(dir.ProfileStore()) {
		return remaining, err
	}
	return nil, retire(dir, dir.ProfileStore())
}
