package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
)

func (c cli) poolSpec(fields string) string {
	return c.WriteFile("pool.yaml", "kind: DiskPool\nname: apps\n"+fields+"\n")
}

// disksOnMaster describes each MOUNT disk, and each reserved part of a pool, as SIZE ROLE PERSISTENCE_ID.
func (c cli) disksOnMaster() (disks []string) {
	for _, node := range c.Nodes {
		for _, provider := range node.Providers() {
			for _, r := range provider.GetTotalResources() {
				if r = r.Upgraded(); !r.IsPool() || r.LastReservation() != nil {
					disks = append(disks, strings.TrimSpace(fmt.Sprint(r.GetScalar().GetValue(), " ",
						r.LastReservation().GetRole(), " ", r.GetDisk().GetPersistence().GetId())))
				}
			}
		}
	}
	return slices.Sorted(slices.Values(disks))
}

func (c cli) awaitDisks(want ...string) {
	c.t.Helper()
	c.Eventually(fmt.Sprintf("the disks %q", want), func() bool { return slices.Equal(c.disksOnMaster(), want) })
}

func TestADiskPoolServesMarathon(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 1)
	var app struct {
		Container struct {
			Volumes []struct{ Persistent marathonVolume }
		}
	}
	testenv.Must(t, json.Unmarshal([]byte(documentedJSON(t, "disk-pools.md", "persistent")), &app))
	m := c.startMarathon(app.Container.Volumes[0].Persistent)
	c.Stowage("volume", "create", "named", "--size", "64MiB")
	const named = "64 storage named"

	c.prints(`"spare": 2`, "check", c.poolSpec("size: 64MiB\nspare: 2"))
	c.prints("DiskPool apps created", "apply", "--wait", "-f", c.poolSpec("size: 64MiB\nspare: 2"))
	c.prints("DiskPool apps unchanged", "apply", "-f", c.WriteFile("export.yaml", c.Stowage("ls", "--export")))
	c.prints("apps: 2 spare, 0 taken", "doctor")
	var listed []status.Service
	if c.JSON(&listed, "ls", "--kind", "diskpool"); len(listed) != 1 || listed[0].Running != 2 || listed[0].Size != 2 {
		t.Fatalf("ls gave %+v", listed)
	}

	m.take("a")
	m.take("b")
	c.awaitDisks("64", "64", "64 marathon a", "64 marathon b", named)
	m.run("a", "echo kept > data/f")
	// The pool still knows its own disks after a restart, and removes the one that is now too many.
	c.KillScheduler()
	m.handBack("b")
	c.awaitDisks("64", "64", "64 marathon a", named)

	// Spares follow the spec, and disks that are taken stay.
	c.Stowage("apply", "--wait", "-f", c.poolSpec("size: 16MiB"))
	c.awaitDisks("16", "64 marathon a", named)
	c.Stowage("rm", "apps")
	c.awaitDisks("64 marathon a", named)
	if data := m.run("a", "cat data/f; mkdir data/.hidden; echo secret > data/.hidden/f"); data != "kept\n" {
		t.Fatalf("the taken disk holds %q", data)
	}

	// The next tenant can get no other disk than the one that was handed back.
	m.handBack("a")
	m.take("next")
	if found := m.run("next", "find data/ -mindepth 1 -not -name lost+found"); found != "" {
		t.Fatalf("the next tenant found %q", found)
	}

	// A new pool counts that disk as a spare, and never removes it.
	m.handBack("next")
	c.awaitDisks("64", named)
	c.Stowage("apply", "--wait", "-f", c.poolSpec("size: 64MiB\nspare: 2"))
	c.awaitDisks("64", "64", named)
	c.Stowage("rm", "apps")
	c.awaitDisks("64", named)
}

func TestADiskPoolWithARoleReservesAndSaysWhatItLacks(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 2)
	placement := "\nplacement: {hosts: [" + c.Nodes[0].Hostname + "]}"
	c.Stowage("apply", "--wait", "-f", c.poolSpec("size: 16MiB\nspare: 2\nrole: team"+placement))
	c.awaitDisks("16 team", "16 team")
	if !slices.ContainsFunc(c.Nodes[0].Providers()[0].GetTotalResources(), func(r *mesos.Resource) bool {
		return r.Source().GetType() == mesos.Resource_DiskInfo_Source_MOUNT
	}) {
		t.Fatal("the disks are not on the host that the spec names")
	}
	c.fails("pool.yaml:4", "apply", "-f", c.poolSpec("size: 16MiB\nrole: other"))

	c.Stowage("apply", "-f", c.poolSpec("size: 1TiB\nrole: team"+placement))
	c.awaitDisks()
	c.Eventually("doctor's warning", func() bool {
		return strings.Contains(c.Stowage("doctor"), `it has no 1TiB of profile "default" free`)
	})
	c.Stowage("apply", "-f", c.poolSpec("size: 16MiB\nrole: team\nprofile: fsat"))
	c.Eventually("a row in status", func() bool {
		got := c.Try("status")
		return got.Code == 1 && strings.Contains(got.Stdout, `has storage of profile "fsat"`)
	})
	c.Stowage("rm", "apps")
	c.Stowage("status")
}
