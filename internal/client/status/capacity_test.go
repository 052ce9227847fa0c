package status

import (
	"os/exec"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/mesos"
)

func TestSharedFreeSpaceCountsOnce(t *testing.T) {
	const mib = 1 << 20
	r := Report{Survey: soundSurvey()}
	for profile, free := range map[string]float64{"ext4": 100, "xfs": 100, "fast": 7} {
		pool := mesos.Scalar("disk", free)
		pool.ProviderId = r.Host.Providers[0].Info.GetId()
		pool.Disk = &mesos.Resource_DiskInfo{
			Source: &mesos.Resource_DiskInfo_Source{Type: mesos.Resource_DiskInfo_Source_RAW.Enum(), Profile: &profile},
		}
		r.Host.Providers[0].Resources = append(r.Host.Providers[0].Resources, pool)
	}
	r.Profiles = []node.Profile{{Name: "fast", Parameters: map[string]string{claim.GroupParameter: "ssd"}}}
	r.Devices = []deviceapi.Device{{Size: 50, ClaimedBy: "ssd", Claim: &deviceapi.Claim{
		Provider: providerconfig.ProviderType + ".local", Use: drivegroup.Pool, Volumes: 1, VolumeIDs: []string{"1"},
	}}}
	total, storage := r.Capacity([]cluster.Volume{
		{ID: "1", Provider: "local", Profile: "fast", Size: 10, Used: new(int64(4)), SnapshotSize: 20},
		{ID: "2", Provider: "local", Profile: "xfs", Size: 3, SnapshotSize: 3, Deleted: time.Now()},
	})
	if want := (Space{Volumes: 10, Written: 4, Snapshots: 20, Trash: 6, Free: 107 * mib}); total != want || len(storage) != 2 {
		t.Fatalf("got %+v in %d parts, want %+v in 2", total, len(storage), want)
	}
	if disk, want := storage[1].Devices[0].Space, (Space{Volumes: 10, Written: 4, Snapshots: 20, Free: 20}); disk != want {
		t.Errorf("the disk has %+v, want %+v", disk, want)
	}
}

func TestAShellReadsACommandBackAsItsWords(t *testing.T) {
	for _, word := range []string{"db-0", "", "a b", "it's", "$HOME", "*", "~", "a\nb", "#"} {
		if got, err := exec.Command("sh", "-c", CommandLine("printf", "[%s]", word)).Output(); err != nil || string(got) != "["+word+"]" {
			t.Errorf("%q comes back as %q, %v", word, got, err)
		}
	}
}
