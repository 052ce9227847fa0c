package plugin

import (
	"context"
	"errors"
	"os"

	"github.com/stowage/stowage/internal/storage/blockdev"
)

// tenancy is the part of an original that deals with a tenant who has its device.
type tenancy struct {
	id string
	// device is nil if there is no tenant.
	device *os.File
	root   *os.File
	// writes is the count of a device with no filesystem, unless uncounted says why there is none.
	writes    blockdev.WriteCount
	uncounted error
}

// flush writes out what the tenant has left in the cache, so that the copy has it and the pause is short.
func (t *tenancy) flush(v *volume, device *os.File) (err error) {
	t.id, t.device = v.ID, device
	// A filesystem that the tenant of a block volume has mounted is not Stowage's to freeze.
	if v.Access != blockAccess {
		t.root, err = blockdev.OpenMounted(device)
	}
	if t.root != nil {
		err = blockdev.SyncFilesystem(t.root)
	} else if err == nil {
		err = device.Sync()
		t.writes, t.uncounted = blockdev.CountWrites(device)
	}
	if err != nil {
		return refused("cannot flush volume %s: %v", v.ID, err)
	}
	return nil
}

func (t *tenancy) isLive() bool { return t.device != nil }

func (t *tenancy) filesystem() *os.File { return t.root }

func (t *tenancy) checkUnchanged(context.Context) error {
	if t.device == nil || t.root != nil {
		return nil
	}
	now, err := blockdev.CountWrites(t.device)
	if err := errors.Join(t.uncounted, err); err != nil {
		return refused("cannot tell whether block volume %s is being written: %v", t.id, err)
	}
	if !now.NoneSince(t.writes) {
		return refused("block volume %s was written during the copy, and cannot be frozen: stop its task first", t.id)
	}
	return nil
}

func (t *tenancy) close() {
	// Closing a nil file does nothing.
	t.root.Close()
	t.device.Close()
}
