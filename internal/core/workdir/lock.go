package workdir

import (
	"fmt"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/stowage/stowage/internal/base/durable"
)

func (d Dir) lockFile() string { return filepath.Join(d.state, lockName) }

// Lock takes the lock that stowage serve holds for as long as it runs. It moves nothing.
func (d Dir) Lock() (unlock func(), err error) {
	if filepath.Dir(d.state) == d.root {
		err = d.makeRoot()
	} else {
		err = durable.MkdirAll(d.work, 0o755)
	}
	if err != nil {
		return nil, err
	}
	if err := durable.MkdirAll(d.state, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(d.lockFile())
	locked, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, fmt.Errorf("another stowage serve is already running on %s, and holds the lock %s", d, lock.Path())
	}
	return func() { _ = lock.Unlock() }, nil
}
