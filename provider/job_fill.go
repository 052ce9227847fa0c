package provider

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
)

// A FILL job makes volumes, and keeps them under a Filling hold until they are whole. The hold is beside the data
// before the first byte is, so a volume that outlives its job's record is erased, and never offered.

func (p *Provider) checkFill(order *record.Job) error {
	if len(order.GetSubjects()) == 0 || len(order.GetVolumeIds()) > 0 {
		return errors.New("the job must describe the volumes that it is to make")
	}
	if p.closed() {
		return errors.New("the host has been evacuated, and takes no new volumes until stowage resume")
	}
	for i, s := range order.GetSubjects() {
		if err := naming.CheckName(s.GetName()); err != nil {
			return err
		}
		same := func(other *record.Subject) bool {
			return other.GetName() == s.GetName() && other.GetRole() == s.GetRole()
		}
		ordered := p.jobs.find(func(j *job) bool {
			return j.GetKind() == record.Job_FILL && !j.ended() && slices.ContainsFunc(j.GetSubjects(), same)
		})
		class := p.profiles[s.GetProfile()]
		switch {
		case class == nil:
			return fmt.Errorf("this provider has no profile %.80q", s.GetProfile())
		case s.Class != nil && s.GetClass().IsBlock() != class.IsBlock():
			return fmt.Errorf("volume %s cannot change between files and a block device, as profile %s would make it",
				s.GetName(), s.GetProfile())
		case s.GetBytes() <= 0 || s.GetBytes()%mebibyte != 0:
			return errors.New("a volume's size must be a whole number of MiB")
		case ordered != nil || slices.ContainsFunc(order.GetSubjects()[:i], same):
			return fmt.Errorf("volume %s is being made already", s.GetName())
		case !order.GetUnnamed() && p.hasVolumeCalled(s):
			return fmt.Errorf("volume %s exists already", s.GetName())
		}
		if _, err := p.roleFor(s); err != nil {
			return err
		}
		s.Class = class
	}
	return nil
}

func (p *Provider) hasVolumeCalled(s *record.Subject) bool {
	return slices.ContainsFunc(p.ledger.Volumes(), func(r *mesos.Resource) bool {
		reason := naming.HoldOf(r).Reason
		return naming.Of(r) == s.GetName() && naming.OwnerRole(r) == s.GetRole() &&
			(reason == "" || reason == naming.Withheld || reason.Reshapes())
	})
}

// roleFor is the role of the reservation that names the volume. Mesos wants each below the one before.
func (p *Provider) roleFor(s *record.Subject) (string, error) {
	if err := naming.CheckRole(s.GetRole()); err != nil {
		return "", err
	}
	switch above := p.ledger.PreExisting("", 0, nil).LastReservation().GetRole(); {
	case above == s.GetRole():
		return above + "/volumes", nil
	case above == "" || strings.HasPrefix(s.GetRole(), above+"/"):
		return s.GetRole(), nil
	default:
		return "", fmt.Errorf("this provider's pools are reserved for role %s, and not for %s", above, s.GetRole())
	}
}

func (p *Provider) checkRoomToFill(j *job) error {
	needed := map[string]int64{}
	for _, s := range j.GetSubjects() {
		needed[s.GetProfile()] += s.GetBytes()
		if err := p.checkRoomIn(s.GetProfile(), s.GetClass(), needed[s.GetProfile()]); err != nil {
			return err
		}
	}
	return nil
}

func (p *Provider) makeVolumes(j *job) error {
	for i := len(j.GetVolumeIds()); i < len(j.GetSubjects()); i++ {
		s := j.GetSubjects()[i]
		role, err := p.roleFor(s)
		if err != nil {
			return err
		}
		made, err := p.volumes.Create(partName(j, i), s.GetBytes(), s.GetClass(), p.taken)
		if err != nil {
			return err
		}
		disk := p.named(p.ledger.PreExisting(made.ID, mesos.QuantityOfBytes(s.GetBytes()), made.Context), s, role)
		hold := naming.Hold{Reason: naming.Filling, Name: s.GetName()}
		if j.GetUnnamed() {
			hold.Name = ""
		}
		j.VolumeIds = append(j.VolumeIds, made.ID)
		p.saveJob(j)
		p.replace(made.ID, p.ledger.Hold(disk, hold))
		p.charge(disk, s.GetBytes())
	}
	return nil
}

