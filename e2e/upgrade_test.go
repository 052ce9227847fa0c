package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testcluster"
)

// The member numbers its records, reaches the volume by its path each time, and ends at the first failure.
const writerSet = `kind: StatefulSet
name: db
command: |
  n=$(cat data/records 2>/dev/null | wc -l)
  while n=$((n+1)); echo $n >> data/records && sync data/records; do sleep 0.02; done
cpus: 0.1
mem: 64MiB
terminationGracePeriod: 1s
volumeClaimTemplates:
  - {name: data, size: 32MiB, path: data}
`

// estate is a host with one of everything that Stowage stores.
type estate struct {
	shelf
	host    host
	volumes map[string]string
	claims  map[string]string
}

var filledVolumes = []string{"plain", "pooled", "whole"}

func startEstate(t *testing.T, options testcluster.Options) estate {
	looptest.Need(t)
	needGanesha(t)
	s := shelf{
		t:     t,
		dir:   looptest.Dir(t),
		slots: map[string]*looptest.Slot{"pool": looptest.NewSlot(t), "raw": looptest.NewSlot(t)},
	}
	options.ServeArgs = []string{"--device-scope", looptest.Scope(s.slots["pool"], s.slots["raw"])}
	s.Cluster = testcluster.Start(t, options)
	for use, slot := range s.slots {
		slot.Attach(s.blank(use))
		s.apply(fmt.Sprintf("kind: DriveGroup\nname: %s-disks\ndevices: {paths: [%s]}\nuse: %[1]s\n", use, slot.Path))
	}
	h := hostOf(t, s.Cluster)
	h.awaitPool("pool-disks")
	disk := s.devices()["raw"].ID
	s.awaitImportable(disk)
	s.Stowage("volume", "import", "whole", disk)
	s.Stowage("volume", "create", "plain", "--size", "16MiB")
	s.Stowage("volume", "create", "pooled", "--size", "16MiB", "--profile", "pool-disks")
	for _, name := range filledVolumes {
		s.Stowage("run", "--volume", name+":data", "--", "sh", "-c", "echo "+name+" > data/name && sync data/name")
	}
	for _, spec := range []string{writerSet, sharedServer} {
		// The release does not know this key.
		s.apply(strings.ReplaceAll(spec, "minReadySeconds: 0\n", ""), "--wait")
	}
	e := estate{shelf: s, host: h, volumes: volumeIDsByName(t, s.Cluster)}
	e.claims = e.claimsNow()
	e.Eventually("a write over NFS", func() bool { return e.nfs().put(e.WriteFile("shared", "shared"), "/media/f") == nil })
	e.awaitRecords()
	return e
}

func (e estate) nfs() nfsClient { return nfsClient(firstExport(e.t, e.Cluster).Port) }

func (e estate) claimsNow() map[string]string {
	claims := map[string]string{}
	for slot, device := range e.devices() {
		claims[slot] = device.ClaimedBy
	}
	return claims
}

func (e estate) tasks() []string {
	return slices.Concat(taskIDsOf(e.Cluster, "db"), taskIDsOf(e.Cluster, "shared"))
}

// read reads a volume's file at the documented path. It gives nothing while the volume is not mounted.
func (e estate) read(volume, file string) string {
	text, _ := os.ReadFile(
		filepath.Join(e.Nodes[0].WorkDir, "csi/io.stowage.local/local/mounts", e.volumes[volume], "target", file))
	return string(text)
}

// records counts the member's records, and checks that none is missing or doubled.
func (e estate) records() int {
	e.t.Helper()
	records := strings.Fields(e.read("data-db-0", "records"))
	for i, record := range records {
		if record != fmt.Sprint(i+1) {
			e.t.Fatalf("record %d is %s", i+1, record)
		}
	}
	return len(records)
}

// awaitRecords returns the count once the member has written more.
func (e estate) awaitRecords() int {
	e.t.Helper()
	before := e.records()
	e.Eventually("the member to write", func() bool { return e.records() > before+2 })
	return e.records()
}

func (e estate) expectWhole() {
	e.t.Helper()
	e.AwaitReady()
	e.Eventually("every volume and claim", func() bool {
		return e.Try("device", "ls").Code == 0 && maps.Equal(e.claimsNow(), e.claims) && e.host.hasVolumes(e.volumes)
	})
	for _, name := range filledVolumes {
		e.Eventually("the data of "+name, func() bool { return e.read(name, "name") == name+"\n" })
	}
	e.Eventually("a read over NFS", func() bool {
		return strings.Contains(e.Try("export", "ls").Stdout, "running") && e.nfs().has("/media/f", []byte("shared"))
	})
	e.awaitRecords()
	e.host.expectNoMountInWorkDir()
}

