package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stowage/stowage/csiclient"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/volume"
)

var errHoldGone = errors.New("the volume's hold was changed meanwhile")

func (p *Provider) performStep(j *job) error {
	if j.place != nil && !j.place.left {
		waiting := j.GetStep() == record.Job_WAIT
		j.place.first.Await(p.run, turn.Never, func() bool { return j.place.isFirst() || waiting && j.GetCancelled() })
	}
	if j.GetKind() == record.Job_MOVE {
		return p.performMoveStep(j)
	}
	if spendsRoom(j.GetStep()) {
		defer p.spending()()
	}
	switch j.GetStep() {
	case record.Job_WAIT:
		return p.checkJob(j)
	case record.Job_EXPAND:
		return p.expand(j)
	case record.Job_TAKE_SNAPSHOTS:
		return p.takeSnapshots(j)
	case record.Job_DROP_SNAPSHOTS:
		return p.volumes.DropSnapshots(j.GetId(), j.GetOrigin().GetSnapshotId())
	case record.Job_MAKE_COPY:
		return p.makeCopy(j)
	case record.Job_DROP_COPY:
		return p.dropCopy(j)
	case record.Job_SWAP:
		return p.inLanes([]string{j.volumeID(), j.GetCopyId()}, func() error { return p.swap(j) })
	case record.Job_PIN:
		return p.orInPlace(j, p.pin)
	case record.Job_MAKE_SHADOWS:
		return p.orInPlace(j, p.makeShadows)
	case record.Job_TRANSFER:
		if j.GetKind() == record.Job_FILL {
			return p.fill(j)
		}
		return p.read(j)
	case record.Job_DROP_SHADOWS:
		return p.dropShadows(j)
	case record.Job_MAKE_VOLUMES:
		return p.makeVolumes(j)
	case record.Job_SEAL:
		return p.inLanes(slices.Clone(j.GetVolumeIds()), func() error { return p.seal(j) })
	case record.Job_DISCARD:
		return p.inLanes(slices.Clone(j.GetVolumeIds()), func() error { p.discard(j.GetVolumeIds()...); return nil })
	default:
		return p.release(j)
	}
}

// disksOf fails if a volume has left the total, as when its disk has gone to another host.
func (p *Provider) disksOf(j *job) (disks []*mesos.Resource, err error) {
	for _, id := range j.GetVolumeIds() {
		if disks = append(disks, p.ledger.Volume(id)); p.ledger.Volume(id) == nil {
			return nil, fmt.Errorf("the provider no longer has the volume %q", id)
		}
	}
	return disks, nil
}

// checkJob runs when the job's turn has come, and before it changes anything.
func (p *Provider) checkJob(j *job) error {
	disks, err := p.disksOf(j)
	if err != nil || j.GetCancelled() {
		return err
	}
	var needed int64
	switch j.GetKind() {
	case record.Job_READ:
		return p.describeSubjects(j, disks)
	case record.Job_FILL:
		return p.checkRoomToFill(j)
	case record.Job_GROW:
		needed = j.GetBytes() - p.volumes.Bytes(disks[0])
	case record.Job_SNAPSHOT:
		for _, disk := range disks {
			if needed += p.volumes.Bytes(disk); p.volumes.Snapshot(disk.VolumeID(), j.GetSnapshotName()) != nil {
				return fmt.Errorf("volume %s has a snapshot called %q already", naming.Of(disk), j.GetSnapshotName())
			}
		}
	case record.Job_REMOVE_SNAPSHOT, record.Job_REVERT:
		snapshot, err := p.snapshotOf(disks[0], j.GetSnapshotName())
		if err != nil {
			return err
		}
		if j.Origin = (&record.Origin{SnapshotId: snapshot.GetId()}); j.GetKind() == record.Job_REVERT {
			j.Bytes = max(p.volumes.Bytes(disks[0]), snapshot.GetBytes())
			needed = j.GetBytes()
		}
	}
	return p.checkRoom(disks[0], needed)
}

