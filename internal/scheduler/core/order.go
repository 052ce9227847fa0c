package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
)

// sorted is a small map that is walked in the order of its keys, so that a run can be repeated exactly.
type sorted[K cmp.Ordered, V any] struct {
	keys   []K
	values []V
}

// keep adds the entry, or removes it if present is false.
func (s *sorted[K, V]) keep(key K, value V, present bool) {
	switch i, found := slices.BinarySearch(s.keys, key); {
	case present && !found:
		s.keys, s.values = slices.Insert(s.keys, i, key), slices.Insert(s.values, i, value)
	case !present && found:
		s.keys, s.values = slices.Delete(s.keys, i, i+1), slices.Delete(s.values, i, i+1)
	}
}

// delays is a series of waits that doubles from first up to limit.
type delays struct{ first, limit time.Duration }

var (
	restartDelays   = delays{250 * time.Millisecond, time.Minute}
	operationDelays = delays{500 * time.Millisecond, time.Minute}
	pollDelays      = delays{5 * time.Second, time.Minute}
	pushDelays      = delays{250 * time.Millisecond, 4 * time.Second}
	surveyDelays    = delays{250 * time.Millisecond, 10 * time.Second}
)

// retry says when something may next be tried. The zero value says now.
type retry struct {
	attempts  int
	notBefore time.Time
}

func (r *retry) due(now time.Time) bool { return !now.Before(r.notBefore) }

func (r *retry) postpone(now time.Time, d delays) {
	r.notBefore = now.Add(backoff.Doubled(d.first, d.limit, r.attempts))
	r.attempts++
}
