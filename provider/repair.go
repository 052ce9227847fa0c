package provider

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/volume"
)

// Repair checks an idle volume's filesystem and mounts it afresh. A launch that needs the volume waits meanwhile.
func (p *Provider) Repair(id string, discardLog bool) (done volume.Repaired, err error) {
	err = p.inLanes([]string{id}, func() (err error) {
		if p.contents.busy(id) {
			return errors.New("a job is at work on it")
		}
		contents := p.lineUp(id)
		defer contents.leave()
		if err = p.refuseLaunching(id); err == nil {
			done, err = p.volumes.Repair(id, discardLog)
		}
		return err
	})
	return done, err
}

// refuseLaunching finds the task that has been given a volume, and has no process yet that could show it.
func (p *Provider) refuseLaunching(id string) error {
	launches, err := turn.Call(p.run, p.config.Agent.Launches)
	if err != nil {
		return fmt.Errorf("cannot ask the agent whether a task is about to use it: %w", err)
	}
	isVolume := func(r *mesos.Resource) bool { return r.VolumeID() == id && r.GetProviderId().GetValue() == p.ID() }
	if slices.ContainsFunc(launches, func(l Launch) bool { return slices.ContainsFunc(l.Needed, isVolume) }) {
		return errors.New("a task that uses it is starting")
	}
	return nil
}
