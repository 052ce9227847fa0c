package diskpool

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

const (
	// lostAfter is how long the master must show an operation's provider, and not the operation, before it counts as lost.
	lostAfter = 10 * time.Second
	// retryAfter follows a failure. It outlasts the time in which a second speculative operation could abort the agent.
	retryAfter = 2 * framework.HoldRetry
)

// pool is one pool's state. Its methods need the keeper's lock, and make no call to Mesos.
type pool struct {
	*Keeper
	poolRecord
	changed chan struct{}
	tended  bool
	// revision counts changes of the record by commands, and reviewed is its value at the last review.
	revision, reviewed int
	notBefore          time.Time
	// setbacks is by agent ID, and unlisted, the time since which the master has not listed an operation, by its ID.
	setbacks map[string]setback
	unlisted map[string]time.Time
	// trouble is the tender's last error, and problem and hosts are from the last review.
	trouble, problem string
	hosts            []schedulerapi.PoolHost
}

type setback struct {
	reason  string
	failed  bool
	retryAt time.Time
}

func (k *Keeper) newPool(record poolRecord) *pool {
	return &pool{
		Keeper: k, poolRecord: record, changed: make(chan struct{}, 1), revision: 1,
		setbacks: map[string]setback{}, unlisted: map[string]time.Time{},
	}
}

func (p *pool) change(record poolRecord) {
	p.poolRecord = record
	p.revision++
	signal(p.changed)
}

func (p *pool) describe() schedulerapi.DiskPool {
	return schedulerapi.DiskPool{
		Spec: p.Spec, Created: p.Created, Removing: p.Removing, Current: p.reviewed == p.revision,
		Problem: cmp.Or(p.trouble, p.problem), Hosts: append([]schedulerapi.PoolHost{}, p.hosts...),
	}
}

// role is the one in which the pool's framework subscribes.
func (p *pool) role() string { return cmp.Or(p.Spec.Role, p.cluster.Owner.Role+"/pools") }

// begin stores operations before they are sent.
func (p *pool) begin(agent string, steps []*mesos.Offer_Operation) error {
	if p.Pending == nil {
		p.Pending = map[string]pendingRecord{}
	}
	for _, step := range steps {
		p.Pending[framework.WithID(step).GetId().GetValue()] = pendingRecord{
			Type: step.GetType().String(), Agent: agent, Provider: step.Consumed()[0].GetProviderId().GetValue(),
		}
	}
	return p.store.Commit(p.write())
}

// ended stores a terminal status, which may be a repeat, or come after its operation was given up as lost.
func (p *pool) ended(agent string, status *mesos.OperationStatus, now time.Time) error {
	id := status.GetOperationId().GetValue()
	var writes []checkpoint.Write
	finished := status.GetState() == mesos.OperationState_OPERATION_FINISHED
	for _, r := range status.GetConvertedResources() {
		// Of the pool's operations, only CREATE_DISK results in a MOUNT disk.
		if finished && r.Source().GetType() == mesos.Resource_DiskInfo_Source_MOUNT {
			disk := diskRecord{Pool: p.Spec.Name, Agent: agent, Provider: r.GetProviderId().GetValue(), VolumeID: r.VolumeID()}
			p.disks[disk.key()], writes = disk, append(writes, disk.write())
		}
	}
	if op, known := p.Pending[id]; known && !finished {
		outcome := strings.ToLower(strings.TrimPrefix(status.GetState().String(), "OPERATION_"))
		p.setBack(op, outcome+": "+cmp.Or(status.GetMessage(), "no reason given"),
			status.GetState() != mesos.OperationState_OPERATION_DROPPED, now)
	} else if known && now.After(p.setbacks[op.Agent].retryAt) {
		delete(p.setbacks, op.Agent)
	}
	delete(p.Pending, id)
	delete(p.unlisted, id)
	return p.store.Commit(append(writes, p.write())...)
}

func (p *pool) setBack(op pendingRecord, outcome string, failed bool, now time.Time) {
	p.setbacks[op.Agent] = setback{reason: op.Type + " " + outcome, failed: failed, retryAt: now.Add(retryAfter)}
	p.log.WithField("pool", p.Spec.Name).WithField("agent", op.Agent).Warn(op.Type, " ", outcome)
}

// survey is the cluster as one pool needs to see it.
type survey struct {
	at time.Time
	// revision is the pool's when the survey began.
	revision int
	hosts    []*cluster.Host
	// listed has the IDs of the pool's operations that the master knows.
	listed map[string]bool
	// labels is by agent ID. A host that is missing has not said which it has.
	labels map[string][]string
}

// inSight returns the IDs of the providers whose disks the master shows. One without resources is starting or stopping.
func (v survey) inSight() map[string]bool {
	providers := map[string]bool{}
	for _, d := range cluster.Disks(v.hosts) {
		providers[d.GetProviderId().GetValue()] = d.Host.Connected
	}
	return providers
}