func (p *Provider) snapshotOf(disk *mesos.Resource, name string) (*record.Snapshot, error) {
	if snapshot := p.volumes.Snapshot(disk.VolumeID(), name); snapshot != nil {
		return snapshot, nil
	}
	return nil, fmt.Errorf("volume %s has no snapshot %.80q; stowage snapshot ls lists them", naming.Of(disk), name)
}

// checkRoom refuses to take more from the disk's pool than is free and promised to nobody.
func (p *Provider) checkRoom(disk *mesos.Resource, needed int64) error {
	return p.checkRoomIn(disk.Source().GetProfile(), p.volumes.Class(disk.VolumeID()), needed)
}

func (p *Provider) checkRoomIn(profile string, of *record.Class, needed int64) error {
	if needed <= 0 {
		return nil
	}
	var can csiclient.Capabilities
	var capacity csiclient.Capacity
	class := of.CSI()
	if err := p.volumes.Ask(func(ctx context.Context) (err error) {
		if can, err = p.config.Plugin.Capabilities(ctx); err == nil && can.GetCapacity {
			capacity, err = p.config.Plugin.GetCapacity(ctx, class)
		}
		return err
	}); err != nil {
		return fmt.Errorf("cannot tell how much room there is: %w", err)
	}
	capacity, known := p.withinFixed(capacity, can)
	if !known {
		return nil
	}
	promised := mesos.Scalar("disk", p.ledger.Promised(profile).Float())
	if free := max(capacity.Bytes-promised.Bytes(), 0); free < needed {
		return fmt.Errorf("it needs %s, and the pool of profile %s has %s free, so %s is missing; "+
			"snapshots and the trash count in full", size.Format(needed), profile, size.Format(free), size.Format(needed-free))
	}
	return nil
}

// charge takes what a job has used out of the pool at once, so that no UPDATE_STATE offers it twice.
func (p *Provider) charge(disk *mesos.Resource, bytes int64) {
	p.ledger.Charge(disk.Source().GetProfile(), mesos.QuantityOfBytes(bytes))
	p.lastStir = p.run.Now()
	p.changed.Broadcast()
}

func (p *Provider) expand(j *job) error {
	disks, err := p.disksOf(j)
	if err != nil {
		return err
	}
	id, before := j.volumeID(), p.volumes.Bytes(disks[0])
	err = p.volumes.Grow(disks[0], j.GetBytes(), p.heldFor(j) != nil)
	p.charge(disks[0], p.volumes.Bytes(disks[0])-before)
	p.volumeChanged(id)
	if p.volumes.FilesystemBehind(id) && p.volumes.Describe(id).Path != "" {
		j.Remark = "its filesystem cannot grow while it is in use here, and grows when the volume is next idle"
	}
	return err
}

func (p *Provider) takeSnapshots(j *job) error {
	disks, err := p.disksOf(j)
	if err != nil {
		return err
	}
	err = p.volumes.TakeSnapshots(volume.SnapshotOrder{
		JobID: j.GetId(), Name: j.GetSnapshotName(), Disks: disks,
		MaxFreeze: time.Duration(j.GetOrigin().GetMaxFreezeNanos()), Cancelled: j.GetCancelled,
	})
	if err != nil {
		return err
	}
	for _, disk := range disks {
		p.charge(disk, p.volumes.Bytes(disk))
	}
	return nil
}

func (p *Provider) makeCopy(j *job) error {
	disks, err := p.disksOf(j)
	if err != nil {
		return err
	}
	made, err := p.volumes.Copy(j.GetId(), j.GetBytes(), p.volumes.Class(j.volumeID()), j.GetOrigin(), p.taken)
	if err != nil {
		return err
	}
	j.CopyId = made.ID
	p.survey.touch(made.ID)
	p.charge(disks[0], j.GetBytes())
	return nil
}

func (p *Provider) dropCopy(j *job) error {
	id := j.GetCopyId()
	if id == "" {
		return nil
	}
	_, err := p.volumes.Purge(p.ledger.Hold(p.ledger.PreExisting(id, mesos.QuantityOfBytes(j.GetBytes()), nil),
		naming.Hold{Reason: naming.Unconfirmed}))
	if err == nil {
		j.CopyId = ""
		p.survey.touch(id)
	}
	return err
}

