package provider

import (
	"math"
	"testing"
	"time"

	"github.com/stowage/stowage/mesos"
)

func TestAnIntervalNeitherSpinsNorOverflows(t *testing.T) {
	for _, c := range []struct {
		seconds *float64
		want    time.Duration
		timed   bool
	}{
		{nil, 10 * time.Second, true},
		{new(0.25), 250 * time.Millisecond, true},
		{new(1e-9), minInterval, true},
		{new(1e300), maxInterval, true},
		{new(0.0), 10 * time.Second, false},
		{new(-1.0), 10 * time.Second, false},
		{new(math.NaN()), 10 * time.Second, false},
	} {
		storage := &mesos.ResourceProviderInfo_Storage{ReconciliationIntervalSeconds: c.seconds}
		p := Provider{config: Parts{Info: &mesos.ResourceProviderInfo{Storage: storage}}}
		if got, timed := p.interval(); got != c.want || timed != c.timed {
			t.Errorf("%v gives %v, %v", storage, got, timed)
		}
	}
}