// forget drops the records of disks that are gone, and of operations that never arrived.
func (p *pool) forget(v survey, inSight map[string]bool) error {
	mounts, elsewhere := map[cluster.VolumeKey]bool{}, map[string]bool{}
	for _, d := range cluster.Disks(v.hosts) {
		mounts[cluster.KeyOf(d.Resource)] = d.Source().GetType() == mesos.Resource_DiskInfo_Source_MOUNT
		_, recorded := p.disks[cluster.KeyOf(d.Resource)]
		elsewhere[d.VolumeID()] = elsewhere[d.VolumeID()] || !recorded
	}
	var writes []checkpoint.Write
	for key, disk := range p.disks {
		// Under a new provider ID it is not known what has been done with a disk meanwhile, so it is no longer the pool's.
		if disk.Pool == p.Spec.Name && !mounts[key] && (inSight[disk.Provider] || elsewhere[disk.VolumeID]) {
			delete(p.disks, key)
			writes = append(writes, disk.deletion())
		}
	}
	for id, op := range p.Pending {
		switch since, noted := p.unlisted[id]; {
		case v.listed[id] || !inSight[op.Provider]:
			delete(p.unlisted, id)
		case !noted:
			p.unlisted[id] = v.at
		case v.at.Sub(since) >= lostAfter:
			p.setBack(op, "got no answer", false, v.at)
			delete(p.Pending, id)
			delete(p.unlisted, id)
			writes = append(writes, p.write())
		}
	}
	if len(writes) == 0 {
		return nil
	}
	return p.store.Commit(writes...)
}

// review compares the hosts with the spec. It returns, by agent ID, those on which a step can be taken now.
// done is true once a pool that is being removed has nothing left to do.
func (p *pool) review(v survey) (work map[string]*stock, done bool, _ error) {
	inSight := v.inSight()
	if err := p.forget(v, inSight); err != nil || v.revision != p.revision {
		return nil, false, err
	}
	hidden, busy := map[string]bool{}, map[string]string{}
	for _, disk := range p.disks {
		if disk.Pool == p.Spec.Name && !inSight[disk.Provider] {
			hidden[disk.Agent] = true
		}
	}
	for _, op := range p.Pending {
		if inSight[op.Provider] {
			busy[op.Agent] = op.Type
		} else {
			hidden[op.Agent] = true
		}
	}
	work, done = map[string]*stock{}, p.Removing && (p.Forced || len(hidden) == 0)
	p.hosts, p.problem, p.reviewed = nil, "", p.revision
	for _, host := range v.hosts {
		agent, s := host.ID.GetValue(), takeStock(p.Spec, host, p.disks)
		labels, labelled := v.labels[agent]
		undecided := !p.Removing && p.Spec.Placement.Label != "" && !labelled
		// A host without such storage is meant only if the spec names it.
		meant := s.hasProfile || hidden[agent] || len(p.Spec.Placement.Hosts) > 0
		if !p.Removing && meant && p.Spec.Placement.Matches(host.Name, labels) {
			s.wanted = p.Spec.Spare
		}
		row := schedulerapi.PoolHost{Host: host.Name, Wanted: s.wanted, Taken: s.taken}
		row.Spare = len(s.spares) + min(s.strays, max(0, s.wanted-len(s.spares)))
		last, unfit := p.setbacks[agent], !host.Connected || host.Drained
		switch {
		case busy[agent] != "":
			row.Reason, row.Failing = cmp.Or(last.reason, "a "+busy[agent]+" is under way"), last.failed
		case hidden[agent] && (unfit || len(host.Providers) == 0):
			row.Reason = "its disks are out of reach"
		case undecided && meant:
			row.Reason = "its labels cannot be read"
		case s.lacking() <= 0 && !s.untidy():
			if v.at.After(last.retryAt) {
				delete(p.setbacks, agent)
			}
		case unfit:
			row.Reason = "it is drained, or not connected to the master"
		case len(s.steps(s.all(), p.cluster.Owner, p.role())) == 0:
			row.Reason = s.shortage()
		default:
			row.Reason, row.Failing = cmp.Or(last.reason, "waiting for an offer"), last.failed
			if v.at.After(last.retryAt) && v.at.After(p.notBefore) {
				work[agent] = s
			}
		}
		done = done && (busy[agent] == "" && !s.untidy() || p.Forced && unfit)
		if row.Reason != "" || row.Wanted+row.Spare+row.Taken > 0 {
			p.hosts = append(p.hosts, row)
		}
	}
	switch {
	case p.Removing && !p.Forced && len(hidden) > 0:
		p.problem = fmt.Sprintf("it has disks out of reach, on the agent %s; stowage rm --force leaves them there",
			slices.Min(slices.Collect(maps.Keys(hidden))))
	case !p.Removing && p.Spec.Spare > 0 && len(p.hosts) == 0:
		p.problem = fmt.Sprintf("no host of its placement has storage of profile %q", p.Spec.Profile)
	}
	return work, done, nil
}

// erase deletes the pool's records. The disks that are left become nobody's.
func (p *pool) erase() error {
	writes := []checkpoint.Write{{Bucket: poolBucket, Key: p.Spec.Name}}
	for _, disk := range p.disks {
		if disk.Pool == p.Spec.Name {
			writes = append(writes, disk.deletion())
		}
	}
	if err := p.store.Commit(writes...); err != nil {
		return err
	}
	maps.DeleteFunc(p.disks, func(_ cluster.VolumeKey, disk diskRecord) bool { return disk.Pool == p.Spec.Name })
	delete(p.pools, p.Spec.Name)
	return nil
}
