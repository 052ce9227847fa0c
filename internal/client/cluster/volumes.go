package cluster

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// detailLimit bounds the wait for what only admin APIs know, which a listing can do without.
const detailLimit = 3 * time.Second

// The states of a Volume.
const (
	StateAvailable  = "available"
	StateInUse      = "in-use"
	StateCreating   = "creating"
	StateRemoving   = "removing"
	StateIncomplete = "incomplete"
	StateUnnamed    = "unnamed"
	StateImportable = "importable"

	StateResizing  = "resizing"
	StateRenaming  = "renaming"
	StateReverting = "reverting"
	StateFilling   = "filling"
	StateMoving    = "moving"

	StateTrash       = "trash"
	StatePurging     = "purging"
	StateRestoring   = "restoring"
	StateWithheld    = "withheld"
	StateSuperseded  = "superseded"
	StateUnconfirmed = "unconfirmed"
)

var heldStates = map[naming.Reason]string{
	naming.Delete: StateRemoving, naming.Trash: StateTrash, naming.Purge: StatePurging, naming.Undelete: StateRestoring,
	naming.Withheld: StateWithheld, naming.Superseded: StateSuperseded, naming.Unconfirmed: StateUnconfirmed,
	naming.Resize: StateResizing, naming.Rename: StateRenaming, naming.Revert: StateReverting,
	naming.Filling: StateFilling, naming.Move: StateMoving,
}

const (
	// Healthy is the Health of a volume of which its host knows nothing bad.
	Healthy = "ok"
	// PluginNotReady is the Health of each volume of such a plugin, as when its pool is missing.
	PluginNotReady = "its plugin is not ready"
)

// Volume is a volume as the volume commands print it. Sizes are in bytes.
type Volume struct {
	Name    string `json:"name"`
	Host    string `json:"host"`
	Profile string `json:"profile"`
	Size    int64  `json:"size"`
	// Used and the three that follow are nil if the host could not be asked or does not know.
	Used       *int64 `json:"used"`
	Available  *int64 `json:"available"`
	InodesUsed *int64 `json:"inodesUsed"`
	InodesFree *int64 `json:"inodesFree"`

	State string `json:"state"`
	Task  string `json:"task"`
	// Health is Healthy, the trouble in words, or "" if the host could not be asked.
	Health string `json:"health"`

	ID         string            `json:"id"`
	Type       string            `json:"type"`
	Role       string            `json:"role"`
	AgentID    string            `json:"agentId"`
	Provider   string            `json:"provider"`
	ProviderID string            `json:"providerId"`
	Plugin     string            `json:"plugin"`
	Metadata   map[string]string `json:"metadata,omitempty"`
	CSIState   string            `json:"csiState,omitempty"`
	Path       string            `json:"path,omitempty"`
	FormerName string            `json:"formerName,omitempty"`
	// SnapshotSize is what its snapshots count for against the pool.
	SnapshotSize int64          `json:"snapshotSize,omitempty"`
	AutoGrow     *node.AutoGrow `json:"autoGrow,omitempty"`
	// Deleted is when the volume went to the trash, and Expires when its time there is up.
	Deleted time.Time `json:"deleted,omitzero"`
	Expires time.Time `json:"expires,omitzero"`

	// Hold is for those who judge the volume. State has what it means to a user.
	Hold naming.Hold `json:"-"`
}

// UsePercent is the use of the volume's space as df shows it, or -1 if that is not known.
func (v Volume) UsePercent() int { return percentUsed(v.Used, v.Available) }

// InodePercent is UsePercent for inodes.
func (v Volume) InodePercent() int { return percentUsed(v.InodesUsed, v.InodesFree) }

// percentUsed rounds up, since a full filesystem may keep a few blocks that no write can get.
func percentUsed(used, free *int64) int {
	if used == nil || free == nil || *used+*free <= 0 {
		return -1
	}
	return int(math.Ceil(100 * float64(*used) / (float64(*used) + float64(*free))))
}

// Describe returns what the disk alone tells of a volume.
func Describe(d Disk) Volume {
	source := d.Source()
	v := Volume{
		Name:       cmp.Or(framework.NameOf(d.Resource), naming.Of(d.Resource)),
		Hold:       d.Hold(),
		Host:       d.Host.Name,
		Profile:    source.GetProfile(),
		Size:       d.Bytes(),
		ID:         d.VolumeID(),
		Type:       source.GetType().String(),
		Role:       naming.Reservation(d.Resource).GetRole(),
		AgentID:    d.Host.ID.GetValue(),
		Provider:   d.Provider.Info.GetName(),
		ProviderID: d.GetProviderId().GetValue(),
		Plugin:     source.GetVendor(),
		Metadata:   source.GetMetadata().Map(),
	}
	if d.InTrash() {
		v.Deleted, v.Expires = v.Hold.Since, v.Hold.Until
	}
	switch stage := framework.StageOf(d.Resource); {
	case d.Outranked():
		v.State = StateSuperseded
	case v.Hold.Reason != "":
		v.State = cmp.Or(heldStates[v.Hold.Reason], string(v.Hold.Reason))
	case v.Name == "" && stage == framework.Reserved:
		v.State = StateImportable
	case v.Name == "":
		v.State = StateUnnamed
	case stage != framework.Complete:
		v.State = StateIncomplete
	default:
		v.State = StateAvailable
	}
	return v
}

