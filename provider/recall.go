package provider

import (
	"errors"
	"fmt"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/volume"
)

var errDiscovering = errors.New("the plugin must list its volumes first, so that none of their names is given out again")

// recollection is the identity that was found beside a volume's data. It is empty for a volume that nobody has named or
// used.
type recollection struct {
	identity *record.Identity
	// damaged means that the volume has an identity, but that it cannot be read, so the owner is unknown.
	damaged bool
	err     error
}

func (r recollection) known() bool { return r.identity != nil || r.damaged }

func (p *Provider) recall(id string, can csiclient.Capabilities) recollection {
	identity, err := p.volumes.Recall(id, can)
	if errors.Is(err, volume.ErrIdentityDamaged) || identity != nil && vetPersistence(p.diskOf(identity, id, nil)) != nil {
		return recollection{damaged: true}
	}
	return recollection{identity: identity, err: err}
}

// recallStrangers reads the identity of each listed volume that the total lacks.
func (p *Provider) recallStrangers(can csiclient.Capabilities) {
	recalled := map[string]recollection{}
	for _, v := range p.survey.volumes {
		if p.ledger.Volume(v.ID) != nil || p.jobs.hides(v.ID) {
			continue
		}
		if _, err := mesos.VolumeDirName(v.ID); err == nil && p.undisturbed(v.ID) {
			found := p.recall(v.ID, can)
			found.damaged = found.damaged || found.err == nil && found.identity == nil && p.isOurCopy(v, can)
			recalled[v.ID] = found
		}
	}
	p.survey.recalled = recalled
}

// isOurCopy reports whether a volume began as a copy of a tenant's. Even without an identity, it is not for anyone to take.
func (p *Provider) isOurCopy(v csiclient.Volume, can csiclient.Capabilities) bool {
	return v.Origin != csiclient.Origin{} &&
		(can.KeepsIdentity || p.volumes.Class(v.Origin.VolumeID) != nil || p.volumes.KnowsSnapshot(v.Origin.SnapshotID))
}

// recalledDisk is the form in which a listed volume with a known recollection joins the total.
func (p *Provider) recalledDisk(v csiclient.Volume, recalled recollection) *mesos.Resource {
	if recalled.damaged {
		return p.ledger.Hold(p.ledger.PreExisting(v.ID, mesos.QuantityOfBytes(v.Bytes), v.Context),
			naming.Hold{Reason: naming.Unconfirmed})
	}
	return p.ledger.Returned(p.diskOf(recalled.identity, v.ID, mesos.LabelsOf(v.Context)))
}

// diskOf builds a volume's resource from its identity, and the fields that depend on this host.
func (p *Provider) diskOf(identity *record.Identity, id string, metadata *mesos.Labels) *mesos.Resource {
	disk := identity.GetDisk().Clone()
	source := disk.Source()
	source.Id, source.Vendor, source.Metadata = &id, new(vendor(p.config.Info)), metadata
	if source.GetType() == mesos.Resource_DiskInfo_Source_MOUNT {
		source.Mount = p.mountRoot()
	}
	if disk.IsPersistent() {
		disk.Disk.Volume = &mesos.Volume{ContainerPath: disk.GetDisk().GetPersistence().Id, Mode: mesos.Volume_RW.Enum()}
	}
	return disk
}

// adopt updates a volume's record after the volume has joined the total under a recalled identity.
func (p *Provider) adopt(id string, identity *record.Identity) {
	p.volumes.Adopt(id, identity, p.ledger.Volume(id).Source().GetMetadata().Map())
	if identity.GetLineage() != "" {
		p.survey.snapshotsDue = true
		p.listSnapshotsIfDue()
	}
	if !p.ledger.Volume(id).IsPersistent() {
		p.noteFormerName(p.diskOf(identity, id, nil))
	}
	p.volumeChanged(id)
}

// noteFormerName keeps the persistence ID of another framework's volume, which comes back without it.
func (p *Provider) noteFormerName(r *mesos.Resource) {
	if r.IsPersistent() && !naming.Labelled(r) {
		p.volumes.SetFormerName(r.VolumeID(), r.GetDisk().GetPersistence().GetId())
	}
}

