package provider

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/volume"
)

// A READ job works on shadows: hidden copies of its volumes, made at one instant. Where it can have none, it borrows
// the volumes themselves while they are idle, and gives way to whoever wants them.

// mountPatience bounds the wait for a mount that a job needs.
const mountPatience = 5 * time.Minute

var (
	errLaunched = errors.New("a task began to use the volume while it was being read")
	errErased   = errors.New("the volume was removed while it was being read")
)

// describeSubjects notes what the volumes are, since they may be renamed or gone by the time that their shadows are read.
func (p *Provider) describeSubjects(j *job, disks []*mesos.Resource) error {
	j.Subjects = nil
	for _, disk := range disks {
		lineage, err := p.volumes.EnsureLineage(disk)
		if err != nil {
			return err
		}
		subject := &record.Subject{
			Name: naming.Of(disk), Role: naming.OwnerRole(disk), Profile: disk.Source().GetProfile(),
			Principal: naming.Reservation(disk).GetPrincipal(), Bytes: p.volumes.Bytes(disk), Lineage: lineage,
			Class: p.volumes.Class(disk.VolumeID()),
		}
		if named := naming.NamedAt(disk); !named.IsZero() {
			subject.NamedUnixNanos = named.UnixNano()
		}
		j.Subjects = append(j.Subjects, subject)
	}
	return nil
}

// orInPlace takes a step towards the shadows. If that fails, the job goes on without any.
func (p *Provider) orInPlace(j *job, step func(*job, []*mesos.Resource) error) error {
	disks, err := p.disksOf(j)
	if err != nil || j.GetWhyInPlace() != "" {
		return err
	}
	if err := step(j, disks); err != nil {
		j.WhyInPlace = jobText(err.Error())
		// A call that failed may still have had its effect.
		p.survey.snapshotsDue = true
		p.survey.listing.request()
	}
	return nil
}

// pin fixes the instant with snapshots, unless one clone can do that.
func (p *Provider) pin(j *job, disks []*mesos.Resource) error {
	clones, err := p.volumes.CanClone()
	if err != nil {
		return err
	}
	direct := clones && len(disks) == 1
	var needed int64
	for _, subject := range j.GetSubjects() {
		if needed += subject.GetBytes(); !direct {
			needed += subject.GetBytes()
		}
	}
	// After a crash, the room may have gone to this job's own snapshots.
	if err := p.checkRoom(disks[0], needed); err != nil && !j.resumed {
		return err
	}
	if direct {
		return nil
	}
	return p.volumes.TakeSnapshots(volume.SnapshotOrder{
		JobID: j.GetId(), Name: fmt.Sprintf("for-job-%.8s", j.GetId()), Disks: disks,
		MaxFreeze: time.Duration(j.GetOrigin().GetMaxFreezeNanos()), Cancelled: j.GetCancelled,
	})
}

func (p *Provider) makeShadows(j *job, disks []*mesos.Resource) error {
	for i := len(j.GetShadowIds()); i < len(disks); i++ {
		subject := j.GetSubjects()[i]
		origin := &record.Origin{VolumeId: disks[i].VolumeID(), MaxFreezeNanos: j.GetOrigin().GetMaxFreezeNanos()}
		if origin.SnapshotId = p.volumes.JobSnapshot(j.GetId(), subject.GetLineage()); origin.GetSnapshotId() != "" {
			origin.VolumeId = ""
		} else if len(disks) > 1 {
			return fmt.Errorf("the snapshot of volume %s has gone", subject.GetName())
		}
		made, err := p.volumes.Copy(partName(j, i), subject.GetBytes(), subject.GetClass(), origin, p.taken)
		if err != nil {
			return err
		}
		j.ShadowIds = append(j.ShadowIds, made.ID)
		p.volumes.SetApart(p.shadowDisk(j, i, naming.Purge))
		p.saveJob(j)
		p.survey.touch(made.ID)
		p.charge(disks[i], subject.GetBytes())
	}
	return nil
}

