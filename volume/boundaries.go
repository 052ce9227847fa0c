package volume

import (
	"context"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/record"
)

// Plugin is what the manager needs of a csiclient.Client. Each method makes one attempt.
type Plugin interface {
	Capabilities(context.Context) (csiclient.Capabilities, error)
	CreateVolume(ctx context.Context, name string, bytes int64, class csiclient.Class) (csiclient.Volume, error)
	DeleteVolume(ctx context.Context, id string) error
	ValidateVolume(ctx context.Context, id string, volumeContext map[string]string, class csiclient.Class) error
	ControllerPublish(context.Context, csiclient.Attachment) (map[string]string, error)
	ControllerUnpublish(context.Context, csiclient.Attachment) error
	NodeStage(context.Context, csiclient.Attachment) error
	NodeUnstage(context.Context, csiclient.Attachment) error
	NodePublish(context.Context, csiclient.Attachment) error
	NodeUnpublish(context.Context, csiclient.Attachment) error
	VolumeStats(context.Context, csiclient.Attachment) (csiclient.Stats, error)
	SetIdentity(ctx context.Context, id string, identity []byte) error
	Identity(ctx context.Context, id string) ([]byte, error)
}

// Host is the part of the filesystem in which volumes are mounted.
type Host interface {
	// Paths returns a volume's staging path and target path.
	Paths(id string) (staging, target string)
	// Prepare makes the directories that the plugin expects.
	Prepare(v *record.Volume, can csiclient.Capabilities) error
	// Inspect identifies what is mounted at the target. It gives zeros if nothing is,
	// and mountdir.ErrFailed for a filesystem that no longer answers.
	Inspect(id string) (device, inode uint64, err error)
	// CheckHealth gives mountdir.ErrFailed if the filesystem at the target has given up.
	CheckHealth(id string) error
	// Wipe durably empties the target, provided that it is still the one identified.
	Wipe(ctx context.Context, id string, device, inode uint64) error
	// Zero durably overwrites the device at the target, provided that it is still the one identified.
	Zero(ctx context.Context, id string, device, inode uint64) error
	// Users names the processes that can write to each of the volumes.
	Users(ids []string) (map[string][]string, error)
	// SetIdentity durably keeps an identity for a plugin that cannot. An empty one removes it.
	SetIdentity(id string, identity []byte) error
	// Identity returns what SetIdentity kept, or nil. A damaged one gives checkpoint.ErrDamaged.
	Identity(id string) ([]byte, error)
	// Release removes what Prepare made, and nothing that holds data.
	Release(id string) error
	// Sweep removes the empty directories of volumes that are not tracked.
	Sweep(tracked []string) error
}
