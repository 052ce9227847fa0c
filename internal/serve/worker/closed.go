package worker

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/durable"
)

// closedFile exists while the host takes no new volumes.
func (d *daemon) closedFile() string { return filepath.Join(d.WorkDir.State(), "closed") }

func (d *daemon) isClosed() bool {
	_, err := os.Lstat(d.closedFile())
	return !errors.Is(err, fs.ErrNotExist)
}

func (d *daemon) setClosed(_ context.Context, request node.Closing) (none struct{}, err error) {
	if request.Closed {
		err = durable.WriteFile(d.closedFile(), []byte("This host offers no pools, until: stowage resume\n"), 0o644)
	} else if d.isClosed() {
		err = durable.Remove(d.closedFile())
	}
	d.closed.Store(d.isClosed())
	d.reconcile()
	return none, err
}
