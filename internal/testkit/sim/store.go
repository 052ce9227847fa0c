package sim

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/checkpoint"
)

// store is a disk that keeps exactly what was committed.
type store struct {
	world           *world
	buckets         map[checkpoint.Bucket]map[string][]byte
	commits, writes int
	latency         time.Duration
	// failNext makes the next commit fail, after its effect if failAfter is set.
	failNext, failAfter bool
}

var errDisk = errors.New("input/output error")

func (s *store) Scan(bucket checkpoint.Bucket, visit func(string, []byte) error) error {
	for _, key := range slices.Sorted(maps.Keys(s.buckets[bucket])) {
		if err := visit(key, s.buckets[bucket][key]); err != nil {
			return err
		}
	}
	return nil
}

func (s *store) Commit(writes ...checkpoint.Write) error {
	if s.latency > 0 {
		s.world.sleep(s.latency)
	}
	s.world.boundary()
	fail := s.failNext
	if s.failNext = false; fail && !s.failAfter {
		return errDisk
	}
	for _, w := range writes {
		if s.buckets[w.Bucket] == nil {
			s.buckets[w.Bucket] = map[string][]byte{}
		}
		if s.buckets[w.Bucket][w.Key] = w.Value; w.Value == nil {
			delete(s.buckets[w.Bucket], w.Key)
		}
	}
	s.commits++
	s.writes += len(writes)
	s.world.note("commit of %d writes", len(writes))
	s.world.boundary()
	if fail {
		return errDisk
	}
	return nil
}
