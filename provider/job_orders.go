package provider

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
)

// maxUnfinishedJobs keeps a script in a loop from queueing work without end.
const maxUnfinishedJobs = 1000

// Job is a copy of a job's record, with what is known of it only in memory.
type Job struct {
	*record.Job
	// Problem is why a job that failed has not been undone yet, or why a move cannot finish its switch.
	Problem string
}

func (j *job) describe() Job {
	described := Job{Job: proto.CloneOf(j.Job)}
	if j.transfer != nil {
		described.DoneBytes, described.TotalBytes = j.transfer.done.Load(), j.transfer.total.Load()
	}
	if j.problem != nil {
		described.Problem = j.problem.Error()
	}
	return described
}

// Jobs returns the unfinished jobs and the latest that have ended, oldest first.
func (p *Provider) Jobs() []Job {
	described := make([]Job, len(p.jobs.all))
	for i, j := range p.jobs.all {
		described[i] = j.describe()
	}
	p.journal.Sync()
	return described
}

// AwaitJob returns a job once it has ended or, if it is a move, taken a step, or as it is at the deadline.
func (p *Provider) AwaitJob(id string, deadline time.Time) (Job, error) {
	j := p.jobs.withID(id)
	if j == nil {
		return Job{}, ErrNoJob
	}
	step := j.GetStep()
	p.jobs.moved.Await(p.run, deadline, func() bool { return j.ended() || j.GetKind() == record.Job_MOVE && j.GetStep() != step })
	described := j.describe()
	p.journal.Sync()
	return described, nil
}

// StartJob begins a job that needs no hold, and returns once it is on disk. The order has the job's ID, kind, volumes
// and what else that kind needs. Repeating it with the same ID starts no second job.
func (p *Provider) StartJob(order *record.Job) (Job, error) {
	if p.jobs.withID(order.GetId()) == nil {
		if err := p.checkOrder(order); err != nil {
			return Job{}, err
		}
		p.addJob(order)
	}
	return p.AwaitJob(order.GetId(), p.run.Now())
}

func (p *Provider) checkOrder(order *record.Job) error {
	ids := order.GetVolumeIds()
	switch {
	case p.ledger.Restored() || p.retired:
		return errors.New("the provider is not ready")
	case len(p.jobs.all) >= keptJobs+maxUnfinishedJobs:
		return fmt.Errorf("the provider has reached its limit of %d unfinished jobs", maxUnfinishedJobs)
	case order.GetKind() == record.Job_FILL:
		return p.checkFill(order)
	case len(ids) == 0 || len(ids) > 1 &&
		!slices.Contains([]record.Job_Kind{record.Job_SNAPSHOT, record.Job_READ, record.Job_MOVE}, order.GetKind()):
		return errors.New("a job needs one volume, and only a snapshot or a copy can have more")
	case len(slices.Compact(slices.Sorted(slices.Values(ids)))) < len(ids):
		return errors.New("a volume is named twice")
	}
	for _, id := range ids {
		if err := p.checkSettled(id, order.GetKind() == record.Job_REMOVE_SNAPSHOT); err != nil {
			return err
		}
	}
	switch order.GetKind() {
	case record.Job_GROW:
		if now := p.volumes.Bytes(p.ledger.Volume(ids[0])); order.GetBytes() < now {
			return fmt.Errorf("it has %s, and a volume cannot shrink to %s", size.Format(now), size.Format(order.GetBytes()))
		}
		return nil
	case record.Job_SNAPSHOT:
		order.SnapshotName = cmp.Or(order.GetSnapshotName(), p.freeSnapshotName(ids))
		return naming.CheckSnapshotName(order.GetSnapshotName())
	case record.Job_MOVE:
		return p.checkMove(order)
	case record.Job_REMOVE_SNAPSHOT, record.Job_READ:
		return nil
	default:
		return fmt.Errorf("a job of the kind %s cannot be asked for this way", order.GetKind())
	}
}

