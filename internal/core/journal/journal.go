// Package journal lets tasks share commits. Writes are staged in order, and all
// that a task stages within one turn reach the disk together.
package journal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/core/turn"
)

const (
	// lazyDelay is how long a write that nothing waits for may stay uncommitted, so that it can share a commit with
	// others.
	lazyDelay = 200 * time.Millisecond
	// crowdedGap spaces commits in a burst. Each rewrites whole pages, however few records it carries.
	crowdedGap = 25 * time.Millisecond
	// fullBatch is so many writes that waiting for more would gain little.
	fullBatch = 256
)

// ErrCommit is the cause with which a failed commit stops the runner. Memory is
// then ahead of the disk, and only a fresh start brings the two together.
var ErrCommit = errors.New("a commit failed")

// Store is the part of checkpoint.Store that a journal needs.
type Store interface {
	Scan(bucket checkpoint.Bucket, visit func(key string, value []byte) error) error
	Commit(writes ...checkpoint.Write) error
}

// Journal stages writes for one store.
type Journal struct {
	// Crowded, if set, reports whether so much work is in flight that more writes are sure to follow.
	Crowded func() bool

	run   turn.Runner
	store Store
	open  *Batch
	// urgent is the latest batch with a write that is not lazy.
	urgent     *Batch
	staged     turn.Signal
	lazy       bool
	writing    bool
	lastCommit time.Time
}

// Batch is the writes of one commit.
type Batch struct {
	writes    []checkpoint.Write
	durable   bool
	committed turn.Signal
}

// Durable reports whether the batch is on disk.
func (b *Batch) Durable() bool { return b.durable }

// New returns an empty journal.
func New(run turn.Runner, store Store) *Journal {
	return &Journal{run: run, store: store, lastCommit: run.Now(), open: &Batch{}, urgent: &Batch{durable: true}}
}

// Load decodes each record of a bucket.
func Load[T any, M interface {
	*T
	proto.Message
}](store Store, bucket checkpoint.Bucket, visit func(M)) error {
	return store.Scan(bucket, func(key string, value []byte) error {
		message := M(new(T))
		if err := proto.Unmarshal(value, message); err != nil {
			return fmt.Errorf("%w: record %q in %q: %w", checkpoint.ErrDamaged, key, bucket, err)
		}
		visit(message)
		return nil
	})
}

// Put stages a record.
func (j *Journal) Put(bucket checkpoint.Bucket, key string, message proto.Message) {
	// Appending keeps the value of an empty message from being nil, which would delete it.
	value, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte{}, message)
	if err != nil {
		j.run.Stop(fmt.Errorf("%w: record %q in %q: %w", ErrCommit, key, bucket, err))
		return
	}
	j.stage(checkpoint.Write{Bucket: bucket, Key: key, Value: value})
}

// Delete stages the removal of a record.
func (j *Journal) Delete(bucket checkpoint.Bucket, key string) {
	j.stage(checkpoint.Write{Bucket: bucket, Key: key})
}

// Lazily stages the writes of change without hurrying them to disk, and returns their batch.
func (j *Journal) Lazily(change func()) *Batch {
	j.lazy = true
	change()
	j.lazy = false
	if len(j.open.writes) == 0 {
		return j.urgent
	}
	return j.open
}

// Latest returns a batch that is durable once all staged writes are, lazy ones aside.
func (j *Journal) Latest() *Batch { return j.urgent }

// Sync waits for Latest.
func (j *Journal) Sync() { j.Wait(j.urgent) }

// Wait waits until the batch is durable.
func (j *Journal) Wait(b *Batch) { b.committed.Await(j.run, turn.Never, b.Durable) }

func (j *Journal) stage(write checkpoint.Write) {
	j.open.writes = append(j.open.writes, write)
	if !j.lazy {
		j.urgent = j.open
		j.staged.Broadcast()
	}
	if !j.writing {
		j.writing = true
		j.run.Go(j.commitAll)
	}
}

func (j *Journal) commitAll() {
	for len(j.open.writes) > 0 {
		j.staged.Await(j.run, j.run.Now().Add(lazyDelay), func() bool { return j.urgent == j.open })
		j.staged.Await(j.run, j.lastCommit.Add(crowdedGap), func() bool {
			return j.Crowded == nil || !j.Crowded() || len(j.open.writes) >= fullBatch
		})
		batch := j.open
		j.open, j.lastCommit = &Batch{}, j.run.Now()
		if err := turn.Do(j.run, func(context.Context) error { return j.store.Commit(batch.writes...) }); err != nil {
			j.run.Stop(fmt.Errorf("%w: %w", ErrCommit, err))
			return
		}
		batch.writes, batch.durable = nil, true
		batch.committed.Broadcast()
	}
	j.writing = false
}
