package status

import (
	"sync"
	"time"
)

// restFactor keeps whoever answers a question idle three quarters of the time, however large the answer grows.
const restFactor = 3

// reading is the latest answer to a question that is asked again and again, but never twice at once.
type reading[T any] struct {
	mu    sync.Mutex
	value T
	known bool
	// premise is what held when the question was last asked.
	premise string
	// asked is zero unless an answer is awaited.
	asked, restUntil time.Time
}

// refresh asks, unless an answer is awaited already, or the last one is recent and had the same premise.
func (r *reading[T]) refresh(premise string, rest time.Duration, ask func() T) {
	r.mu.Lock()
	began := time.Now()
	if !r.asked.IsZero() || premise == r.premise && began.Before(r.restUntil) {
		r.mu.Unlock()
		return
	}
	r.asked = began
	r.mu.Unlock()

	value := ask()

	r.mu.Lock()
	defer r.mu.Unlock()
	// A call that ran into its limit was no load, and a host that has come back should not wait long to be seen.
	const longestRest = 3 * time.Second
	r.restUntil = time.Now().Add(max(rest, min(restFactor*time.Since(began), longestRest)))
	r.value, r.known, r.premise, r.asked = value, true, premise, time.Time{}
}

// latest returns the last answer under a premise, if there is one, and how long the next has been awaited.
func (r *reading[T]) latest(premise string) (value T, known bool, awaited time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.asked.IsZero() {
		awaited = time.Since(r.asked)
	}
	if !r.known || premise != r.premise {
		return value, false, awaited
	}
	return r.value, true, awaited
}