// expectUsable launches tasks on the old volumes, and on a new one.
func (e estate) expectUsable() {
	e.t.Helper()
	for _, name := range filledVolumes {
		if got := e.Stowage("run", "--volume", name+":data", "--", "cat", "data/name"); got != name+"\n" {
			e.t.Errorf("%s holds %q", name, got)
		}
	}
	e.host.awaitPool("pool-disks")
	e.Stowage("volume", "create", "new", "--size", "8MiB", "--profile", "pool-disks")
	e.Stowage("run", "--volume", "new:data", "--", "touch", "data/f")
	e.host.expectNoMountInWorkDir()
	e.Stowage("volume", "rm", "new", "--yes", "--purge")
}

func (e estate) reload() {
	e.t.Helper()
	e.Stowage("reload", "--work-dir", e.Nodes[0].WorkDir)
	if e.host.subscribedAgain() {
		e.t.Error("the reload closed the subscription")
	}
}

func (e estate) restart() { e.Nodes[0].KillProvider() }

// onDiskOfItsOwn makes the work directory a mount point, so that the state directory is on another filesystem.
func onDiskOfItsOwn(t *testing.T) func(workDir string) {
	return func(workDir string) {
		if err := os.MkdirAll(workDir, 0o755); err != nil {
			t.Fatal(err)
		}
		if err := unix.Mount("tmpfs", workDir, "tmpfs", 0, "mode=0755"); err != nil {
			t.Fatal(err)
		}
	}
}

func TestTheReleasesWorkDirOpensWholeAndThenSurvivesItsDeletion(t *testing.T) {
	t.Parallel()
	for name, upgrade := range map[string]func(estate){"reload": estate.reload, "restart": estate.restart} {
		for _, filesystem := range []string{"one filesystem", "two filesystems"} {
			t.Run(name+" on "+filesystem, func(t *testing.T) {
				options := testcluster.Options{Release: true, OwnServe: true}
				if filesystem == "two filesystems" {
					options.Prepare = onDiskOfItsOwn(t)
				}
				e := startEstate(t, options)
				tasks := e.tasks()
				e.Upgrade()
				upgrade(e)
				e.KillScheduler()
				e.expectWhole()
				e.expectUsable()
				if now := e.tasks(); !slices.Equal(now, tasks) {
					t.Errorf("the tasks were %q, and are %q", tasks, now)
				}

				written := e.awaitRecords()
				e.host.resetAgent()
				e.expectWhole()
				e.expectUsable()
				if now := e.records(); now < written {
					t.Errorf("%d of %d records are left", now, written)
				}
			})
		}
	}
}

func TestTheReleasesStandaloneOpensWhole(t *testing.T) {
	t.Parallel()
	testcluster.NeedStandalone(t)
	for name, upgrade := range map[string]func(estate){
		"reload":               estate.reload,
		"restart":              func(e estate) { e.RestartStandalone(syscall.SIGTERM) },
		"restart after a kill": func(e estate) { e.RestartStandalone(syscall.SIGKILL) },
	} {
		t.Run(name, func(t *testing.T) {
			e := startEstate(t, testcluster.Options{Release: true})
			tasks, written := e.tasks(), e.records()
			e.Upgrade()
			if upgrade(e); name == "reload" {
				e.KillScheduler()
			}
			e.expectWhole()
			if now := e.tasks(); name == "reload" && !slices.Equal(now, tasks) || e.records() < written {
				t.Errorf("the tasks were %q with %d records, and are %q with %d", tasks, written, now, e.records())
			}
			if info, err := os.Lstat(e.host.dir.State()); err != nil || !info.IsDir() {
				t.Errorf("the stores have left the work directory: %v", err)
			}
			// A reload does not replace standalone itself, and run needs calls that the release's lacks.
			if name == "reload" {
				result := e.Try("run", "--volume", filledVolumes[0]+":data", "--", "true")
				if !strings.Contains(result.Stderr, "restart stowage standalone") {
					t.Errorf("run gave %+v", result)
				}
			}
			e.RestartStandalone(syscall.SIGTERM)
			e.expectUsable()
			e.StopStandalone(syscall.SIGTERM)
			e.host.expectNothingOutside()
		})
	}
}