// Volumes describes those of the disks that are volumes or have a name, sorted by name, the unnamed last.
func (c *Cluster) Volumes(ctx context.Context, disks []Disk) ([]Volume, error) {
	work, err := c.Work(ctx)
	if err != nil {
		return nil, err
	}
	return work.Volumes(disks, c.details(ctx, onlyVolumes(disks))), nil
}

func onlyVolumes(disks []Disk) []Disk {
	return slices.DeleteFunc(slices.Clone(disks), func(d Disk) bool {
		return d.VolumeID() == "" && !framework.Labelled(d.Resource)
	})
}

// Work is what the master has under way.
type Work struct {
	Tasks      []*mesos.Task
	Operations []*mesos.Operation
}

// Work asks the master for its tasks and operations.
func (c *Cluster) Work(ctx context.Context) (work Work, err error) {
	if work.Tasks, err = c.Tasks(ctx); err == nil {
		work.Operations, err = c.Operations(ctx)
	}
	return work, err
}

// Volumes is Cluster.Volumes for a caller that has asked the hosts itself.
func (w Work) Volumes(disks []Disk, details map[VolumeKey]node.Volume) []Volume {
	users, changing := Users(w.Tasks), changingStates(w.Operations)
	var volumes []Volume
	for _, d := range onlyVolumes(disks) {
		v, key := Describe(d), KeyOf(d.Resource)
		if len(changing) > 0 {
			v.State = cmp.Or(changing[d.Kind()], v.State)
		}
		if tasks := users[key]; len(tasks) > 0 {
			if v.Task = tasks[0].GetName(); !d.Outranked() {
				v.State = StateInUse
			}
		}
		if detail, ok := details[key]; ok {
			v.Used, v.Health = detail.UsedBytes, cmp.Or(detail.Problem, Healthy)
			v.Available, v.InodesUsed, v.InodesFree = detail.Available, detail.InodesUsed, detail.InodesFree
			v.Size, v.SnapshotSize, v.AutoGrow = max(v.Size, detail.Bytes), detail.SnapshotBytes, detail.AutoGrow
			v.CSIState, v.Path, v.FormerName = detail.State, detail.Path, detail.FormerName
		}
		volumes = append(volumes, v)
	}
	const last = "\xff"
	slices.SortFunc(volumes, func(a, b Volume) int {
		return cmp.Or(cmp.Compare(cmp.Or(a.Name, last), cmp.Or(b.Name, last)), cmp.Compare(a.Host, b.Host),
			cmp.Compare(a.ID, b.ID))
	})
	return volumes
}

// changingStates gives a state to each disk that a pending operation is making or removing.
func changingStates(operations []*mesos.Operation) map[mesos.Kind]string {
	states := map[mesos.Kind]string{}
	for _, op := range operations {
		var state string
		switch op.GetInfo().GetType() {
		case mesos.Offer_Operation_CREATE_DISK, mesos.Offer_Operation_CREATE:
			state = StateCreating
		case mesos.Offer_Operation_DESTROY_DISK, mesos.Offer_Operation_DESTROY:
			state = StateRemoving
		}
		if state != "" && !op.GetLatestStatus().GetState().Terminal() {
			for _, r := range slices.Concat(op.GetInfo().Consumed(), op.GetInfo().Converted()) {
				states[r.Upgraded().Kind()] = state
			}
		}
	}
	return states
}

// Detail is what a volume's host knows of it. It is empty if the host cannot be asked.
func (c *Cluster) Detail(ctx context.Context, d Disk) node.Volume {
	return c.details(ctx, []Disk{d})[KeyOf(d.Resource)]
}

func (c *Cluster) details(ctx context.Context, disks []Disk) map[VolumeKey]node.Volume {
	ctx, cancel := context.WithTimeout(ctx, detailLimit)
	defer cancel()
	var hosts []*Host
	for _, d := range disks {
		hosts = append(hosts, d.Host)
	}
	details := map[VolumeKey]node.Volume{}
	for _, answer := range Each(slices.Compact(hosts), func(host *Host) ([]node.Volume, error) { return c.volumesOn(ctx, host) }) {
		for _, v := range answer.Value {
			details[VolumeKey{v.ProviderID, v.ID}] = v
		}
	}
	return details
}

func (c *Cluster) volumesOn(ctx context.Context, host *Host) ([]node.Volume, error) {
	admin, err := c.Node(ctx, host)
	if err != nil {
		return nil, err
	}
	return admin.Details(ctx)
}

// Details returns what the host knows of its volumes. A plugin that is not ready is a problem of each of its volumes.
func (n Node) Details(ctx context.Context) ([]node.Volume, error) {
	volumes, err := n.Volumes(ctx)
	for i, v := range volumes {
		if slices.ContainsFunc(n.Greeting.Providers, func(p node.Provider) bool {
			return p.ID == v.ProviderID && !p.Plugin.Ready
		}) {
			volumes[i].Problem = cmp.Or(v.Problem, PluginNotReady)
		}
	}
	return volumes, err
}
