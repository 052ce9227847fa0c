package e2e

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
)

const growingSet = `kind: StatefulSet
name: db
minReadySeconds: 0
command: |
  while sleep 0.1; do if [ -e data/fill ]; then rm data/fill; fallocate -l 200M data/big; fi; done
volumeClaimTemplates:
  - {name: data, size: 320MiB, profile: xfs}
`

// awaitMesosSize waits until the master has the volume with that size.
func (c cli) awaitMesosSize(name string, bytes int64) {
	c.t.Helper()
	c.Eventually("Mesos to know the size of "+name, func() bool {
		for _, p := range c.Nodes[0].Providers() {
			if slices.ContainsFunc(p.GetTotalResources(), func(r *mesos.Resource) bool {
				return r.GetDisk().GetPersistence().GetId() == name && r.Bytes() == bytes
			}) {
				return true
			}
		}
		return false
	})
}

func TestASetsVolumesGrowWithItsSpecAndAsTheyFill(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{Capacity: "1GiB"})
	c.addXFSProfile()
	apply := func(size string) []string {
		return []string{"apply", "--wait", "-f", c.WriteFile("db.yaml", strings.Replace(growingSet, "320MiB", size, 1))}
	}
	c.Stowage(apply("320MiB")...)
	task := taskIDsOf(c.Cluster, "db")

	c.prints("grows volumes such as data-db-0", apply("340MiB")...)
	if v := c.inspect("data-db-0"); v.Size != 340*mib {
		t.Errorf("the volume is %+v", v)
	}
	c.awaitFree((1024 - 340) * mib)
	c.fails("a volume cannot shrink", apply("320MiB")...)
	c.fails("is missing to grow data-db-0", apply("2GiB")...)

	c.Stowage(apply("340MiB, autoGrow: {at: 60%, by: 100MiB, limit: 400MiB}")...)
	testenv.Must(t, os.WriteFile(filepath.Join(c.inspect("data-db-0").Path, "fill"), nil, 0o644))
	c.Eventually("the volume to grow to its limit", func() bool { return c.inspect("data-db-0").Size == 400*mib })
	if now := taskIDsOf(c.Cluster, "db"); !slices.Equal(now, task) {
		t.Errorf("the member was restarted: its task was %s, and is %s", task, now)
	}
	c.awaitMesosSize("data-db-0", 320*mib)
	c.Stowage("restart", "db-0", "--wait")
	c.awaitMesosSize("data-db-0", 400*mib)
}

func TestAVolumeThatGrewUnderRunHasItsSizeAfterwards(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{Capacity: "256MiB"})
	c.createHolding("v", "kept")
	task := c.Command("run", "-v", "v:d", "sh", "-c", "cd d; read line")
	input, err := task.StdinPipe()
	testenv.Must(t, err)
	testenv.Must(t, task.Start())
	c.Eventually("the task", func() bool { return c.inspect("v").State == cluster.StateInUse })
	c.prints("grown from 16MiB to 64MiB", "volume", "resize", "v", "64MiB")
	c.Stowage("snapshot", "create", "v")
	if pools := c.pools(); len(pools) != 1 || pools[0].Provisioned != 128*mib {
		t.Errorf("with a snapshot of the grown volume, the pools are %+v", pools)
	}
	_, err = io.WriteString(input, "\n")
	testenv.Must(t, errors.Join(err, task.Wait()))

	c.awaitMesosSize("v", 64*mib)
	// Where a mounted ext4 cannot grow, that has happened by now.
	c.Stowage("run", "-v", "v:d", "sh", "-c", "grep -q kept d/f && head -c 40M /dev/zero >d/big")
}
