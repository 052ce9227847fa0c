package volume

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/mountdir"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
)

// statsPatience is short, because other work on the volume waits meanwhile.
const statsPatience = 2 * time.Second

// Description is what is known of a volume beyond what Mesos shows.
type Description struct {
	ID string
	// Name is empty unless the provider has filled it in.
	Name string
	// State is one of the ten states, or empty for a pre-existing volume that was never imported.
	State string
	// Path is where a published volume is mounted.
	Path string
	// Problem is the last error, or the plugin's word that the volume is abnormal.
	Problem string
	// FormerName is the persistence ID that another framework's volume had before it came back RAW.
	FormerName string
	// Lineage names the data through renames and reverts. It is empty until something has needed it.
	Lineage string
	// Bytes is the true size, and SnapshotBytes what its snapshots count for. The provider fills in the first.
	Bytes, SnapshotBytes int64
	// FilesystemBehind means that the filesystem has yet to grow to that size.
	FilesystemBehind bool
	AutoGrow         *record.AutoGrow
	// Undeletable means that the plugin was asked, and cannot delete volumes.
	Undeletable bool
	// Stats is nil unless the plugin was asked, and could tell.
	Stats *csiclient.Stats
}

// Describe tells what is known of a volume, without asking the plugin.
func (m *Manager) Describe(id string) Description {
	described := Description{ID: id}
	v := m.volumes[id]
	if v == nil {
		return described
	}
	described.State, described.FormerName = v.GetState().String(), string(v.GetFormerName())
	described.Lineage, described.FilesystemBehind, described.AutoGrow = v.GetLineage(), v.GetFilesystemBehind(), v.GetAutoGrow()
	for _, s := range m.snapshots[v.GetLineage()] {
		described.SnapshotBytes += s.GetBytes()
	}
	if v.GetState() == record.State_PUBLISHED {
		_, described.Path = m.config.Host.Paths(id)
	}
	if problem := cmp.Or(v.problem, v.copyProblem); problem != nil {
		described.Problem = problem.Error()
	}
	return described
}

// Stats asks the plugin about a published volume. It returns false if the
// plugin cannot tell, or if other work on the volume is running.
func (m *Manager) Stats(id string, can csiclient.Capabilities) (csiclient.Stats, bool) {
	v := m.volumes[id]
	if !can.VolumeStats || v == nil {
		return csiclient.Stats{}, false
	}
	// A scrape and a listing may ask at the same time, and both need an answer.
	v.idle.Await(m.run, m.run.Now().Add(statsPatience), func() bool { return !v.measuring })
	if v.busy || v.measuring || v.GetState() != record.State_PUBLISHED {
		return csiclient.Stats{}, false
	}
	attachment := m.attachment(v, can)
	v.busy, v.measuring = true, true
	stats, err := turn.Call(m.run, func(ctx context.Context) (csiclient.Stats, error) {
		ctx, cancel := context.WithTimeout(ctx, statsPatience)
		defer cancel()
		return m.config.Plugin.VolumeStats(ctx, attachment)
	})
	// Release the volume first. The check blocks while the filesystem is frozen, and must not hold up the unmount that
	// thaws it.
	v.busy = false
	v.idle.Broadcast()
	if failure := m.checkHealth(v); errors.Is(failure, mountdir.ErrFailed) {
		stats, err = csiclient.Stats{Problem: failure.Error() + "; it is mounted afresh for its next task"}, nil
	}
	v.measuring = false
	v.idle.Broadcast()
	return stats, err == nil
}
