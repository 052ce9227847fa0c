package statebackup

import (
	"encoding/json"
	"path/filepath"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/scheduler/state"
)

// schedulerStore is that of a scheduler that has the work directory for its own, or shares it with an agent.
func (h Host) schedulerStore() Store {
	dir := state.Dir(filepath.Dir(h.Dir.State()))
	if inWork := state.Dir(h.Dir.Work()); inWork != "" && exists(inWork.Store()) {
		dir = inWork
	}
	return storeOfScheduler("scheduler.db", dir)
}

func (h Host) standaloneSchedulerStore() Store {
	const name = "scheduler/stowage/scheduler.db"
	if h.Dir.Work() == "" {
		return Store{Name: name}
	}
	return storeOfScheduler(name, state.Dir(filepath.Join(h.Dir.Work(), "scheduler")))
}

func storeOfScheduler(name string, dir state.Dir) Store {
	return Store{
		Name: name, Path: dir.Store(), Expected: dir.Used, Check: state.CheckFormat, Distrust: state.MarkRestored,
		fetch: dir.Backup, show: showSchedulerRecord,
		advice: "Apply your specs again: until then the scheduler starts, stops and deletes nothing of their services.",
		keeper: &keeper{name: "the scheduler of " + string(dir), lock: func() (func(), error) {
			lock, err := dir.Lock()
			return func() { _ = lock.Close() }, err
		}},
	}
}

// showSchedulerRecord leaves out the private key and the secrets, since a dump is meant to be passed around.
func showSchedulerRecord(bucket checkpoint.Bucket, value []byte) ([]byte, error) {
	if bucket == state.SecretBucket {
		return []byte(`"hidden"`), nil
	}
	var identity state.Identity
	if json.Unmarshal(value, &identity) != nil || identity.Seed == nil {
		return nil, nil //nolint:nilerr // It is another kind of record.
	}
	identity.Seed = nil
	return json.Marshal(identity)
}