// heldFor returns the job's volume while the hold that asked for the job is in force, and otherwise nil.
func (p *Provider) heldFor(j *job) *mesos.Resource {
	r := p.ledger.Volume(j.volumeID())
	if j.GetHoldRole() == "" || r.LastReservation().GetRole() != j.GetHoldRole() {
		return nil
	}
	return r
}

// release puts a volume that was held for the job back in service, with its true size.
func (p *Provider) release(j *job) error {
	if j.GetHoldRole() == "" {
		return nil
	}
	return p.inLanes([]string{j.volumeID()}, func() error {
		if r := p.heldFor(j); r != nil {
			p.replace(j.volumeID(), p.resized(withoutRequest(r)))
		}
		return nil
	})
}

func (p *Provider) resized(r *mesos.Resource) *mesos.Resource {
	if bytes := p.volumes.Bytes(r); bytes > r.Bytes() {
		return r.WithQuantity(mesos.QuantityOfBytes(bytes))
	}
	return r
}

// swap gives the job's copy the volume's name and snapshots, and sends the volume to the trash.
func (p *Provider) swap(j *job) error {
	old, id := p.heldFor(j), j.GetCopyId()
	if old == nil {
		return errHoldGone
	}
	if obstacle := p.obstacles([]string{j.volumeID()})[j.volumeID()]; obstacle != "" {
		return errors.New(obstacle)
	}
	heir := naming.Renamed(old, naming.Of(old), p.run.Now())
	if j.GetKind() == record.Job_UNDO_REVERT {
		former := p.ledger.Volume(id)
		if !replaceable(old, former) {
			return fmt.Errorf("the trash has no former volume %s with the ID %.130q", naming.Of(old), id)
		}
		heir = p.resized(naming.Renamed(former, naming.Of(old), p.run.Now()))
		// If the swap fails, this takes back what Appoint has written.
		defer p.volumeChanged(id)
	} else {
		heir = heir.WithQuantity(mesos.QuantityOfBytes(j.GetBytes()))
		heir.Disk.Source.Id, heir.Disk.Source.Metadata = &id, mesos.LabelsOf(p.volumes.Context(id))
	}
	// The heir's identity comes first. Were the store lost after that, the heir would come back as the later of two.
	if err := p.volumes.Appoint(heir, j.volumeID()); err != nil {
		p.volumes.Disinherit(id, j.volumeID())
		return err
	}
	if p.heldFor(j) == nil {
		p.volumes.Disinherit(id, j.volumeID())
		return errHoldGone
	}
	p.volumes.Disinherit(j.volumeID(), id)
	p.replace(j.volumeID(), p.trashed(old))
	p.replace(id, heir)
	return nil
}

// replaceable reports whether former is in the trash, and had the name and owner that the volume has now.
func replaceable(r, former *mesos.Resource) bool {
	return naming.HoldOf(former).Reason == naming.Trash && naming.Of(former) == naming.Of(r) &&
		naming.OwnerRole(former) == naming.OwnerRole(r) && former.Source().GetType() == r.Source().GetType()
}

func (p *Provider) trashed(r *mesos.Resource) *mesos.Resource {
	until := p.run.Now().Add(cmp.Or(p.config.KeepTrash, DefaultKeepTrash))
	return p.ledger.Hold(r, naming.Hold{Reason: naming.Trash, Until: until})
}

// inLanes runs work when no operation or publish is at work on the volumes, and waits for it.
func (p *Provider) inLanes(ids []string, work func() error) error {
	for {
		var moved turn.Signal
		cancelled := false
		t := &ticket{
			start:  func(*ticket) { moved.Broadcast() },
			cancel: func(error) { cancelled = true; moved.Broadcast() },
		}
		for _, id := range slices.Compact(ids) {
			t.lanes = append(t.lanes, lane{volumeID: id})
		}
		p.lanes.enter(t)
		if moved.Await(p.run, turn.Never, func() bool { return t.started || cancelled }); !cancelled {
			err := work()
			p.lanes.leave(t)
			return err
		}
	}
}
