package access

import (
	"sync"
	"time"
)

const refreshInterval = 5 * time.Second

// Refreshed reads a value now, and again when it is asked for after some seconds.
// A later read that fails, as in the middle of a rotation, leaves the last value in force.
func Refreshed[T any](read func() (T, error)) (func() T, error) {
	value, err := read()
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	readAt := time.Now()
	return func() T {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(readAt) >= refreshInterval {
			if fresh, err := read(); err == nil {
				value = fresh
			}
			readAt = time.Now()
		}
		return value
	}, nil
}
