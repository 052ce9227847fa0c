package metrics

import (
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/node"
)

func TestUsageOfEachMeasuredVolume(t *testing.T) {
	volumes := []node.Volume{
		{Provider: "a", ID: "1", Name: "db", UsedBytes: new(int64(7)), Available: new(int64(0))},
		{Provider: "a", ID: "2", Name: "\xff", InodesUsed: new(int64(3)), InodesFree: new(int64(4))},
		{Provider: "a", ID: "unmounted"},
	}
	text := scrape(t, New(func() (node.Status, []node.Volume, []node.Operation) { return node.Status{}, volumes, nil }),
		`volume_used_bytes{name="db",provider="a",volume="1"} 7`,
		`volume_available_bytes{name="db",provider="a",volume="1"} 0`,
		`volume_inodes_used{name="?",provider="a",volume="2"} 3`,
		`volume_inodes_free{name="?",provider="a",volume="2"} 4`)
	if strings.Contains(text, "unmounted") {
		t.Error("a volume that was not measured has series")
	}
}
