package e2e

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// cli adds what the tests of the client commands share.
type cli struct {
	*testcluster.Cluster
	t testing.TB
}

func startCLI(t testing.TB, agents int) cli {
	return cli{testcluster.Start(t, testcluster.Options{Agents: agents}), t}
}

// fails runs a command that must exit with status 1 and say something.
func (c cli) fails(want string, args ...string) {
	c.t.Helper()
	if result := c.Try(args...); result.Code != 1 || !strings.Contains(result.Stdout+result.Stderr, want) {
		c.t.Fatalf("stowage %s gave %+v, want status 1 and %q", strings.Join(args, " "), result, want)
	}
}

func (c cli) prints(want string, args ...string) {
	c.t.Helper()
	if got := c.Stowage(args...); !strings.Contains(got, want) {
		c.t.Fatalf("stowage %s printed\n%s\nwant %q", strings.Join(args, " "), got, want)
	}
}

func (c cli) volumes() (volumes []cluster.Volume) {
	c.t.Helper()
	c.JSON(&volumes, "volume", "ls")
	return volumes
}

func (c cli) pools() (pools []cluster.Pool) {
	c.t.Helper()
	c.JSON(&pools, "pool", "ls")
	return pools
}

// awaitPools waits until there is no volume, and the pools are as they once were.
func (c cli) awaitPools(want []cluster.Pool) {
	c.t.Helper()
	c.Eventually("the pools to be whole again", func() bool {
		return slices.Equal(c.pools(), want) && len(c.volumes()) == 0
	})
}

// addProvider gives the first host another provider with the built-in plugin, and waits for its pool.
func (c cli) addProvider(name, defaultReservations string) {
	c.t.Helper()
	node := c.Nodes[0]
	config := c.WriteFile(name+".json", fmt.Sprintf(`{
  "type": "org.apache.mesos.rp.local.storage", "name": %[1]q, "default_reservations": %[2]s,
  "storage": {"plugin": {"type": "io.stowage.local", "name": %[1]q, "containers": [{
    "services": ["CONTROLLER_SERVICE", "NODE_SERVICE"],
    "command": {"shell": false, "value": %[3]q, "arguments": ["stowage", "plugin", "--pool", %[4]q, "--capacity", "256MiB"]},
    "resources": [{"name": "cpus", "type": "SCALAR", "scalar": {"value": 0.1}}, {"name": "mem", "type": "SCALAR", "scalar": {"value": 128}}]
  }]}}
}`, name, defaultReservations, testcluster.Binary(c.t), filepath.Join(c.Dir, name+"-pool")))
	if err := os.Rename(config, filepath.Join(node.ConfigDir, name+".json")); err != nil {
		c.t.Fatal(err)
	}
	c.Eventually("the pool of "+name, func() bool {
		return slices.ContainsFunc(c.pools(), func(p cluster.Pool) bool { return p.Provider == name })
	})
}

// hoard starts a framework that keeps every offer that it gets, and waits until it has one.
func (c cli) hoard(role string) {
	c.t.Helper()
	master, err := mesos.NewClient(c.Master, nil)
	if err != nil {
		c.t.Fatal(err)
	}
	session, err := framework.Subscribe(c.t.Context(), master, framework.Owner{}.Info("hoarder", "root", role))
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(session.Close)
	for event := range session.Events() {
		if event.GetType() == schedulerpb.Event_OFFERS {
			break
		}
	}
	go func() {
		for range session.Events() { //nolint:revive // Hoarding is doing nothing.
		}
	}()
}

