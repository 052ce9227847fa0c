package provider

import (
	"testing"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/record"
)

func TestAVolumeGrowsByItsRule(t *testing.T) {
	share := &record.AutoGrow{AtPercent: 85, ByPercent: 25, LimitBytes: 200 * mebibyte}
	step := &record.AutoGrow{AtPercent: 85, ByBytes: 10 * mebibyte, LimitBytes: 200 * mebibyte}
	full, roomy := csiclient.Usage{Used: 85, Available: 15}, csiclient.Usage{Used: 84, Available: 16}
	for name, c := range map[string]struct {
		rule       *record.AutoGrow
		stats      csiclient.Stats
		from, want int64
	}{
		"below the threshold": {share, csiclient.Stats{Bytes: roomy}, 100, 100},
		"unknown use":         {share, csiclient.Stats{}, 100, 100},
		"by a share":          {share, csiclient.Stats{Bytes: full}, 100, 125},
		"by a size":           {step, csiclient.Stats{Bytes: full}, 100, 110},
		"out of inodes":       {step, csiclient.Stats{Bytes: roomy, Inodes: full}, 100, 110},
		"up to the limit":     {share, csiclient.Stats{Bytes: full}, 190, 200},
		"past the limit":      {share, csiclient.Stats{Bytes: full}, 300, 300},
	} {
		if got := grownSize(c.rule, c.from*mebibyte, c.stats); got != c.want*mebibyte {
			t.Errorf("%s: got %d MiB, want %d", name, got/mebibyte, c.want)
		}
	}
}
