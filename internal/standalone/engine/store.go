package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/mesos"
)

// The store's buckets. Messages inside records are in protobuf.
const (
	agentBucket    checkpoint.Bucket = "agent"     // agentKey: agentRecord
	providerBucket checkpoint.Bucket = "providers" // provider ID: ResourceProviderInfo
	taskBucket     checkpoint.Bucket = "tasks"     // container ID: taskRecord

	agentKey = "agent"
	// format covers every bucket of the store, the Runner's too.
	format = 1
)

type agentRecord struct {
	Format      int    `json:"format"`
	ID          string `json:"id"`
	Deactivated bool   `json:"deactivated,omitempty"`
	// Reserved are the agent's own resources that have a reservation.
	Reserved [][]byte `json:"reserved,omitempty"`
}

// taskRecord lasts from before a task starts until its end is acknowledged.
type taskRecord struct {
	Framework []byte `json:"framework"`
	Task      []byte `json:"task"`
	Outcome   []byte `json:"outcome,omitempty"`
}

// CheckFormat refuses a store that a newer version wrote.
func CheckFormat(store *checkpoint.Store) error {
	_, err := readAgent(store)
	return err
}

func readAgent(store *checkpoint.Store) (agent agentRecord, err error) {
	err = store.Scan(agentBucket, func(_ string, value []byte) error { return json.Unmarshal(value, &agent) })
	if err == nil && agent.Format > format {
		err = fmt.Errorf("it has format %d, and this version of Stowage reads up to %d: upgrade Stowage",
			agent.Format, format)
	}
	return agent, err
}

func (e *Engine) recover() error {
	agent, err := readAgent(e.Store)
	if err != nil {
		return err
	}
	if err := e.recoverAgent(agent); err != nil {
		return err
	}
	err = e.Store.Scan(providerBucket, func(id string, value []byte) error {
		e.registry[id] = &mesos.ResourceProviderInfo{}
		return proto.Unmarshal(value, e.registry[id])
	})
	if err != nil {
		return err
	}
	return checkpoint.ScanJSON(e.Store, taskBucket, e.recoverTask)
}

func (e *Engine) recoverAgent(agent agentRecord) error {
	latest := agentLink(e.WorkDir)
	linked, err := os.Readlink(latest)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if linked != "" && filepath.Base(linked) != agent.ID {
		return fmt.Errorf(
			"it does not hold agent %s, which %s names: the directory is a Mesos agent's, or the store was lost",
			filepath.Base(linked), latest)
	}
	e.agentID, e.deactivated = &mesos.AgentID{Value: &agent.ID}, agent.Deactivated
	e.own.add(e.Resources...)
	for _, encoded := range agent.Reserved {
		reserved := &mesos.Resource{}
		if err := proto.Unmarshal(encoded, reserved); err != nil {
			return err
		}
		if err := e.own.convert([]*mesos.Resource{unreserved(reserved)}, []*mesos.Resource{reserved}); err != nil {
			e.Log.Warnf("dropped the reservation of %s: the host has shrunk", reserved.Describe())
		}
	}
	if agent.ID == "" {
		agent.ID = e.masterID + "-S0"
		if err := e.saveAgent(); err != nil {
			return err
		}
	}
	if linked != "" {
		return nil
	}
	if err := durable.MkdirAll(filepath.Join(filepath.Dir(latest), agent.ID), 0o755); err != nil {
		return err
	}
	return os.Symlink(agent.ID, latest)
}

func unreserved(r *mesos.Resource) *mesos.Resource {
	c := r.Clone()
	c.Reservations = nil
	return c
}

func (e *Engine) saveAgent() error {
	agent := agentRecord{Format: format, ID: e.agentID.GetValue(), Deactivated: e.deactivated}
	for _, r := range e.own.list() {
		if r.LastReservation() == nil {
			continue
		}
		encoded, err := proto.Marshal(r)
		if err != nil {
			return err
		}
		agent.Reserved = append(agent.Reserved, encoded)
	}
	return checkpoint.CommitJSON(e.Store, agentBucket, agentKey, agent)
}

// saveTask needs no lock. The outcome is nil until the task has ended.
func (e *Engine) saveTask(t *task, outcome *mesos.TaskStatus) error {
	framework, frameworkErr := proto.Marshal(t.frameworkInfo)
	info, infoErr := proto.Marshal(t.info)
	ended, outcomeErr := proto.MarshalOptions{AllowPartial: true}.Marshal(outcome)
	if err := errors.Join(frameworkErr, infoErr, outcomeErr); err != nil {
		return err
	}
	return checkpoint.CommitJSON(e.Store, taskBucket, t.containerID,
		taskRecord{Framework: framework, Task: info, Outcome: ended})
}

// recoverTask keeps an earlier run's task, which has ended, for its framework to hear of.
func (e *Engine) recoverTask(containerID string, record taskRecord) error {
	const leastWaitForFramework = time.Minute
	frameworkInfo, info, outcome := &mesos.FrameworkInfo{}, &mesos.TaskInfo{}, &mesos.TaskStatus{}
	err := errors.Join(proto.Unmarshal(record.Framework, frameworkInfo), proto.Unmarshal(record.Task, info))
	if len(record.Outcome) > 0 {
		err = errors.Join(err, proto.Unmarshal(record.Outcome, outcome))
	}
	if err != nil {
		return fmt.Errorf("the record of task %s is damaged: %w", containerID, err)
	}
	f := e.frameworks[frameworkInfo.GetId().GetValue()]
	if f == nil {
		f = &framework{info: frameworkInfo, recovered: true}
		e.frameworks[f.id()] = f
		e.awaitFailover(f, max(seconds(frameworkInfo.GetFailoverTimeout()), leastWaitForFramework))
	}
	t := newTask(frameworkInfo, info, containerID)
	if len(record.Outcome) == 0 {
		outcome = e.agentStatus(t, lostAs(frameworkInfo, mesos.TaskState_TASK_GONE),
			mesos.TaskStatus_REASON_AGENT_RESTARTED, "stowage standalone restarted")
	}
	e.unlinkVolumes(t)
	// Two records share an ID if a task was launched again before its last record was dropped. That one has an outcome.
	if other := e.tasks[t.key()]; other != nil && len(record.Outcome) > 0 {
		e.dropRecord(t)
		return nil
	} else if other != nil {
		e.dropRecord(other)
		other.unacknowledged = nil
	}
	e.tasks[t.key()] = t
	e.report(t, outcome)
	return nil
}
