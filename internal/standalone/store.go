package standalone

import (
	"os"
	"path/filepath"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/serve/statebackup"
	"github.com/stowage/stowage/internal/standalone/engine"
)

// Store describes standalone's own store, for backups. workDir may be empty.
func Store(workDir string) statebackup.Store {
	store := statebackup.Store{Name: "standalone/state.db", Check: engine.CheckFormat, Distrust: engine.ForgetTasks}
	if workDir == "" {
		return store
	}
	store.Path = filepath.Join(workDir, store.Name)
	store.Fits = func(copied *checkpoint.Store) error { return engine.CheckAgent(copied, workDir) }
	store.Expected = func() bool {
		_, err := os.Stat(filepath.Dir(store.Path))
		return err == nil
	}
	return store
}
