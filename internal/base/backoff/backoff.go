// Package backoff spaces out retries.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Delays is a series of waits that doubles from First up to Limit.
type Delays struct {
	First, Limit time.Duration
	// Rand is the source of jitter; nil means the process's own.
	Rand *rand.Rand

	bound time.Duration
}

// Next returns a wait from the upper half of the current bound, and doubles the bound.
func (d *Delays) Next() time.Duration {
	d.bound = min(max(2*d.bound, d.First), d.Limit)
	draw := rand.Int64N
	if d.Rand != nil {
		draw = d.Rand.Int64N
	}
	return d.bound - time.Duration(draw(int64(d.bound/2)+1))
}

// Doubled is the bound of the wait after the given number of earlier ones, for a caller that keeps only that count.
func Doubled(first, limit time.Duration, earlier int) time.Duration {
	for ; earlier > 0 && first < limit; earlier-- {
		first *= 2
	}
	return min(first, limit)
}

// Reset starts the series again.
func (d *Delays) Reset() { d.bound = 0 }

// Wait sleeps for the next delay. It returns ctx's error if that ends first.
func (d *Delays) Wait(ctx context.Context) error { return Sleep(ctx, d.Next()) }

// Sleep waits for the duration. It returns ctx's error if that ends first.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return ctx.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}
