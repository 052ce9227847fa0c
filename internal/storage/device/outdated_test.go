package device

import (
	"strings"
	"testing"

	"github.com/stowage/stowage/checkpoint"
)

func TestStoredGroupWhoseMeaningChangedWaitsToBeAppliedAgain(t *testing.T) {
	for stored, again := range map[string]string{
		`"placement":{"host_pattern":"[!x]*"},"devices":{"all":true}`: "placement: {host_pattern: '[!x]*'}, devices: {all: true}",
		`"devices":{"deviceFilter":"loopx*"}`:                         "devices: {deviceFilter: ^loop}",
	} {
		r := newRig(t, 1)
		r.plug(0, "disk")
		record := `{"format":1,"groups":[{"spec":{"kind":"DriveGroup","name":"g","use":"raw",` + stored + `}}]}`
		must(t, r.store.Commit(checkpoint.Write{Bucket: settingsBucket, Key: settingsKey, Value: []byte(record)}))
		r.restart()
		r.refresh()
		if groups, err := r.Groups(); err != nil || len(groups) != 1 || len(r.held()) > 0 ||
			!strings.Contains(strings.Join(r.Problems(), ""), "until it is applied again") {
			t.Fatalf("%s: the groups are %v (%v), the claims %v and the problems %q",
				stored, groups, err, r.held(), r.Problems())
		}
		r.apply("g", again)
		r.restart()
		if r.refresh(); len(r.held()) != 1 || len(r.Problems()) > 0 {
			t.Errorf("%s: the claims are %v and the problems %q", again, r.held(), r.Problems())
		}
	}
}
