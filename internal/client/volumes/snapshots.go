package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// Snapshot is a snapshot as the commands print it. Its size is in bytes.
type Snapshot struct {
	Volume   string    `json:"volume"`
	Name     string    `json:"name"`
	Host     string    `json:"host"`
	Size     int64     `json:"size"`
	Taken    time.Time `json:"taken"`
	ID       string    `json:"id"`
	VolumeID string    `json:"volumeId"`
	// InTrash is set while its volume is in the trash.
	InTrash bool `json:"inTrash,omitempty"`
}

// SplitSnapshot reads VOLUME@NAME. A volume's ID may hold an @, and a snapshot's name cannot.
func SplitSnapshot(word string) (volume, name string, err error) {
	at := strings.LastIndexByte(word, '@')
	if at <= 0 || at == len(word)-1 {
		return "", "", fmt.Errorf("%q does not name a snapshot: write VOLUME@NAME, as stowage snapshot ls does", word)
	}
	return word[:at], word[at+1:], nil
}

// Snapshots lists the snapshots of the disks, each volume's oldest first. The error is of the hosts that were left out.
func (c *Client) Snapshots(ctx context.Context, disks []cluster.Disk) (all []Snapshot, err error) {
	byKey := map[cluster.VolumeKey]cluster.Disk{}
	var hosts []*cluster.Host
	for _, d := range disks {
		byKey[cluster.KeyOf(d.Resource)], hosts = d, append(hosts, d.Host)
	}
	for _, answer := range cluster.Each(withServe(slices.Compact(hosts)), func(host *cluster.Host) ([]node.Snapshot, error) {
		admin, err := c.Cluster.Admin(ctx, host)
		if err != nil {
			return nil, err
		}
		return admin.Snapshots(ctx)
	}) {
		if answer.Err != nil {
			err = errors.Join(err, fmt.Errorf("cannot list the snapshots on %s: %w", answer.Host.Name, answer.Err))
		}
		for _, s := range answer.Value {
			if d, wanted := byKey[cluster.VolumeKey{ProviderID: s.ProviderID, VolumeID: s.VolumeID}]; wanted {
				all = append(all, Snapshot{
					Volume: naming.Of(d.Resource), Name: s.Name, Host: d.Host.Name, Size: s.Bytes, Taken: s.Taken,
					ID: s.ID, VolumeID: s.VolumeID, InTrash: d.InTrash(),
				})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b Snapshot) int { return cmp.Compare(a.Volume, b.Volume) })
	return all, err
}

func (c *Client) snapshotOf(ctx context.Context, d cluster.Disk, name string) (Snapshot, error) {
	all, err := c.Snapshots(ctx, []cluster.Disk{d})
	if err != nil {
		return Snapshot{}, err
	}
	var names []string
	for _, s := range slices.Backward(all) {
		if names = append(names, s.Name); s.Name == name {
			return s, nil
		}
	}
	return Snapshot{}, fmt.Errorf("%s has no snapshot %q%s", Title(d), name, document.Suggest(name, names))
}

// SnapshotRequest asks for a snapshot of one volume, or of all of one member's.
type SnapshotRequest struct {
	Volume, Member string
	Where
	// Name may be empty, for the time.
	Name      string
	MaxFreeze time.Duration
	Detach    bool
}

// TakeSnapshot returns the job, whose Snapshot is the name.
func (c *Client) TakeSnapshot(ctx context.Context, request SnapshotRequest) (Job, error) {
	if request.Name != "" {
		if err := naming.CheckSnapshotName(request.Name); err != nil {
			return Job{}, err
		}
	}
	names := []string{request.Volume}
	if request.Member != "" {
		var err error
		if names, err = c.volumesOfMember(ctx, request.Member); err != nil {
			return Job{}, err
		}
	}
	hosts, err := c.Cluster.Hosts(ctx)
	if err != nil {
		return Job{}, err
	}
	disks := make([]cluster.Disk, len(names))
	for i, name := range names {
		if disks[i], err = c.findWhole(hosts, name, request.Where); err != nil {
			return Job{}, err
		}
		if disks[i].Provider != disks[0].Provider {
			return Job{}, fmt.Errorf("the volumes %s and %s have different providers, so no snapshot can catch both at one instant",
				names[0], name)
		}
	}
	order := node.JobRequest{Kind: node.TakeSnapshot, Snapshot: request.Name, MaxFreeze: request.MaxFreeze}
	job, err := c.StartJob(ctx, order, request.Detach, disks...)
	if err != nil {
		err = fmt.Errorf("cannot take a snapshot of %s: %w", strings.Join(names, " and "), err)
	}
	return job, err
}

func (c *Client) volumesOfMember(ctx context.Context, member string) ([]string, error) {
	scheduler, err := c.Cluster.Scheduler(ctx)
	if err != nil {
		return nil, err
	}
	services, err := scheduler.Services(ctx)
	if err != nil {
		return nil, err
	}
	var known []string
	for _, service := range services {
		for _, m := range service.Members {
			if known = append(known, m.Name); m.Name != member {
				continue
			}
			if len(m.Volumes) == 0 {
				return nil, fmt.Errorf("%s has no volumes", member)
			}
			return m.Volumes, nil
		}
	}
	return nil, fmt.Errorf("there is no member %q%s", member, document.Suggest(member, known))
}

// RemoveSnapshot deletes a snapshot for good.
func (c *Client) RemoveSnapshot(ctx context.Context, word string, where Where, detach bool) (Job, error) {
	volume, name, err := SplitSnapshot(word)
	if err != nil {
		return Job{}, err
	}
	hosts, err := c.Cluster.Hosts(ctx)
	if err != nil {
		return Job{}, err
	}
	d, err := Lookup(c.Cluster.Owner, hosts, volume, where)
	if err != nil {
		return Job{}, err
	}
	job, err := c.StartJob(ctx, node.JobRequest{Kind: node.RemoveSnapshot, Snapshot: name}, detach, d)
	if err != nil {
		err = fmt.Errorf("cannot remove %s: %w", word, err)
	}
	return job, err
}

// findWhole is Find for a volume that must be finished, and in the care of stowage serve.
func (c *Client) findWhole(hosts []*cluster.Host, name string, where Where) (cluster.Disk, error) {
	d, err := Find(c.Cluster.Owner, hosts, name, where)
	switch {
	case err != nil:
		return d, err
	case framework.StageOf(d.Resource) != framework.Complete:
		return d, fmt.Errorf("%s is only half made: finish it with stowage volume create", Title(d))
	case !d.Provider.Advertises():
		return d, fmt.Errorf("the provider of %s is not run by stowage serve, and cannot do that", Title(d))
	}
	return d, nil
}

// CopyOf completes a request for a volume that starts as a copy of another, or of its snapshot if one is named.
func (c *Client) CopyOf(ctx context.Context, request Request, volume, snapshot string) (Request, error) {
	hosts, err := c.Cluster.Hosts(ctx)
	if err != nil {
		return request, err
	}
	d, err := c.findWhole(hosts, volume, Where{Provider: request.Provider})
	if err != nil {
		if d, err = c.findWhole(hosts, volume, Where{request.Host, request.Provider}); err != nil {
			return request, err
		}
	}
	least := max(d.Bytes(), c.Cluster.Detail(ctx, d).Bytes)
	if snapshot != "" {
		s, err := c.snapshotOf(ctx, d, snapshot)
		if err != nil {
			return request, err
		}
		least = s.Size
	}
	switch profile := d.Source().GetProfile(); {
	case request.Host != "" && !d.Host.Is(request.Host), request.Profile != "" && request.Profile != profile:
		return request, fmt.Errorf("a copy is made beside %s, on %s and with the profile %s", Title(d), d.Host.Name, profile)
	case request.Bytes > 0 && request.Bytes < least:
		return request, fmt.Errorf("a copy of %s needs at least %s", Title(d), size.Format(least))
	}
	request.Bytes, request.Profile = max(request.Bytes, least), d.Source().GetProfile()
	request.Host, request.Provider = d.Host.ID.GetValue(), d.Provider.Info.GetName()
	request.Block = d.Source().GetType() == mesos.Resource_DiskInfo_Source_BLOCK
	request.Origin.VolumeID, request.Origin.Snapshot = d.VolumeID(), snapshot
	return request, nil
}