// named gives a raw volume the form that RESERVE, CREATE_DISK and CREATE would have.
func (p *Provider) named(raw *mesos.Resource, s *record.Subject, role string) *mesos.Resource {
	var principal *string
	if s.GetPrincipal() != "" {
		principal = new(s.GetPrincipal())
	}
	disk := raw.Clone()
	disk.Reservations = append(disk.Reservations, &mesos.Resource_ReservationInfo{
		Type: mesos.Resource_ReservationInfo_DYNAMIC.Enum(), Role: &role, Principal: principal,
		Labels: naming.Labels(s.GetName(), p.run.Now()),
	})
	source := disk.Source()
	source.Type, source.Profile = mesos.Resource_DiskInfo_Source_BLOCK.Enum(), new(s.GetProfile())
	if !s.GetClass().IsBlock() {
		source.Type, source.Mount = mesos.Resource_DiskInfo_Source_MOUNT.Enum(), p.mountRoot()
		disk.Disk.Persistence = &mesos.Resource_DiskInfo_Persistence{Id: new(s.GetName()), Principal: principal}
		disk.Disk.Volume = &mesos.Volume{ContainerPath: new(s.GetName()), Mode: mesos.Volume_RW.Enum()}
	}
	return disk
}

func (p *Provider) isFilling(id string) bool {
	return naming.HoldOf(p.ledger.Volume(id)).Reason == naming.Filling
}

func (p *Provider) checkFilling(j *job) error {
	if slices.ContainsFunc(j.GetVolumeIds(), func(id string) bool { return !p.isFilling(id) }) {
		return errHoldGone
	}
	return nil
}

func (p *Provider) fill(j *job) error {
	defer j.beginTransfer()()
	if err := p.checkFilling(j); err != nil {
		return err
	}
	paths, err := p.mountAll(j.GetVolumeIds())
	if err != nil {
		return err
	}
	return p.runTransfer(j, paths)
}

// seal puts all of the volumes in service in one commit, once each has its new identity beside its data.
func (p *Provider) seal(j *job) error {
	var whole []*mesos.Resource
	for i, id := range j.GetVolumeIds() {
		if err := p.checkFilling(j); err != nil {
			return err
		}
		s := j.GetSubjects()[i]
		whole = append(whole, p.sealed(p.ledger.Volume(id), s))
		if err := p.volumes.Complete(whole[i], s.GetLineage()); err != nil {
			return err
		}
	}
	if err := p.checkFilling(j); err != nil {
		return err
	}
	for _, disk := range whole {
		p.replace(disk.VolumeID(), disk)
	}
	return nil
}

func (p *Provider) sealed(r *mesos.Resource, s *record.Subject) *mesos.Resource {
	if s.GetMovedFrom() == "" {
		return naming.Renamed(r, s.GetName(), p.run.Now())
	}
	// Of two namesakes the later one counts, whatever the two hosts' clocks say.
	named := time.Unix(0, max(p.run.Now().UnixNano(), s.GetNamedUnixNanos()+1))
	return naming.Inherited(r, s.GetName(), named, s.GetMovedFrom())
}

// discard leaves the erasing to the holds, which try until it has worked.
func (p *Provider) discard(ids ...string) {
	for _, id := range ids {
		if p.isFilling(id) {
			p.replace(id, p.ledger.Hold(p.ledger.Volume(id), naming.Hold{Reason: naming.Purge}))
		}
	}
}

// tendFilling erases a half-filled volume that has lost its job. Any hold on top of the job's own cancels that.
func (p *Provider) tendFilling(r *mesos.Resource) {
	j := p.jobs.find(func(j *job) bool {
		return j.GetKind() == record.Job_FILL && !j.ended() && slices.Contains(j.GetVolumeIds(), r.VolumeID())
	})
	switch {
	case j == nil:
		p.discard(r.VolumeID())
	case len(r.GetReservations()) > len(naming.Unheld(r).GetReservations())+1 && cancellable(j.Job):
		p.cancel(j)
	}
}
