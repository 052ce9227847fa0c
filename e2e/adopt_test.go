package e2e

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testcluster"
)

func (s shelf) must(errs ...error) {
	s.t.Helper()
	if err := errors.Join(errs...); err != nil {
		s.t.Fatal(err)
	}
}

// writeName leaves a volume's own name in it.
func (s shelf) writeName(name string) {
	s.Stowage("run", "--volume", name+":data", "--", "sh", "-c", "echo "+name+" >data/f && sync data/f")
}

func (s shelf) namedIDs() map[string]string {
	var volumes []cluster.Volume
	s.JSON(&volumes, "volume", "ls")
	ids := map[string]string{}
	for _, v := range slices.DeleteFunc(volumes, func(v cluster.Volume) bool { return v.Name == "" }) {
		ids[v.Name] = v.ID
	}
	return ids
}

func (s shelf) wantBack(ids map[string]string) {
	s.t.Helper()
	for name, id := range ids {
		s.Eventually(name+" to be back with its ID", func() bool { return s.namedIDs()[name] == id })
		s.wantIn(s.Stowage("run", "--volume", name+":data", "--", "cat", "data/f"), name)
	}
}

func TestAPoolAndDisksAloneBringBackTheirVolumes(t *testing.T) {
	t.Parallel()
	testcluster.NeedStandalone(t)
	for name, options := range map[string]testcluster.Options{"of this version": {}, "upgraded from the release": {Release: true}} {
		t.Run(name, func(t *testing.T) {
			s := startShelves(t, options, "raw", "pool")
			host := s.Nodes[0]
			for name, slot := range s.slots {
				slot.Attach(s.blank(name))
				s.apply(
					"kind: DriveGroup\nname: " + name + "-disks\nuse: " + name + "\ndevices: {paths: [" + slot.Path + "]}\n")
			}
			rawID := s.devices()["raw"].ID
			s.awaitImportable(rawID)
			s.Stowage("volume", "import", "whole", rawID)
			s.Eventually("the group's profile", func() bool {
				return strings.Contains(s.Stowage("pool", "ls"), "pool-disks")
			})
			s.Stowage("volume", "create", "on-disk", "--size", "16MiB", "--profile", "pool-disks")
			s.Stowage("volume", "create", "in-pool", "--size", "16MiB")
			ids := s.namedIDs()
			for name := range ids {
				s.writeName(name)
			}
			if options.Release {
				s.Upgrade()
				s.RestartStandalone(syscall.SIGTERM)
				s.wantBack(ids)
			}

			// Only the pool's directory and the disks reach the next host, where the disks have other IDs.
			s.StopStandalone(syscall.SIGTERM)
			s.must(os.Rename(host.PoolDir, s.Dir+"/carried"), os.RemoveAll(host.WorkDir))
			s.must(os.Mkdir(host.WorkDir, 0o755), os.Rename(s.Dir+"/carried", host.PoolDir))
			for name, slot := range s.slots {
				slot.Detach()
				s.must(os.Rename(s.file(name), s.file("moved-"+name)))
				slot.Attach(s.file("moved-" + name))
			}
			s.StartStandalone()
			for name, slot := range s.slots {
				s.wantIn(s.Stowage("device", "ls"), "stowage device adopt "+host.Hostname+" "+slot.Path)
				s.wantIn(s.Stowage("device", "adopt", host.Hostname, slot.Path), "drive group "+name+"-disks",
					"volumes on it: 1")
				wantRefusal(t, s.Try("device", "adopt", host.Hostname, slot.Path), "already")
			}
			s.wantBack(ids)
			s.Stowage("volume", "create", "more", "--size", "16MiB", "--profile", "pool-disks")
		})
	}
}

func TestAPoolThatGoesAwayIsReportedAndComesBack(t *testing.T) {
	t.Parallel()
	s := shelf{Cluster: testcluster.Start(t, testcluster.Options{}), t: t}
	pool := s.Nodes[0].PoolDir
	s.Stowage("volume", "create", "kept", "--size", "16MiB")
	s.writeName("kept")
	ids := s.namedIDs()
	s.Eventually("the mounts to go", func() bool { return looptest.UnmountUnder(s.Dir) == 0 })
	s.must(os.Rename(pool, s.Dir+"/away"), os.Mkdir(pool, 0o755))
	for _, command := range []string{"status", "doctor"} {
		s.Eventually(command+" to report the pool", func() bool {
			return strings.Contains(s.Try(command).Stdout, pool+" is missing")
		})
	}
	// Only an empty directory can be removed, so nothing was made in the pool's place.
	s.must(os.Remove(pool), os.Rename(s.Dir+"/away", pool))
	s.AwaitReady()
	s.wantBack(ids)
}

func TestADiskMovesToAnotherHost(t *testing.T) {
	t.Parallel()
	testcluster.NeedMesos(t)
	for _, use := range []string{"raw", "pool"} {
		t.Run(use, func(t *testing.T) {
			s := startShelves(t, testcluster.Options{Agents: 2}, "disk")
			from, to, slot := s.Nodes[0], s.Nodes[1], s.slots["disk"]
			slot.Attach(s.blank("disk"))
			s.apply(
				"kind: DriveGroup\nname: bulk\nuse: " + use + "\ndevices: {all: true}\nplacement: {hosts: [" + from.Hostname + "]}\n")
			s.volumeOnDisk(use, "moved")
			s.writeName("moved")
			id := s.namedIDs()["moved"]
			wantRefusal(t, s.Try("device", "adopt", to.Hostname, slot.Path), "another stowage serve")

			// The first host dies with the volume mounted.
			from.StopProvider()
			from.StopAgent()
			s.Eventually("the mounts to go", func() bool { return looptest.UnmountUnder(s.Dir) == 0 })
			s.Stowage("device", "adopt", to.Hostname, slot.Path)
			s.Eventually("the volume to be on the second host", func() bool {
				var volumes []cluster.Volume
				s.JSON(&volumes, "volume", "ls")
				return slices.ContainsFunc(volumes, func(v cluster.Volume) bool {
					return v.ID == id && v.Name == "moved" && v.Host == to.Hostname
				})
			})
			s.wantIn(s.Stowage("run", "--volume", "moved:data", "--", "cat", "data/f"), "moved")
		})
	}
}

// volumeOnDisk makes a volume on the one disk of the group bulk.
func (s shelf) volumeOnDisk(use, name string) {
	if use == "raw" {
		id := s.devices()["disk"].ID
		s.awaitImportable(id)
		s.Stowage("volume", "import", name, id)
		return
	}
	s.Eventually("the group's profile", func() bool { return strings.Contains(s.Stowage("pool", "ls"), "bulk") })
	s.Stowage("volume", "create", name, "--size", "16MiB", "--profile", "bulk")
}

func TestTheTrashKeepsADiskFromBeingReleased(t *testing.T) {
	t.Parallel()
	for _, use := range []string{"raw", "pool"} {
		t.Run(use, func(t *testing.T) {
			s := startShelf(t, "disk")
			slot := s.slots["disk"].Attach(s.blank("disk"))
			s.apply("kind: DriveGroup\nname: bulk\nuse: " + use + "\ndevices: {all: true}\n")
			s.volumeOnDisk(use, "old")
			s.writeName("old")
			s.Stowage("volume", "rm", "old", "--yes")
			wantRefusal(t, s.Try("device", "release", slot.Path), "volume rm --purge")
			s.Stowage("volume", "rm", "old", "--purge", "--yes")
			s.Stowage("device", "release", slot.Path)
			if d := s.devices()["disk"]; !d.Available {
				t.Errorf("after its release: %+v", d)
			}
		})
	}
}
