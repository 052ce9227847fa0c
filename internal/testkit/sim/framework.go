package sim

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

const role = "storage"

// launch is a task on one persistent volume.
type launch struct {
	uuid   *mesos.UUID
	volume *mesos.Resource
	// sabotaged means that the volume was unmounted, or failed, while it was being published.
	sabotaged      bool
	running, ended bool
}

// write is a file that a task left on a volume.
type write struct {
	persistenceID string
	// role owned the volume then. names are those that it had then, or was given since.
	role  string
	names []string
	// ours means that Stowage had named the volume.
	ours bool
	// providerID and storesLost are those of the time of the write.
	providerID string
	storesLost int
	// inherited data is another framework's, from before the provider's ID. It goes to whoever in the role imports the volume.
	inherited bool
	// copied data came from a clone or a revert.
	copied bool
	// mayGoAt is when the data may be erased because of a hold, or zero.
	mayGoAt time.Time
	// rescuedAfter is the world's storesLost, plus one, when the data was last seen out of the trash. Otherwise it is 0.
	rescuedAfter int
}

func (op *operation) String() string {
	return fmt.Sprintf("%s(%s)", op.info.GetType(), op.info.GetId().GetValue())
}

type resourceList []*mesos.Resource

func (l resourceList) String() string {
	var parts []string
	for _, r := range l {
		parts = append(parts, r.Describe())
	}
	return "[" + strings.Join(parts, "; ") + "]"
}

func (c *cluster) newUUID() *mesos.UUID {
	c.world.serial++
	return &mesos.UUID{Value: binary.BigEndian.AppendUint64([]byte{0, 0, 0, 0, 0, 0, 0x40, 0}, uint64(c.world.serial))}
}

// available is the total, less what operations and tasks have.
func (c *cluster) available() (resources []*mesos.Resource) {
	var free mesos.ResourceSet
	free.Add(c.total.List()...)
	for _, op := range c.operations {
		if op.unapplied {
			c.world.require(free.Subtract(op.info.Consumed()...) == nil,
				"the source of the pending %s has left the total", op)
		}
	}
	for _, r := range free.List() {
		if !slices.ContainsFunc(c.tasks, func(l *launch) bool { return l.volume.VolumeID() == r.VolumeID() }) {
			resources = append(resources, r.AllocatedTo(role))
		}
	}
	return resources
}

// offer is what a framework may use now.
func (c *cluster) offer() []*mesos.Resource { return slices.DeleteFunc(c.available(), naming.Held) }

// apply sends an operation, and applies a speculative one at once, as Mesos does.
func (c *cluster) apply(info *mesos.Offer_Operation) *operation {
	op := &operation{uuid: c.newUUID(), info: info, providerID: c.providerID, unapplied: !info.Speculative()}
	info.Id = &mesos.OperationID{Value: new(fmt.Sprint(c.world.serial))}
	c.world.note("a framework sends %s on %s", op, resourceList(info.Consumed()))
	if info.Speculative() {
		c.world.require(c.total.Subtract(info.Consumed()...) == nil, "the scenario's %s does not fit the offer", op)
		c.total.Add(info.Converted()...)
	}
	for _, r := range info.GetDestroy().GetVolumes() {
		if v := c.world.plugin.volumes[r.VolumeID()]; v != nil {
			op.doomed = append(op.doomed, v.data...)
		}
	}
	c.world.noteWishes(op)
	delete(c.owned, info.GetDestroyDisk().GetSource().VolumeID())
	c.operations = append(c.operations, op)
	c.emit(&resourceprovider.Event{
		Type: resourceprovider.Event_APPLY_OPERATION.Enum(),
		ApplyOperation: &resourceprovider.Event_ApplyOperation{
			FrameworkId: &mesos.FrameworkID{
				Value: new("framework"),
			},
			Info:                info,
			OperationUuid:       op.uuid,
			ResourceVersionUuid: c.version,
		},
	})
	return op
}

// createDisk makes a disk from part of a pool, or imports a volume under the profile.
func (c *cluster) createDisk(
	source *mesos.Resource,
	target mesos.Resource_DiskInfo_Source_Type,
	profile string,
) *operation {
	create := &mesos.Offer_Operation_CreateDisk{Source: source, TargetType: &target}
	if !source.IsPool() {
		create.TargetProfile = &profile
	}
	return c.apply(&mesos.Offer_Operation{Type: mesos.Offer_Operation_CREATE_DISK.Enum(), CreateDisk: create})
}

func (c *cluster) destroyDisk(disk *mesos.Resource) *operation {
	return c.apply(
		&mesos.Offer_Operation{
			Type:        mesos.Offer_Operation_DESTROY_DISK.Enum(),
			DestroyDisk: &mesos.Offer_Operation_DestroyDisk{Source: disk},
		},
	)
}

// reserve refines the reservation of each resource to a child role.
func (c *cluster) reserve(resources ...*mesos.Resource) *operation {
	reserve := &mesos.Offer_Operation_Reserve{}
	for _, r := range resources {
		r = r.Clone()
		r.Reservations = append(
			r.Reservations,
			&mesos.Resource_ReservationInfo{
				Type: mesos.Resource_ReservationInfo_DYNAMIC.Enum(),
				Role: new(role + "/child"),
			},
		)
		reserve.Resources = append(reserve.Resources, r)
	}
	return c.apply(&mesos.Offer_Operation{Type: mesos.Offer_Operation_RESERVE.Enum(), Reserve: reserve})
}

