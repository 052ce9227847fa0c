package claim

import (
	"context"
	"os"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"golang.org/x/sys/unix"
)

// GroupParameter is the profile parameter that sends a volume to a drive group's pools.
const GroupParameter = "driveGroup"

// ImageSuffix ends the name of every volume's image, by which discovery knows a tenant's loop device.
const ImageSuffix = ".stowage-volume"

// Open opens the claimed device, after checking its identity and size.
func (c Claim) Open(ctx context.Context, access blockdev.Access) (f *os.File, err error) {
	err = WhileBusy(ctx, func() error {
		f, err = blockdev.Open(c.Name, c.DeviceID, c.Bytes, access)
		return err
	})
	return f, err
}

// WhileBusy repeats a call for a moment while it fails with EBUSY. An exclusive hold outlasts its owner's close
// when a loop device is still detaching, or a child process is between fork and exec.
func WhileBusy(ctx context.Context, call func() error) error {
	return backoff.While(ctx, unix.EBUSY, call)
}
