package worker

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/provider"
	"github.com/stowage/stowage/volume"
)

// gather joins the answers of the providers that are running. Status tells of the others.
func gather[T any](ctx context.Context, d *daemon, question func(*instance, *provider.Provider) []T) []T {
	instances := d.running()
	answers := make([][]T, len(instances))
	var asking sync.WaitGroup
	for n, i := range instances {
		asking.Go(func() { answers[n], _ = ask(ctx, i, func(p *provider.Provider) []T { return question(i, p) }) })
	}
	asking.Wait()
	return append([]T{}, slices.Concat(answers...)...)
}

func (d *daemon) volumes(ctx context.Context, withUse bool) []node.Volume {
	return gather(ctx, d, func(i *instance, p *provider.Provider) (described []node.Volume) {
		for _, v := range p.Volumes(withUse) {
			described = append(described, i.describeVolume(v, p.ID()))
		}
		return described
	})
}

func (i *instance) describeVolume(v volume.Description, providerID string) node.Volume {
	described := node.Volume{
		Provider: i.config.Info.GetName(), ProviderID: providerID,
		ID: v.ID, Name: v.Name, State: v.State, Path: v.Path, Problem: v.Problem,
		FormerName: v.FormerName, Undeletable: v.Undeletable,
		Bytes: v.Bytes, SnapshotBytes: v.SnapshotBytes, FilesystemBehind: v.FilesystemBehind, Lineage: v.Lineage,
	}
	if r := v.AutoGrow; r != nil {
		described.AutoGrow = &node.AutoGrow{
			AtPercent: r.GetAtPercent(), ByPercent: r.GetByPercent(), ByBytes: r.GetByBytes(), LimitBytes: r.GetLimitBytes(),
		}
	}
	if v.Stats != nil && v.Stats.Bytes.Known() {
		described.UsedBytes, described.Available = &v.Stats.Bytes.Used, &v.Stats.Bytes.Available
	}
	if v.Stats != nil && v.Stats.Inodes.Known() {
		described.InodesUsed, described.InodesFree = &v.Stats.Inodes.Used, &v.Stats.Inodes.Available
	}
	return described
}

func (d *daemon) operations(ctx context.Context) []node.Operation {
	all := gather(ctx, d, func(i *instance, p *provider.Provider) (described []node.Operation) {
		for _, op := range p.Operations() {
			described = append(described, i.describeOperation(op))
		}
		return described
	})
	slices.SortStableFunc(all, func(a, b node.Operation) int { return a.Started.Compare(b.Started) })
	return all
}

func (i *instance) describeOperation(op provider.Operation) node.Operation {
	return node.Operation{
		Provider: i.config.Info.GetName(), UUID: op.UUID, ID: op.ID, FrameworkID: op.FrameworkID,
		Type: op.Type.String(), State: strings.TrimPrefix(op.State.String(), "OPERATION_"),
		VolumeID: op.VolumeID, Bytes: op.Bytes, Message: op.Message, Started: op.Started, Ended: op.Ended,
	}
}