func TestCLIVolumeLife(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 2)
	whole, last := c.pools(), c.Nodes[len(c.Nodes)-1].Hostname
	if got := c.Stowage("volume", "ls", "-o", "json"); got != "[]\n" {
		t.Fatalf("no volumes print as %q", got)
	}
	c.prints("volume v created", "volume", "create", "v", "--size", "32MiB", "--host", last)
	c.prints("exists already", "volume", "create", "v", "--size", "32m")
	c.fails("is not what was asked for", "volume", "create", "v", "--size", "64MiB")
	c.fails("the most is", "volume", "create", "w", "--size", "1TiB")

	t.Run("run gives the command's own output and status", func(t *testing.T) {
		got := c.Try("run",
			"-v", "v:data", "-e", "WORD=a b", "--", "sh", "-c",
			`echo kept >data/f; printf '%s|' "$WORD" "$@"; echo oops >&2; exit 7`, "sh", "$HOME", "", "; *")
		if want := (testcluster.Result{Stdout: "a b|$HOME||; *|", Stderr: "oops\n", Code: 7}); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
		if got := c.Try("run", "--volume", "v:other", "cat", "other/f"); got != (testcluster.Result{Stdout: "kept\n"}) {
			t.Fatalf("a second task got %+v", got)
		}
		if got := c.Try("run",
			"-v", "v", "no-such-program"); got.Code != 127 ||
			!strings.Contains(got.Stderr, "no-such-program") {
			t.Fatalf("a missing program gave %+v", got)
		}
		const long = 3 << 20
		if got := c.Try("run",
			"-v", "v", "sh", "-c", fmt.Sprintf("head -c %d /dev/zero; kill -9 $$", long)); len(got.Stdout) != long ||
			got.Code != 137 {
			t.Fatalf("got %d bytes and status %d", len(got.Stdout), got.Code)
		}
	})

	var v cluster.Volume
	c.JSON(&v, "volume", "inspect", "v")
	if v.Host != last || v.Size != 32<<20 || v.Profile != "default" || v.State != cluster.StateAvailable ||
		v.Health != cluster.Healthy ||
		v.CSIState != "PUBLISHED" {
		t.Fatalf("inspect gave %+v", v)
	}
	if os.Geteuid() == 0 {
		c.Eventually("the volume's usage", func() bool { return c.volumes()[0].Used != nil })
	}
	c.prints("v\n", "__complete", "volume", "rm", "")
	c.prints("name: v\n", "volume", "ls", "-o", "yaml")
	c.prints("ext4", "profile", "ls")
	c.prints("CREATE_DISK", "operation", "ls")
	c.fails("use --role", "volume", "rm", "v", "--role", "other")
	c.fails(`no volume "w"`, "volume", "rm", "v", "w")

	task := c.Command("run", "-v", "v:data", "sh", "-c", "echo up; sleep 600")
	output, err := task.StdoutPipe()
	if err != nil || task.Start() != nil {
		t.Fatal("cannot start run: ", err)
	}
	if line, err := bufio.NewReader(output).ReadString('\n'); line != "up\n" {
		t.Fatalf("a running task printed %q: %v", line, err)
	}
	if v = c.volumes()[0]; v.State != cluster.StateInUse {
		t.Fatalf("a volume with a task is %+v", v)
	}
	c.fails("in use by task "+v.Task, "volume", "rm", "v", "--yes")
	c.fails("in use by task "+v.Task, "run", "-v", "v", "true")
	if err := task.Process.Signal(syscall.SIGINT); err != nil || task.Wait() == nil || task.ProcessState.ExitCode() != 130 || len(c.Tasks()) > 0 {
		t.Fatalf("after Ctrl-C: %v, %s, and the tasks %v", err, task.ProcessState, c.Tasks())
	}
	c.prints("volume v removed", "volume", "rm", "--purge", "v")
	c.awaitPools(whole)
}

