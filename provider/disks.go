package provider

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

const takenPoll = 50 * time.Millisecond

func profileOf(create *mesos.Offer_Operation_CreateDisk) string {
	return cmp.Or(create.GetSource().Source().GetProfile(), create.GetTargetProfile())
}

func (p *Provider) classFor(create *mesos.Offer_Operation_CreateDisk) (*record.Class, error) {
	name, target := profileOf(create), create.GetTargetType()
	class := p.profiles[name]
	switch {
	case create.GetSource().Source().GetType() != mesos.Resource_DiskInfo_Source_RAW:
		return nil, fmt.Errorf("CREATE_DISK needs a RAW source, not %s", create.GetSource().Describe())
	case name == "":
		return nil, errors.New("importing a volume needs a target profile")
	case class == nil:
		return nil, fmt.Errorf("this provider has no profile %q", name)
	case target == mesos.Resource_DiskInfo_Source_MOUNT && class.GetCapability().GetMount() != nil,
		target == mesos.Resource_DiskInfo_Source_BLOCK && class.IsBlock():
		return class, nil
	default:
		return nil, fmt.Errorf("the access type of profile %q cannot give a %s disk", name, target)
	}
}

func (p *Provider) createDisk(op *record.Operation, resumed bool) ([]*mesos.Resource, error) {
	create := op.GetInfo().GetCreateDisk()
	disk := create.GetSource().Clone()
	source := disk.Source()
	if disk.IsPool() {
		// A resumed operation goes on even if it is too large now, because the plugin may have made its volume already.
		if err := p.checkSize(op); err != nil && !resumed {
			return nil, err
		}
		made, err := p.makeVolume(op, disk.Bytes())
		if err != nil {
			return nil, err
		}
		source.Id, source.Metadata = &made.ID, mesos.LabelsOf(made.Context)
	} else if err := p.volumes.Import(disk.VolumeID(), source.GetMetadata().Map(), op.GetClass()); err != nil {
		return nil, err
	}
	source.Type, source.Profile = create.TargetType, new(profileOf(create))
	if create.GetTargetType() == mesos.Resource_DiskInfo_Source_MOUNT {
		source.Mount = p.mountRoot()
	}
	return []*mesos.Resource{disk}, nil
}

func (p *Provider) makeVolume(op *record.Operation, bytes int64) (csiclient.Volume, error) {
	if op.GetOrigin() == nil {
		return p.volumes.Create(op.GetUuid().Text(), bytes, op.GetClass(), p.taken)
	}
	return p.volumes.Copy(op.GetUuid().Text(), bytes, op.GetClass(), op.GetOrigin(), p.taken)
}

// mountRoot tells the agent where, below its work directory, it finds this provider's volumes.
func (p *Provider) mountRoot() *mesos.Resource_DiskInfo_Source_Mount {
	plugin := p.config.Info.GetStorage().GetPlugin()
	return &mesos.Resource_DiskInfo_Source_Mount{
		Root: new("./" + path.Join("csi", plugin.GetType(), plugin.GetName(), "mounts")),
	}
}

// taken reports whether a volume ID is in use. It first waits for any work on that ID, which may be a deletion that
// frees it.
func (p *Provider) taken(id string) bool {
	for p.lanes.busy(id) {
		turn.Sleep(p.run, takenPoll)
	}
	return p.ledger.Volume(id) != nil
}

// checkSize refuses a disk above the plugin's limit. The limit may have risen since the last survey.
func (p *Provider) checkSize(op *record.Operation) error {
	source := op.GetInfo().GetCreateDisk().GetSource()
	exceeds := func(limit int64) bool { return limit > 0 && source.Bytes() > limit }
	if !exceeds(p.survey.maxVolumeBytes[source.Source().GetProfile()]) {
		return nil
	}
	capacity, err := p.getCapacity(op.GetClass())
	if err == nil && exceeds(capacity.MaxVolumeBytes) {
		return fmt.Errorf("the plugin makes no volume of more than %d bytes, and %d were asked for",
			capacity.MaxVolumeBytes, source.Bytes())
	}
	return nil
}

func (p *Provider) destroyDisk(op *record.Operation) ([]*mesos.Resource, error) {
	raw := op.GetInfo().GetDestroyDisk().GetSource().Clone()
	// The pool may get back another amount than the disk's size.
	uneven := p.volumes.Imported(raw.VolumeID()) || p.volumes.Lineage(raw.VolumeID()) != "" || p.volumes.Bytes(raw) > raw.Bytes()
	deleted, err := p.volumes.Destroy(raw.VolumeID())
	if err != nil {
		return nil, err
	}
	source := raw.Source()
	source.Type, source.Mount = mesos.Resource_DiskInfo_Source_RAW.Enum(), nil
	if !deleted {
		source.Profile = nil
		return []*mesos.Resource{raw}, nil
	}
	known := p.profiles[source.GetProfile()] != nil
	if uneven || !known {
		// The pool that gets the freed space is unknown until the next GetCapacity, so ask now.
		p.Reconcile()
	}
	if !known {
		return nil, nil
	}
	source.Id, source.Metadata = nil, nil
	return []*mesos.Resource{raw}, nil
}
