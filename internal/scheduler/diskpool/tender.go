package diskpool

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/devices"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

const (
	// The hosts are read once a second, or so rarely that reading them takes a twentieth of the time.
	surveyInterval = time.Second
	surveyShare    = 20
	// soon lets the statuses of one ACCEPT share a survey.
	soon       = 50 * time.Millisecond
	labelsLast = 30 * time.Second
	callLimit  = 30 * time.Second
	refusal    = time.Minute
	// The framework must outlive its operations, but not a lost store for ever.
	failoverTimeout = 7 * 24 * time.Hour
)

var errRemoved = errors.New("the pool has been removed")

// tender is the goroutine that makes one pool's calls to Mesos.
type tender struct {
	pool    *pool
	session *framework.Session
	hungry  bool
	// pause is the time until the next survey.
	pause time.Duration

	labels         map[string][]string
	labelsAt       time.Time
	labelsRevision int
}

func (t *tender) locked(change func(p *pool) error) error {
	t.pool.mu.Lock()
	defer t.pool.mu.Unlock()
	return change(t.pool)
}

func (t *tender) record() (record poolRecord, revision int) {
	t.pool.mu.Lock()
	defer t.pool.mu.Unlock()
	return t.pool.poolRecord, t.pool.revision
}

func (t *tender) run(ctx context.Context) {
	defer t.locked(func(p *pool) error { //nolint:errcheck // It cannot fail.
		p.tended, p.reviewed = false, 0
		return nil
	})
	for delays := (backoff.Delays{First: 100 * time.Millisecond, Limit: 5 * time.Second}); ; {
		err := t.serve(ctx)
		if t.session != nil {
			t.session.Close()
			t.session = nil
		}
		if ctx.Err() != nil || errors.Is(err, errRemoved) {
			return
		}
		_ = t.locked(func(p *pool) error {
			if p.trouble != err.Error() {
				p.log.WithField("pool", p.Spec.Name).WithError(err).Warn("the disk pool is held up; trying again")
			}
			p.trouble = err.Error()
			return nil
		})
		if delays.Wait(ctx) != nil {
			return
		}
	}
}

// serve is one session. It looks first, so that a pool which the master refuses can still be removed.
func (t *tender) serve(ctx context.Context) error {
	if _, err := t.look(ctx); err != nil {
		return err
	}
	if err := t.subscribe(ctx); err != nil {
		return err
	}
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		var err error
		select {
		case <-alarm.C:
			err = t.regulate(ctx)
			alarm.Reset(t.pause)
		case <-t.pool.changed:
			alarm.Reset(0)
		case event, open := <-t.session.Events():
			if !open {
				return t.session.Err()
			}
			if status := event.GetUpdateOperationStatus().GetStatus(); status != nil {
				err = t.noteStatus(ctx, status.GetAgentId(), status)
				alarm.Reset(soon)
			} else if offers := event.GetOffers().GetOffers(); len(offers) > 0 {
				err = t.answer(ctx, offers)
			}
		case <-ctx.Done():
			return ctx.Err()
		}
		if err != nil {
			return err
		}
	}
}

func (t *tender) subscribe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	var info *mesos.FrameworkInfo
	_ = t.locked(func(p *pool) error {
		info = p.cluster.Owner.Info("stowage disk pool "+p.Spec.Name, "nobody", p.role())
		if info.FailoverTimeout = new(failoverTimeout.Seconds()); p.FrameworkID != "" {
			info.Id = &mesos.FrameworkID{Value: new(p.FrameworkID)}
		}
		return nil
	})
	session, err := framework.Subscribe(ctx, t.pool.cluster.Master, info, info.GetRoles()...)
	if _, evicted := errors.AsType[*framework.EvictedError](err); err != nil && (!evicted || info.Id == nil) {
		return err
	}
	t.session, t.hungry = session, false
	// A framework that was torn down, or has another principal, has no task to lose. The next try begins a new one.
	return errors.Join(err, t.locked(func(p *pool) error {
		if p.FrameworkID, p.trouble = "", ""; session != nil {
			p.FrameworkID = session.ID().GetValue()
		}
		return p.store.Commit(p.write())
	}))
}

