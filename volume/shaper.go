package volume

import (
	"context"
	"errors"
	"fmt"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/turn"
)

// Shaper is what a Plugin also has if it grows, copies or takes snapshots of volumes.
type Shaper interface {
	ControllerExpand(ctx context.Context, a csiclient.Attachment, bytes int64) (csiclient.Expansion, error)
	NodeExpand(ctx context.Context, a csiclient.Attachment, bytes int64) error
	CopyVolume(
		ctx context.Context, name string, bytes int64, class csiclient.Class, origin csiclient.Origin,
	) (csiclient.Volume, error)
	TakeSnapshots(context.Context, csiclient.SnapshotOrder) ([]csiclient.Snapshot, error)
	DeleteSnapshot(ctx context.Context, id string) error
	DeleteSnapshotGroup(ctx context.Context, id string, members []string) error
	ListSnapshots(context.Context) ([]csiclient.Snapshot, error)
}

// ErrUnsupported means that the plugin lacks a capability.
var ErrUnsupported = errors.New("its CSI plugin cannot")

// shaper waits for the plugin, and refuses one that is not able to do what is described.
func (m *Manager) shaper(what string, able func(csiclient.Capabilities) bool) (Shaper, csiclient.Capabilities, error) {
	can, err := m.capabilities(turn.Never)
	if err != nil {
		return nil, can, err
	}
	plugin, ok := m.config.Plugin.(Shaper)
	if !ok || !able(can) {
		return nil, can, fmt.Errorf("%w %s", ErrUnsupported, what)
	}
	return plugin, can, nil
}
