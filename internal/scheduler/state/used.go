package state

import "os"

// Used reports whether a scheduler has run in the directory, so that it should have a store.
func (d Dir) Used() bool {
	_, err := os.Lstat(d.file("scheduler.lock"))
	return err == nil
}
