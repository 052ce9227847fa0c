package plugin

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/looptest"
)

// tear leaves a disk as a power cut can: its header points at a text of the metadata that never reached it.
func tear(t *testing.T, disk string) {
	t.Helper()
	found := regexp.MustCompile(`metadata text at (\d+)`).FindStringSubmatch(looptest.Run(t, "pvck", "--dump", "metadata", disk))
	offset, err := strconv.ParseInt(found[1], 10, 64)
	must(t, err)
	looptest.Patch(t, disk, offset, make([]byte, 512))
}

func TestLVMMendsTornMetadata(t *testing.T) {
	for name, c := range map[string]struct {
		start func(testing.TB) *rig
		// finished means that the command had ended, and left its backup.
		finished bool
	}{
		"one of two disks":         {func(t testing.TB) *rig { return newClaimedLVMRig(t, nil, 64*mib, 64*mib) }, false},
		"the only disk":            {claimedLVM(nil), false},
		"someone else's only disk": {existingLVM(nil), true},
	} {
		t.Run(name, func(t *testing.T) {
			r := trial{c.start(t), backendCase{access: blockAccess, bytes: 16 * mib}}
			id := r.filled("kept")
			must(t, r.unpublish(id))
			looptest.Run(t, "lvchange", "--activate", "n", "--select", "lv_tags != ''", r.vg)
			looptest.Run(t, "vgchange", "--addtag", "last", r.vg)
			if !c.finished {
				must(t, os.Remove("/etc/lvm/backup/"+r.vg))
			}
			disks := strings.Fields(looptest.Run(t, "vgs", "--noheadings", "-o", "pv_name", r.vg))
			tear(t, disks[0])

			r.restart()
			must(t, r.publish(id, blockAccess))
			r.wantHolds(id, "kept")
			state := strings.Fields(looptest.Run(t, "vgs", "--noheadings", "-o", "vg_mda_count,vg_tags", r.vg))
			if keptLast := len(state) > 1; state[0] != strconv.Itoa(len(disks)) || keptLast != (c.finished || len(disks) > 1) {
				t.Errorf("the group of %d disks has these copies and tags: %q", len(disks), state)
			}
			r.tearDown(id)
		})
	}
}