// regulate asks for offers only while there is a step to take.
func (t *tender) regulate(ctx context.Context) error {
	work, err := t.look(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	wasHungry := t.hungry
	switch t.hungry = len(work) > 0; {
	case t.hungry:
		return t.session.Revive(ctx)
	case wasHungry:
		return t.session.Suppress(ctx)
	}
	return nil
}

// answer judges offers by a survey that is later than they are.
func (t *tender) answer(ctx context.Context, offers []*mesos.Offer) (err error) {
	var work map[string]*stock
	if t.hungry {
		if work, err = t.look(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	var useless []*mesos.OfferID
	for _, offer := range offers {
		agent, offered := offer.GetAgentId().GetValue(), &mesos.ResourceSet{}
		var steps []*mesos.Offer_Operation
		if s := work[agent]; s != nil {
			for _, r := range offer.GetResources() {
				offered.Add(r.Upgraded().Unallocated())
			}
			steps = s.steps(offered, t.pool.cluster.Owner, offer.GetAllocationInfo().GetRole())
		}
		if len(steps) == 0 {
			useless = append(useless, offer.GetId())
			continue
		}
		delete(work, agent)
		if err := t.locked(func(p *pool) error { return p.begin(agent, steps) }); err != nil {
			return err
		}
		if err := t.session.Accept(ctx, []*mesos.OfferID{offer.GetId()}, refusal, steps...); err != nil {
			return err
		}
	}
	return t.session.Decline(ctx, useless, refusal)
}

func (t *tender) noteStatus(ctx context.Context, agent *mesos.AgentID, status *mesos.OperationStatus) error {
	if status.GetState().Terminal() {
		if err := t.locked(func(p *pool) error { return p.ended(agent.GetValue(), status, time.Now()) }); err != nil {
			return err
		}
	}
	// An agent aborts on an acknowledgement that names no provider.
	if t.session == nil || status.GetResourceProviderId() == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	return t.session.AcknowledgeOperation(ctx, status)
}

// look surveys the cluster, and returns the hosts that have work. It ends a removal that is complete.
func (t *tender) look(ctx context.Context) (work map[string]*stock, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	v, err := t.survey(ctx)
	if err != nil {
		return nil, err
	}
	var done, idle bool
	err = t.locked(func(p *pool) (err error) {
		if work, done, err = p.review(v); !done {
			return err
		}
		idle = len(p.Pending) == 0
		return p.erase()
	})
	if err != nil || !done {
		return work, err
	}
	// The master may abort if a framework is torn down with an operation pending. Its timeout removes what stays.
	if idle && t.session != nil {
		_ = t.session.Teardown(ctx)
	} else if record, _ := t.record(); idle && record.FrameworkID != "" {
		_ = t.pool.cluster.Teardown(ctx, &mesos.FrameworkID{Value: &record.FrameworkID})
	}
	return nil, errRemoved
}

func (t *tender) survey(ctx context.Context) (v survey, err error) {
	c := t.pool.cluster
	record, revision := t.record()
	v = survey{at: time.Now(), revision: revision, listed: map[string]bool{}}
	// Operations come first: the disks that are read after them hold the result of each that has ended.
	if len(record.Pending) > 0 {
		operations, err := c.Operations(ctx)
		if err != nil {
			return v, err
		}
		for _, op := range operations {
			id := op.GetInfo().GetId().GetValue()
			if _, v.listed[id] = record.Pending[id]; v.listed[id] && op.GetLatestStatus().GetState().Terminal() {
				if err := t.noteStatus(ctx, op.GetAgentId(), op.GetLatestStatus()); err != nil {
					return v, err
				}
			}
		}
	}
	asked := time.Now()
	if v.hosts, err = c.Hosts(ctx); err != nil {
		return v, err
	}
	t.pause = min(max(surveyInterval, surveyShare*time.Since(asked)), labelsLast)
	if label := record.Spec.Placement.Label; label != "" && (t.labelsRevision != revision || time.Since(t.labelsAt) > labelsLast) {
		t.labels, t.labelsAt, t.labelsRevision = readLabels(ctx, c, v.hosts, label), time.Now(), revision
	}
	v.labels = t.labels
	return v, nil
}

// readLabels leaves out a host of which it cannot be told whether it has the label.
func readLabels(ctx context.Context, c *cluster.Cluster, hosts []*cluster.Host, label string) map[string][]string {
	labels := map[string][]string{}
	read := func(host *cluster.Host) ([]string, error) { return devices.Labels(ctx, c, host) }
	for _, answer := range cluster.Each(hosts, read) {
		if answer.Err == nil || slices.Contains(answer.Value, label) {
			labels[answer.Host.ID.GetValue()] = answer.Value
		}
	}
	return labels
}
