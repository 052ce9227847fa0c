package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/moves"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// startMovers gives one host the providers "local" and "second".
func startMovers(t testing.TB) cli {
	testenv.NeedProgram(t, "rsync", "rsync")
	c := startCLIWith(t, testcluster.Options{})
	c.addProvider("second", "[]")
	return c
}

// moveArgs move a volume to a provider of the first host.
func (c cli) moveArgs(name, provider string, more ...string) []string {
	return append([]string{"volume", "move", name, "--to", c.Nodes[0].Hostname, "--to-provider", provider}, more...)
}

func (c cli) jobs() (jobs []volumes.Job) {
	c.t.Helper()
	c.JSON(&jobs, "job", "ls")
	return jobs
}

// awaitMoved also waits until the master shows what the jobs have done.
func (c cli) awaitMoved() {
	c.t.Helper()
	c.Eventually("every job to end", func() bool {
		return !slices.ContainsFunc(c.jobs(), func(j volumes.Job) bool { return j.Ended.IsZero() }) &&
			!slices.ContainsFunc(c.volumes(), func(v cluster.Volume) bool {
				return v.State != cluster.StateAvailable && v.State != cluster.StateInUse
			})
	})
}

func TestAVolumeMovesBetweenProvidersAndSizes(t *testing.T) {
	t.Parallel()
	c := startMovers(t)
	old := c.createHolding("v", "kept", "--provider", "local", "--size", "48MiB")
	c.Stowage("run", "-v", "v:d", "sh", "-c", "head -c 20M /dev/urandom >d/big && ln d/f d/twin && chmod 640 d/f && ln -s /etc d/out")
	const describe = `cd d && stat -c '%n %a %u %h %s %y %N' big f twin out && cksum big`
	before := c.Stowage("run", "-v", "v:d", "sh", "-c", describe)

	c.prints("already", c.moveArgs("v", "local")...)
	c.fails("there is no host", "volume", "move", "v", "--to", "nowhere")
	c.fails("is missing", c.moveArgs("v", "second", "--size", "1GiB")...)
	c.fails(`no pool of profile "fast"`, c.moveArgs("v", "second", "--profile", "fast")...)

	var slow volumes.Job
	c.JSON(&slow, c.moveArgs("v", "second", "--bwlimit", "1KiB", "--detach")...)
	c.fails("is being moved", "volume", "rm", "v")
	c.fails("is being moved", "run", "-v", "v:d", "true")
	c.fails("exists already", "volume", "create", "v", "--size", "16MiB")
	c.prints("has ended: cancelled", "job", "cancel", slow.ID)
	c.awaitMoved()
	if v := c.inspect("v"); v.ID != old {
		t.Fatalf("a cancelled move has left %+v", v)
	}

	c.prints("moved volume v", c.moveArgs("v", "second", "--size", "32MiB")...)
	if v := c.inspect("v"); v.Provider != "second" || v.Size != 32*mib || v.State != cluster.StateAvailable {
		t.Errorf("the moved volume is %+v", v)
	}
	if after := c.Stowage("run", "-v", "v:d", "sh", "-c", describe); after != before {
		t.Errorf("it held\n%s\nand holds\n%s", before, after)
	}
	if trash := c.trash(); len(trash) != 1 || trash[0].ID != old {
		t.Errorf("the trash has %+v", trash)
	}
	if os.Geteuid() == 0 {
		c.fails("does not fit", c.moveArgs("v", "second", "--size", "16MiB")...)
	}
	c.Stowage("volume", "undelete", old, "former")
	c.wantHolding("former", "kept")
}