// volumeChanged must be called after each change of a volume in the total. It keeps the volume's identity and its hold
// in step.
func (p *Provider) volumeChanged(id string) {
	p.reviewMove(id)
	r := p.ledger.Volume(id)
	if r == nil {
		return
	}
	p.volumes.Identify(r)
	if naming.Held(r) {
		p.holds.request()
	}
}

func (p *Provider) identifyAll() {
	for _, r := range p.ledger.Volumes() {
		p.volumes.Identify(r)
	}
}

// discoverVolumes fills a new or restored store from the plugin's listing. It comes before the
// subscription, because clients take a name that no subscribed provider has for a free one.
func (p *Provider) discoverVolumes() {
	p.ledger.SetDefaults(vendor(p.config.Info), p.config.Info.GetDefaultReservations())
	s := &p.survey
	if !s.listing.answered && !s.listing.asking {
		s.listing.request()
	}
	for !p.retired && !s.cannotList {
		if s.listing.answered {
			p.ledger.Revise(p.plan())
			p.useFindings()
			if !s.listing.inconclusive {
				break
			}
		}
		if err := errors.Join(s.listing.err, s.unusable); err != nil {
			p.noteTrouble(fmt.Errorf("%w: %w", errDiscovering, err))
		}
		p.changed.Wait(p.run, turn.Never)
	}
}

// confirmRestored compares each volume of a restored store with its identity, which may be newer.
func (p *Provider) confirmRestored() {
	delays := backoff.Delays{First: firstResurvey, Limit: defaultInterval, Rand: p.run.Rand()}
	for _, r := range p.ledger.Volumes() {
		// An old request to revert would send to the trash all that has been written since.
		for naming.HoldOf(r).Reason.Reshapes() {
			r = withoutRequest(r)
			p.ledger.Replace(r.VolumeID(), r)
		}
		p.volumes.Doubt(r.VolumeID())
		for !p.retired {
			err := p.followIdentity(r.VolumeID())
			if err == nil {
				break
			}
			p.noteTrouble(fmt.Errorf("the store was restored, and is being compared with the volumes: %w", err))
			turn.Sleep(p.run, delays.Next())
		}
	}
	if p.discoverVolumes(); !p.retired {
		p.tendHolds()
		p.ledger.Confirm()
	}
}

// followIdentity changes a volume in the total to agree with the identity beside its data. No operation may be at work
// on the volume.
func (p *Provider) followIdentity(id string) error {
	can, err := turn.Call(p.run, p.config.Plugin.Capabilities)
	if err != nil {
		return err
	}
	recalled := p.recall(id, can)
	switch r := p.ledger.Volume(id); {
	case r == nil:
	case errors.Is(recalled.err, volume.ErrNoVolume):
		p.volumes.Forget(id)
		p.replace(id, nil)
	case recalled.err != nil:
		return recalled.err
	case recalled.identity != nil:
		if !p.volumes.Describes(recalled.identity, r) {
			p.ledger.Replace(id, p.ledger.Returned(p.diskOf(recalled.identity, id, r.Source().GetMetadata())))
			p.survey.touch(id)
			p.changed.Broadcast()
		}
		p.adopt(id, recalled.identity)
	case recalled.damaged || p.volumes.NeedsIdentity(r) || naming.Held(r):
		// The owner is unknown, so hold the volume as unconfirmed. That also replaces any old request to purge it.
		p.replace(id, p.ledger.Hold(r, naming.Hold{Reason: naming.Unconfirmed}))
	}
	return nil
}

// changedHands is called when a volume's data turns out to have another identity. It gives the volume to that owner,
// once the work that noticed has ended.
func (p *Provider) changedHands(id string) {
	p.inLaneOf(id, func() {
		if err := p.followIdentity(id); err != nil {
			p.log.WithError(err).WithField("volume", id).Warn("Cannot give the volume to its new owner yet")
		}
	})
}

// inLaneOf runs work in the background, when no operation or publish is at work on the volume.
func (p *Provider) inLaneOf(id string, work func()) {
	p.lanes.enter(&ticket{
		lanes: []lane{{volumeID: id}},
		start: func(t *ticket) {
			p.run.Go(func() {
				work()
				p.lanes.leave(t)
			})
		},
		cancel: func(error) { p.inLaneOf(id, work) },
	})
}