func TestCLIBesideAHoarderWithEveryKindOfPool(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 1)
	c.addProvider("static", `[{"type": "STATIC", "role": "storage"}]`)
	c.addProvider("dynamic", `[{"type": "DYNAMIC", "role": "storage"}]`)
	whole := c.pools()
	c.hoard("storage")
	for _, provider := range []string{"local", "static", "dynamic"} {
		c.Stowage("volume", "create", provider, "--size", "32MiB", "--provider", provider)
	}
	c.prints("hello",
		"run", "-v", "local", "-v", "static", "-v", "dynamic", "sh", "-c",
		"echo hello | tee local/f static/f dynamic/f")
	c.Stowage("volume", "rm", "--purge", "local", "static", "dynamic")
	c.awaitPools(whole)
}

func TestCLIKilledOrRacingLeaksNothing(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 2)
	whole := c.pools()
	create, remove := []string{"volume", "create", "v", "--size", "16MiB"}, []string{"volume", "rm", "--purge", "v"}
	// The delays only spread the kills over a command's life. Wherever one lands, the rerun must succeed.
	killed := func(delay time.Duration, args []string) {
		cmd := c.Command(args...)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		defer time.AfterFunc(delay, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
	}
	for delay := 20 * time.Millisecond; delay < 400*time.Millisecond; delay = delay * 3 / 2 {
		killed(delay, create)
		c.Stowage(create...)
		if volumes := c.volumes(); len(volumes) != 1 || volumes[0].State != cluster.StateAvailable {
			t.Fatalf("after a kill at %s: %+v", delay, volumes)
		}
		killed(delay, remove)
		if result := c.Try(remove...); result.Code != 0 && !strings.Contains(result.Stderr, "there is no volume") {
			t.Fatalf("after a kill at %s: %+v", delay, result)
		}
		c.awaitPools(whole)
	}

	var racers sync.WaitGroup
	outputs := make([]string, 4)
	for i := range outputs {
		racers.Go(func() {
			output, err := c.Command(create...).CombinedOutput()
			if outputs[i] = string(output); err != nil {
				t.Errorf("%v: %s", err, output)
			}
		})
	}
	racers.Wait()
	if all := strings.Join(outputs, ""); strings.Count(all, "created") != 1 || len(c.volumes()) != 1 {
		t.Fatalf("four racers printed\n%s\nand left %+v", all, c.volumes())
	}
	c.Stowage(remove...)
	c.awaitPools(whole)
}

func TestCLIFollowsARedirectToTheLeader(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 1)
	follower := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", strings.TrimPrefix(c.Master, "http:")+r.URL.Path)
		w.WriteHeader(http.StatusTemporaryRedirect)
	}))
	defer follower.Close()
	c.Stowage("volume", "create", "v", "--size", "16MiB", "--master", follower.URL)
	c.prints("hello", "run", "--master", follower.URL, "-v", "v", "echo", "hello")
	c.Stowage("volume", "rm", "v", "--master", follower.URL)
}

// BenchmarkCLI times whole commands, from the start of the process to its exit.
func BenchmarkCLI(b *testing.B) {
	for _, neighbour := range []string{"idle", "hoarder"} {
		b.Run(neighbour, func(b *testing.B) {
			c := startCLI(b, 2)
			if neighbour == "hoarder" {
				c.hoard("storage")
			}
			times := map[string][]time.Duration{}
			for b.Loop() {
				for _, command := range [][2]string{
					{"create", "volume create v --size 64MiB"}, {"first-run", "run -v v true"}, {"run", "run -v v true"},
					{"ls", "volume ls"}, {"inspect", "volume inspect v"}, {"pool", "pool ls"}, {"profile", "profile ls"},
					{"operation", "operation ls"}, {"status", "status"}, {"doctor", "doctor"}, {"rm", "volume rm --purge v"},
				} {
					start := time.Now()
					c.Stowage(strings.Fields(command[1])...)
					times[command[0]] = append(times[command[0]], time.Since(start))
				}
			}
			for name, taken := range times {
				b.ReportMetric(float64(median(taken).Milliseconds()), name+"-median-ms")
				b.ReportMetric(float64(slices.Max(taken).Milliseconds()), name+"-worst-ms")
			}
		})
	}
}
