package device

import (
	"context"
	"errors"
	"fmt"

	"github.com/stowage/stowage/internal/storage/claim"
)

// job is work on one device. A device has one at a time, and only its job writes its claim.
type job struct {
	device string
	done   chan struct{}
	err    error
	// again means that a pass asked for the device while this job ran, so another pass must follow.
	again bool
}

// begin runs work on a device unless some is running, which it then returns instead.
func (m *Manager) begin(device string, work func() error) (j *job, started bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if running := m.jobs[device]; running != nil {
		running.again = true
		return running, false
	}
	j = &job{device: device, done: make(chan struct{})}
	m.jobs[device] = j
	go func() {
		j.err = work()
		m.mu.Lock()
		delete(m.jobs, device)
		again := j.again
		m.mu.Unlock()
		close(j.done)
		if again {
			m.poke(noDevice)
		}
	}()
	return j, true
}

func (j *job) wait(ctx context.Context) error {
	select {
	case <-j.done:
		return j.err
	case <-ctx.Done():
		return fmt.Errorf("the work on %s goes on: %w", j.device, ctx.Err())
	}
}

// perform runs work on a device after any that is running, and waits for it.
func (m *Manager) perform(ctx context.Context, device string, work func() error) error {
	for {
		j, started := m.begin(device, work)
		if err := j.wait(ctx); started || ctx.Err() != nil {
			return err
		}
	}
}

// tend begins to bring a claim and its device to where they should be.
func (m *Manager) tend(c claim.Claim, r relations) *job {
	j, _ := m.begin(c.DeviceID, func() error {
		// The pass may have read the claim before the last job ended.
		c, err := ClaimsDir(m.config.Dir, c.Provider()).Get(c.Token)
		if errors.Is(err, claim.ErrGone) {
			return nil
		} else if err != nil {
			return err
		}
		return m.settle(c, r)
	})
	return j
}

func (m *Manager) worker(c claim.Claim) *worker {
	return &worker{ctx: m.lifetime, claim: c, mountDir: m.config.MountDir}
}

// settle records the outcome of a device's job, and tells the providers of any change. It runs within that job.
func (m *Manager) settle(c claim.Claim, r relations) error {
	w := m.worker(c)
	err := w.run(r)
	log := m.config.Log.WithField("device", c.DeviceID).WithField("group", c.Group)
	if err := m.beacons.set(c.Token, !w.removed && w.claim.Name != ""); err != nil {
		log.WithError(err).Debug("Other daemons on this machine cannot see that the device is served")
	}
	if w.undescribed != nil {
		log.WithError(w.undescribed).Warn("The label lacks the device's group and provider, which adopting it would need")
	}
	m.mu.Lock()
	before := m.troubles[c.DeviceID]
	if delete(m.troubles, c.DeviceID); err != nil && !w.removed {
		m.troubles[c.DeviceID] = err
	}
	m.mu.Unlock()
	switch {
	case err != nil && (before == nil || before.Error() != err.Error()):
		log.WithError(err).Warn("The device cannot serve")
		m.poke(noDevice) // Run then sees the problem, and keeps trying.
	case err == nil && w.changed:
		log.WithField("name", w.claim.Name).Infof("The device's claim is now %s", w.outcome())
	}
	if w.changed {
		m.poke(c.Name)
		m.config.Host.Reconcile()
	}
	return err
}
