package plugin

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
)

func (r *rig) usage(id string) (bytes, inodes *csi.VolumeUsage) {
	r.t.Helper()
	stats, err := r.NodeGetVolumeStats(r.t.Context(),
		&csi.NodeGetVolumeStatsRequest{VolumeId: id, VolumePath: r.target(id)})
	must(r.t, err)
	if len(stats.GetUsage()) > 1 {
		inodes = stats.GetUsage()[1]
	}
	return stats.GetUsage()[0], inodes
}

func TestVolumeThatTakesNoMoreShowsAsFull(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig) {
		id, target := r.newPublished("v", "", 16*mib)
		if err := os.WriteFile(target+"/f", make([]byte, 17*mib),
			0o600); errors.Is(err, unix.ENOSPC) == r.config.Directories {
			t.Fatalf("writing past the size: %v", err)
		}
		if bytes, _ := r.usage(id); bytes.GetAvailable() > bytes.GetUsed()/5 ||
			r.config.Directories && bytes.GetAvailable() != 0 {
			t.Errorf("got %v", bytes)
		}
	})
}

func TestVolumeOutOfInodesSaysSo(t *testing.T) {
	r := newRig(t, false)
	id, target := r.newPublished("v", "", 2*mib)
	for n, err := 0, error(nil); err == nil; n++ {
		err = os.WriteFile(fmt.Sprint(target, "/", n), nil, 0o600)
	}
	if bytes, inodes := r.usage(id); inodes.GetAvailable() != 0 || inodes.GetUsed() == 0 || bytes.GetAvailable() == 0 {
		t.Errorf("got %v and %v", bytes, inodes)
	}
}

func TestDirectoryCountsAHardLinkOnce(t *testing.T) {
	r := newRig(t, true)
	id, target := r.newPublished("v", "", 16*mib)
	writeSynced(t, target+"/f", strings.Repeat("x", mib))
	must(t, os.Link(target+"/f", target+"/g"))
	if bytes, _ := r.usage(id); bytes.GetUsed() < mib || bytes.GetUsed() >= 2*mib {
		t.Errorf("got %v", bytes)
	}
}

func TestLargeDirectoryIsReportedAsLastFound(t *testing.T) {
	r := newRig(t, true)
	id, _ := r.newPublished("v", "", 16*mib)
	last := r.tallyOf(id)
	last.size, last.took, last.ended = treeSize{bytes: 20 * mib}, time.Hour, time.Now()
	if bytes, _ := r.usage(id); bytes.GetUsed() != 20*mib || bytes.GetAvailable() != 0 || last.walking != nil {
		t.Errorf("got %v, and the walk %v", bytes, last.walking)
	}
}
