package backoff

import (
	"testing"
	"time"
)

func TestWaitsDoubleUpToTheLimitAndStartAgainAfterAReset(t *testing.T) {
	delays := Delays{First: time.Second, Limit: 5 * time.Second}
	for range 2 {
		for earlier, bound := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 5 * time.Second} {
			if got := Doubled(delays.First, delays.Limit, earlier); got != bound {
				t.Errorf("after %d waits the bound is %v, want %v", earlier, got, bound)
			}
			if got := delays.Next(); got < bound/2 || got > bound {
				t.Errorf("after %d waits the next is %v, want the upper half of %v", earlier, got, bound)
			}
		}
		delays.Reset()
	}
	if got := Doubled(time.Second, time.Hour, 1000); got != time.Hour {
		t.Errorf("after many waits the bound is %v", got)
	}
}
