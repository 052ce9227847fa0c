package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stowage/stowage/checkpoint"
)

func agentLink(workDir string) string { return filepath.Join(workDir, "meta", "slaves", "latest") }

// CheckAgent refuses a store that is not that of the work directory's agent, if it has one.
func CheckAgent(store *checkpoint.Store, workDir string) error {
	agent, err := readAgent(store)
	if err != nil {
		return err
	}
	linked, err := os.Readlink(agentLink(workDir))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err == nil && filepath.Base(linked) != agent.ID:
		return fmt.Errorf("it does not hold agent %s, which %s names", filepath.Base(linked), agentLink(workDir))
	}
	return err
}

// ForgetTasks drops the tasks of an old copy of the store, which would bring back frameworks that have gone.
func ForgetTasks(store *checkpoint.Store) error {
	var drops []checkpoint.Write
	err := store.Scan(taskBucket, func(key string, _ []byte) error {
		drops = append(drops, checkpoint.Write{Bucket: taskBucket, Key: key})
		return nil
	})
	if err != nil {
		return err
	}
	return store.Commit(drops...)
}
