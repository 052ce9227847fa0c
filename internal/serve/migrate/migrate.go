// Package migrate moves a provider's state between the files of Mesos' built-in
// storage provider and Stowage's store.
//
// Each direction has one rename that decides who holds the state, so that a kill
// at any point leaves one holder, and a rerun finishes the job. No state is deleted.
package migrate

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/profiles"
)

// Provider is one provider on one agent. Whoever changes its state must hold the work directory's lock.
type Provider struct {
	WorkDir workdir.Dir
	Config  providerconfig.Config
	Agent   *mesos.Client
	// Profiles is Stowage's catalog, or nil if it has none yet.
	Profiles *profiles.Catalog
}

// Action is what a plan does.
type Action string

// The actions.
const (
	ActionNone     Action = "none"
	ActionTakeOver Action = "take-over"
	ActionHandBack Action = "hand-back"
	// ActionTidy moves files that an interrupted migration, or a built-in started by mistake, has left.
	ActionTidy Action = "tidy"
)

// Plan says what a migration moves. Making one changes nothing.
type Plan struct {
	Provider string `json:"provider"`
	Action   Action `json:"action"`
	// Reason says why there is nothing to move.
	Reason     string          `json:"reason,omitempty"`
	AgentID    string          `json:"agentId,omitempty"`
	ProviderID string          `json:"providerId,omitempty"`
	Disks      []PlanDisk      `json:"disks"`
	Operations []PlanOperation `json:"operations"`
	Profiles   []string        `json:"profiles"`
	// Containers are adopted by the next provider if they still run.
	Containers []string `json:"containers"`
	Warnings   []string `json:"warnings"`

	steps []func() error
}

// PlanDisk is a resource in the total, or a volume of which only the state is known.
type PlanDisk struct {
	// Type is POOL, RAW, MOUNT or BLOCK, or empty for a volume that is not in the total.
	Type     string `json:"type"`
	ID       string `json:"id,omitempty"`
	Name     string `json:"name,omitempty"`
	Profile  string `json:"profile,omitempty"`
	Size     int64  `json:"size"`
	CSIState string `json:"csiState,omitempty"`
}

// PlanOperation is an operation that is pending, or whose status is not yet acknowledged.
type PlanOperation struct {
	UUID  string `json:"uuid"`
	Type  string `json:"type"`
	State string `json:"state"`
}

func (p Provider) newPlan() *Plan {
	return &Plan{
		Provider:   p.Config.Info.GetName(),
		Action:     ActionNone,
		Disks:      []PlanDisk{},
		Operations: []PlanOperation{},
		Profiles:   []string{},
		Containers: []string{},
		Warnings:   []string{},
	}
}

func (plan *Plan) warn(format string, args ...any) {
	plan.Warnings = append(plan.Warnings, fmt.Sprintf(format, args...))
}

func (plan *Plan) then(step func() error) { plan.steps = append(plan.steps, step) }

func (plan *Plan) apply() error {
	for _, step := range plan.steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// absent is false for a path that cannot be examined, so that whoever reads it reports why.
func absent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// unusedName adds the time to a path, and a number if that is not enough.
func unusedName(path string) string {
	stamped := path + "." + time.Now().UTC().Format("20060102T150405Z")
	name := stamped
	for n := 2; ; n++ {
		if _, err := os.Lstat(name); err != nil {
			return name
		}
		name = fmt.Sprintf("%s-%d", stamped, n)
	}
}

// setAside renames a file or directory, if it exists, to where neither provider looks.
func setAside(path, why string) error {
	if absent(path) {
		return nil
	}
	return durable.Rename(path, unusedName(path+"."+why))
}