// checkSettled refuses a volume that is not finished, or that is on its way to being erased.
func (p *Provider) checkSettled(id string, evenSetAside bool) error {
	r := p.ledger.Volume(id)
	switch reason := naming.HoldOf(r).Reason; {
	case r == nil || p.volumes.Class(id) == nil:
		return fmt.Errorf("the provider has no volume with the ID %.130q", id)
	case !r.IsPersistent() && r.Source().GetType() != mesos.Resource_DiskInfo_Source_BLOCK:
		return fmt.Errorf("%s is not a finished volume", r.Describe())
	case p.ledger.Claimed(id):
		return fmt.Errorf("volume %s is being removed", naming.Of(r))
	case reason == "" || reason == naming.Withheld || reason == naming.Resize || reason == naming.Rename,
		evenSetAside && reason.SetAside():
		return nil
	default:
		return fmt.Errorf("volume %s is held as %s", naming.Of(r), reason)
	}
}

// freeSnapshotName is the time, with a number if that is taken.
func (p *Provider) freeSnapshotName(ids []string) string {
	moment := p.run.Now().UTC().Format("20060102-150405")
	for name, n := moment, 2; ; name, n = fmt.Sprint(moment, "-", n), n+1 {
		ordered := p.jobs.find(func(j *job) bool {
			return !j.ended() && j.GetSnapshotName() == name && slices.ContainsFunc(ids, func(id string) bool {
				return slices.Contains(j.GetVolumeIds(), id)
			})
		})
		if ordered == nil && !slices.ContainsFunc(ids, func(id string) bool { return p.volumes.Snapshot(id, name) != nil }) {
			return name
		}
	}
}

// serveHold starts the job that a Resize or Revert hold asks for, unless that has been done.
func (p *Provider) serveHold(r *mesos.Resource, hold naming.Hold) {
	id, role := r.VolumeID(), r.LastReservation().GetRole()
	if p.jobs.find(func(j *job) bool { return !j.ended() && j.GetHoldRole() == role }) != nil {
		return
	}
	order := &record.Job{VolumeIds: []string{id}, HoldRole: role}
	switch {
	case naming.Held(withoutRequest(r)) || p.volumes.Class(id) == nil || naming.Reservation(r) == nil:
		p.log.WithField("volume", id).WithField("request", hold.Reason).Warn("The volume is not in service; ignoring the request")
		p.replace(id, withoutRequest(r))
		return
	case hold.Reason == naming.Resize:
		order.Kind, order.Bytes = record.Job_GROW, hold.Bytes
	case hold.VolumeID != "":
		order.Kind, order.CopyId = record.Job_UNDO_REVERT, strings.ToValidUTF8(hold.VolumeID, "?")
	default:
		order.Kind, order.SnapshotName = record.Job_REVERT, strings.ToValidUTF8(hold.Snapshot, "?")
	}
	p.addJob(order)
}

// withoutRequest returns a copy of the volume as it was before its latest hold.
func withoutRequest(r *mesos.Resource) *mesos.Resource {
	before := r.Clone()
	before.Reservations = before.Reservations[:len(before.Reservations)-1]
	return before
}

// Snapshot is a snapshot, and the volume that it belongs to.
type Snapshot struct {
	ID, Name, VolumeID string
	Bytes              int64
	Taken              time.Time
}

// Snapshots returns the snapshots of every volume, each volume's oldest first.
func (p *Provider) Snapshots() (all []Snapshot) {
	for _, r := range p.ledger.Volumes() {
		for _, s := range p.volumes.Snapshots(r.VolumeID()) {
			all = append(all, Snapshot{
				ID: s.GetId(), Name: s.GetName(), VolumeID: r.VolumeID(),
				Bytes: s.GetBytes(), Taken: time.Unix(0, s.GetTakenUnixNanos()).UTC(),
			})
		}
	}
	return all
}