// name reserves a resource under a name, as Stowage's own commands do.
func (c *cluster) name(r *mesos.Resource) *operation { return c.nameCopy(r, naming.Origin{}) }

func (c *cluster) nameCopy(r *mesos.Resource, origin naming.Origin) *operation {
	named := r.Clone()
	named.Reservations = append(named.Reservations, &mesos.Resource_ReservationInfo{
		Type:   mesos.Resource_ReservationInfo_DYNAMIC.Enum(),
		Role:   new(role + "/volumes"),
		Labels: naming.Labels(fmt.Sprint("n", c.world.serial+1), c.world.now),
	})
	origin.Mark(named.LastReservation())
	return c.apply(
		&mesos.Offer_Operation{
			Type:    mesos.Offer_Operation_RESERVE.Enum(),
			Reserve: &mesos.Offer_Operation_Reserve{Resources: []*mesos.Resource{named}},
		},
	)
}

// hold is an operator's RESERVE_RESOURCES that adds a hold.
func (c *cluster) hold(r *mesos.Resource, hold naming.Hold) *operation {
	source := r.Unallocated()
	return c.apply(
		&mesos.Offer_Operation{Type: mesos.Offer_Operation_RESERVE.Enum(), Reserve: &mesos.Offer_Operation_Reserve{
			Source: []*mesos.Resource{source}, Resources: []*mesos.Resource{hold.On(source, uint64(c.world.serial))},
		}},
	)
}

func (c *cluster) unreserve(resources ...*mesos.Resource) *operation {
	return c.apply(
		&mesos.Offer_Operation{
			Type:      mesos.Offer_Operation_UNRESERVE.Enum(),
			Unreserve: &mesos.Offer_Operation_Unreserve{Resources: resources},
		},
	)
}

// persist is CREATE.
func (c *cluster) persist(disk *mesos.Resource) *operation {
	disk = disk.Clone()
	disk.Disk.Persistence = &mesos.Resource_DiskInfo_Persistence{Id: new(fmt.Sprint("p", c.world.serial+1))}
	disk.Disk.Volume = &mesos.Volume{ContainerPath: new("data"), Mode: mesos.Volume_RW.Enum()}
	return c.apply(
		&mesos.Offer_Operation{
			Type:   mesos.Offer_Operation_CREATE.Enum(),
			Create: &mesos.Offer_Operation_Create{Volumes: []*mesos.Resource{disk}},
		},
	)
}

// unpersist is DESTROY.
func (c *cluster) unpersist(volumes ...*mesos.Resource) *operation {
	return c.apply(
		&mesos.Offer_Operation{
			Type:    mesos.Offer_Operation_DESTROY.Enum(),
			Destroy: &mesos.Offer_Operation_Destroy{Volumes: volumes},
		},
	)
}

// launch starts a task that checks the volume's files and adds one. The event names the volumes of all tasks, its own first.
func (c *cluster) launch(volume *mesos.Resource) *launch {
	l := &launch{uuid: c.newUUID(), volume: volume}
	c.tasks = append(c.tasks, l)
	c.world.note("a task needs %s", resourceList{volume})
	publish := &resourceprovider.Event_PublishResources{Uuid: l.uuid, Resources: []*mesos.Resource{volume}}
	for _, task := range c.tasks[:len(c.tasks)-1] {
		publish.Resources = append(publish.Resources, task.volume)
	}
	c.emit(&resourceprovider.Event{Type: resourceprovider.Event_PUBLISH_RESOURCES.Enum(), PublishResources: publish})
	return l
}

func (c *cluster) published(answer *resourceprovider.Call_UpdatePublishResourcesStatus) {
	at := slices.IndexFunc(c.tasks, func(l *launch) bool { return !l.running && l.uuid.Text() == answer.GetUuid().Text() })
	if at < 0 {
		return
	}
	l := c.tasks[at]
	c.world.note("publishing %s: %s", l.volume.VolumeID(), answer.GetStatus())
	if answer.GetStatus() != resourceprovider.Call_UpdatePublishResourcesStatus_OK || l.sabotaged {
		c.endTask(l)
		return
	}
	l.running = true
	if v := c.world.checkLaunch(l); v != nil {
		file := &write{
			persistenceID: l.volume.GetDisk().GetPersistence().GetId(),
			role:          l.volume.LastReservation().GetRole(),
		}
		file.providerID, file.storesLost = c.providerID, c.world.storesLost
		file.names, file.ours = []string{naming.Of(l.volume)}, naming.Labelled(l.volume)
		v.data = append(v.data, file)
	}
}

func (c *cluster) endTask(l *launch) {
	l.ended = true
	c.tasks = slices.DeleteFunc(c.tasks, func(other *launch) bool { return other == l })
}

func (c *cluster) inUse(id string) bool {
	return slices.ContainsFunc(c.tasks, func(l *launch) bool { return l.running && l.volume.VolumeID() == id })
}