func TestAMemberMovesWhileItWrites(t *testing.T) {
	t.Parallel()
	c := startMovers(t)
	l := ledgers{Cluster: c.Cluster, t: t, outside: filepath.Dir(c.WriteFile("outside/keep", ""))}
	c.Stowage("volume", "create", "data-log-0", "--size", "16MiB", "--provider", "local")
	l.apply(1)
	writer := l.awaitRecords("log-0", 3, 0)
	c.fails("would grow again", c.moveArgs("data-log-0", "second", "--size", "8MiB")...)

	// The command has ended before anything is copied, and the scheduler dies as well.
	var job volumes.Job
	c.JSON(&job, c.moveArgs("data-log-0", "second", "--detach")...)
	c.KillScheduler()
	l.awaitRecords("log-0", 3, writer)
	c.awaitMoved()
	if v := c.inspect("data-log-0"); v.Provider != "second" {
		t.Fatalf("after %+v the volume is %+v", c.jobs(), v)
	}
	l.check("log-0")

	var back moves.Move
	if c.JSON(&back, c.moveArgs("data-log-0", "local")...); back.Member != "log-0" || back.Job.State != node.JobDone {
		t.Errorf("the move back is %+v", back)
	}
	l.check("log-0")
	c.wantTrash("data-log-0", "data-log-0")

	host := c.Nodes[0].Hostname
	c.fails("log-0 (data-log-0) has no place", "host", "evacuate", host)
	c.Stowage("rm", "log")
	c.Stowage("volume", "rm", "data-log-0", "--force")
	c.prints("is evacuated", "host", "evacuate", host)
	c.prints("evacuated", "host", "ls")
	c.fails("has been evacuated", "volume", "create", "w", "--size", "16MiB")
	c.wantTrash("data-log-0", "data-log-0", "data-log-0")
	c.Stowage("apply", "-f", c.WriteFile("bare.yaml", "kind: StatefulSet\nname: bare\ncommand: sleep 3600\n"))
	c.Eventually("the member to find no host", func() bool {
		return strings.Contains(daemonsOf(c.Cluster, "bare")["bare-0"].Reason, "no available host")
	})
	c.prints(fmt.Sprint(host, " takes new volumes again"), "resume", host)
	c.Eventually("the member to run", func() bool { return daemonsOf(c.Cluster, "bare")["bare-0"].Status == "running" })
	c.awaitFree(240 * mib)
}

func TestAnNFSServerAndABlockDeviceMove(t *testing.T) {
	needGanesha(t)
	t.Parallel()
	s := startShuttle(t)
	from, to := s.sites[0], s.sites[1]
	move := func(name string, more ...string) []string {
		return append([]string{"volume", "move", name, "--to", to.node.Hostname, "--to-provider", to.provider}, more...)
	}
	here := []string{"--host", from.node.Hostname, "--provider", from.provider}
	s.createHolding("media", "first", here...)
	s.createHolding("more", "second", here...)
	server := strings.Replace(sharedServer, "256MiB", "16MiB", 1) +
		"  - {volume: more, path: /more, clients: [{addresses: [127.0.0.1], access: rw, squash: none}]}\n"
	if s.Real {
		server += "port: " + shuttlePort + "\n"
	}
	s.Stowage("apply", "--wait", "-f", s.WriteFile("nfs.yaml", server))
	s.prints("NFS clients of shared must mount again", move("media")...)
	// On one host, only the named volume moves.
	if !to.has(s.inspect("media")) || to.has(s.inspect("more")) != s.Real {
		t.Errorf("the volumes are %+v", s.volumes())
	}
	client := nfsClient(firstExport(t, s.Cluster).Port)
	s.Eventually("both files", func() bool {
		return client.has("/media/f", []byte("first\n")) && client.has("/more/f", []byte("second\n"))
	})

	const profile = `{"csi_plugin_type_selector": {"plugin_type": "io.stowage.local"},
		"volume_capabilities": {%s, "access_mode": {"mode": "SINGLE_NODE_WRITER"}}}`
	for _, n := range s.Nodes {
		text := fmt.Sprintf(`{"profile_matrix": {"default": `+profile+`, "raw": `+profile+`}}`, `"mount": {"fs_type": "ext4"}`, `"block": {}`)
		s.must(os.WriteFile(n.ProfilesFile, []byte(text), 0o644))
	}
	s.Eventually("two pools of devices", func() bool {
		return len(slices.DeleteFunc(s.pools(), func(p cluster.Pool) bool { return p.Profile != "raw" })) == 2
	})
	s.Stowage(append([]string{"volume", "create", "dev", "--size", "16MiB", "--profile", "raw"}, here...)...)
	s.fails("cannot change between files and a block device", move("dev", "--profile", "default")...)
	s.fails("cannot shrink", move("dev", "--size", "8MiB")...)
	// Only a job mounts a device, so the first move makes one to write to.
	s.Stowage(move("dev")...)
	data := []byte(strings.Repeat("block", 1<<20))
	s.must(os.WriteFile(s.inspect("dev").Path, data, 0))
	s.Stowage(move("dev", "--size", "24MiB")...)
	if got, err := os.ReadFile(s.inspect("dev").Path); err != nil || len(got) != 24*mib || !bytes.HasPrefix(got, data) {
		t.Errorf("the device has %d bytes, or others than it had: %v", len(got), err)
	}
}
