package mounttable

import (
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestTheHolderIsTheDeepestAndLatestMount(t *testing.T) {
	table := []*mountinfo.Info{
		{ID: 1, Mountpoint: "/"},
		{ID: 2, Mountpoint: "/var/lib"},
		{ID: 3, Mountpoint: "/var"},
		{ID: 4, Mountpoint: "/var/lib"},
	}
	for path, want := range map[string]int{"/etc": 1, "/var/library": 3, "/var/lib": 4, "/var/lib/mesos": 4} {
		if got := Holder(table, path).ID; got != want {
			t.Errorf("%s is on mount %d, want %d", path, got, want)
		}
	}
}