// partName is the name under which the plugin makes one of a job's volumes.
func partName(j *job, i int) string { return fmt.Sprintf("%s-%d", j.GetId(), i) }

// shadowDisk is the form in which a shadow would come back, were the store lost.
func (p *Provider) shadowDisk(j *job, i int, reason naming.Reason) *mesos.Resource {
	disk := p.ledger.PreExisting(j.GetShadowIds()[i], mesos.QuantityOfBytes(j.GetSubjects()[i].GetBytes()), nil)
	return p.ledger.Hold(disk, naming.Hold{Reason: reason})
}

// dropShadows removes the snapshots last, since a plugin may keep one for as long as a volume stems from it.
func (p *Provider) dropShadows(j *job) error {
	for i, id := range slices.Backward(j.GetShadowIds()) {
		if _, err := p.volumes.Purge(p.shadowDisk(j, i, naming.Unconfirmed)); err != nil {
			return err
		}
		j.ShadowIds = j.ShadowIds[:i]
		p.saveJob(j)
		p.survey.touch(id)
	}
	return p.volumes.DropSnapshots(j.GetId(), "")
}

func (p *Provider) read(j *job) error {
	defer j.beginTransfer()()
	if j.GetWhyInPlace() != "" {
		return p.readInPlace(j)
	}
	spent := p.spending()
	// This only frees room early. The job's last step insists.
	_ = p.volumes.DropSnapshots(j.GetId(), "")
	spent()
	paths, err := p.mountAll(j.GetShadowIds())
	if err != nil {
		return err
	}
	return p.runTransfer(j, paths)
}

func (p *Provider) mountAll(ids []string) (paths []string, _ error) {
	for _, id := range ids {
		path, err := p.volumes.Lend(id, p.run.Now().Add(mountPatience))
		if err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	return paths, nil
}

func (p *Provider) readInPlace(j *job) error {
	ids := j.GetVolumeIds()
	for _, id := range ids {
		p.jobs.borrowers[id] = j
		defer delete(p.jobs.borrowers, id)
	}
	if err := p.checkIdle(ids); err != nil {
		return fmt.Errorf("no copy can be made to read from (%s), and %w", j.GetWhyInPlace(), err)
	}
	spent := p.spending()
	err := p.dropShadows(j)
	if spent(); err != nil {
		return err
	}
	paths, err := p.mountAll(ids)
	if err != nil {
		return err
	}
	return p.runTransfer(j, paths)
}

// checkIdle asks about launches before processes, since a task passes from the first to the second.
func (p *Provider) checkIdle(ids []string) error {
	for _, id := range ids {
		if p.lanes.busy(id) || p.ledger.Volume(id) == nil || naming.HoldOf(p.ledger.Volume(id)).Reason == naming.Purge {
			return errors.New("the volume is being launched or removed")
		}
	}
	launches, err := turn.Call(p.run, p.config.Agent.Launches)
	if err != nil {
		return fmt.Errorf("the agent cannot say whether the volume is idle: %w", err)
	}
	for _, launch := range launches {
		if slices.ContainsFunc(launch.Needed, func(r *mesos.Resource) bool { return slices.Contains(ids, r.VolumeID()) }) {
			return errors.New("a task is starting on the volume")
		}
	}
	users, err := p.volumes.Users(ids)
	if err != nil {
		return fmt.Errorf("a process may have the volume open: %w", err)
	}
	for _, id := range ids {
		if len(users[id]) > 0 {
			return fmt.Errorf("the volume is in use by %s", strings.Join(users[id], ", "))
		}
	}
	return nil
}

// evict fails the jobs that read these volumes in place. It does not wait for them.
func (p *Provider) evict(cause error, ids ...string) {
	for _, id := range ids {
		if j := p.jobs.borrowers[id]; j != nil {
			j.transfer.stop(cause)
		}
	}
}
