package launcher

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

const (
	both = `containers {services: [CONTROLLER_SERVICE, NODE_SERVICE] command {value: "run"} resources {name: "cpus" type: SCALAR scalar {value: 1}}}`
	id   = "a-b-n--com-example-p--CONTROLLER_SERVICE-NODE_SERVICE"
)

// rig is an agent and, between start and stop, a launcher. It lives in fake time.
type rig struct {
	*fakeAgent
	*Launcher
	t         *testing.T
	env       map[string]string
	bootID    string
	endpoints csiclient.Endpoints
	heard     int
	stop      func()
}

func withRig(t *testing.T, test func(*rig)) {
	// The testing package's own directories are too long for a socket.
	workDir, err := os.MkdirTemp("", "launcher")
	if err == nil {
		defer os.RemoveAll(workDir)
		workDir, err = filepath.EvalSymlinks(workDir)
		workDir = filepath.Join(workDir, "w")
	}
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		r := &rig{
			t:    t,
			stop: func() {},
			fakeAgent: &fakeAgent{
				workDir: workDir,
				running: map[string]*fakeContainer{},
				away:    make(chan struct{}),
				behave:  listens,
			},
		}
		defer func() { r.stop() }()
		test(r)
	})
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func infoOf(plugin string) *mesos.ResourceProviderInfo {
	if !strings.HasPrefix(plugin, "name:") {
		plugin = `name: "p" ` + plugin
	}
	info := &mesos.ResourceProviderInfo{}
	if err := prototext.Unmarshal([]byte(`type: "a.b" name: "n" storage {plugin {type: "com.example" `+plugin+`}}`),
		info); err != nil {
		panic(err)
	}
	return info
}

// start replaces the launcher, as a restart of Stowage does.
func (r *rig) start(plugin string) {
	r.stop()
	client, err := mesos.NewClient("agent.invalid:5051", r.fakeAgent)
	r.must(err)
	r.endpoints, r.heard = csiclient.Endpoints{}, 0
	r.Launcher = New(Options{
		Agent:         client,
		WorkDir:       workdir.At(r.workDir),
		Info:          infoOf(plugin),
		Env:           r.env,
		BootID:        r.bootID,
		Redact:        strings.NewReplacer("hunter2", "[secret]").Replace,
		OnEndpoints:   func(e csiclient.Endpoints) { r.with(func() { r.endpoints = e }) },
		OnTermination: func() { r.with(func() { r.heard++ }) },
	})
	ctx, cancel := context.WithCancel(r.t.Context())
	done := make(chan struct{})
	go func() { defer close(done); r.Run(ctx) }()
	r.stop = func() { cancel(); <-done }
	r.pass(10 * time.Second)
}

func (r *rig) pass(d time.Duration) {
	r.with(func() {}) // orders the test's reads before what the agent does next
	time.Sleep(d)
	synctest.Wait()
}

// expect checks the counts, and that the plugin is running or else has a reason with the given part.
func (r *rig) expect(launches, terminations int, reason string) {
	r.t.Helper()
	h := r.Health()
	if len(r.launches) != launches || h.Terminations != terminations || r.heard != terminations ||
		h.Running != (reason == "") ||
		!strings.Contains(h.Reason, reason) {
		r.t.Fatalf("after %d launches: %+v; want %d launches, %d terminations and %q",
			len(r.launches), h, launches, terminations, reason)
	}
}

func (r *rig) containerDir() string {
	return filepath.Join(r.workDir, "csi/com.example/p/containers", id)
}

func TestLaunchIsAsTheBuiltinsIs(t *testing.T) {
	withRig(t, func(r *rig) {
		r.env = map[string]string{"EXTRA": "x"}
		r.start(
			strings.Replace(both, `"run"`,
				`"run" environment {variables {name: "CSI_ENDPOINT" value: "stale"} variables {name: "OWN" value: "1"}}`,
				1),
		)
		r.expect(1, 0, "")
		dir, err := os.Readlink(r.containerDir() + "/endpoint")
		r.must(err)
		want := &agentpb.Call_LaunchContainer{}
		r.must(
			prototext.Unmarshal(
				[]byte(strings.NewReplacer("$DIR", dir, "$MOUNTS", r.workDir+"/csi/com.example/p/mounts").Replace(`
			container_id {value: "`+id+`"} resources {name: "cpus" type: SCALAR scalar {value: 1}}
			command {value: "run" environment {variables: [{name: "OWN" value: "1"}, {name: "CSI_ENDPOINT" value: "unix://$DIR/endpoint.sock"},
				{name: "EXTRA" value: "x"}, {name: "MESOS_AGENT_ID" value: "S0"}]}}
			container {type: MESOS volumes {mode: RW container_path: "$DIR" host_path: "$DIR"}
				volumes {mode: RW container_path: "$MOUNTS" source {type: HOST_PATH host_path {path: "$MOUNTS" mount_propagation {mode: BIDIRECTIONAL}}}}}`)),
				want,
			),
		)
		if endpoint := "unix://" + dir + "/endpoint.sock"; !proto.Equal(r.launches[0], want) ||
			r.endpoints != (csiclient.Endpoints{Controller: endpoint, Node: endpoint}) {
			r.t.Errorf("launched %v, at %v", r.launches[0], r.endpoints)
		}
		record, _ := os.ReadFile(r.containerDir() + "/container.info")
		if recorded, err := decodeInfo(record); err != nil || !proto.Equal(recorded, r.Info.Storage.Plugin.Containers[0]) {
			r.t.Errorf("recorded %v, %v", recorded, err)
		}
	})
}

func TestEachServiceUsesItsFirstContainerOrElseAnEndpoint(t *testing.T) {
	const node, controller = `containers {services: NODE_SERVICE} `, `containers {services: CONTROLLER_SERVICE} `
	const external = `endpoints {csi_service: CONTROLLER_SERVICE endpoint: "/c"} endpoints {csi_service: NODE_SERVICE endpoint: "/n"}`
	withRig(t, func(r *rig) {
		r.refusal = http.StatusForbidden
		r.start(external)
		if r.expect(0, 0, ""); r.endpoints != (csiclient.Endpoints{Controller: "/c", Node: "/n"}) {
			r.t.Errorf("external: %v", r.endpoints)
		}
		r.refusal = 0
		r.start(node + external)
		if r.expect(1, 0, ""); r.endpoints.Controller != "/c" || !strings.HasSuffix(r.endpoints.Node, "/endpoint.sock") {
			r.t.Errorf("mixed: %v", r.endpoints)
		}
		r.start(node + controller + both)
		if r.expect(2, 0, ""); r.endpoints.Controller != variable(r.launches[1], "CSI_ENDPOINT") ||
			r.endpoints.Controller == r.endpoints.Node {
			r.t.Errorf("separate: %v", r.endpoints)
		}
		if r.start(external); len(r.running) > 0 {
			r.t.Errorf("still running: %v", r.running)
		}
	})
}

func TestTheBuiltinsContainerIsAdopted(t *testing.T) {
	withRig(t, func(r *rig) {
		// The built-in stores resources in the old format.
		record, err := encodeInfo(
			infoOf(strings.Replace(both, `name: "cpus"`, `name: "cpus" role: "*"`, 1)).Storage.Plugin.Containers[0])
		dir := r.workDir + "/mesos-csi-AbC123"
		r.must(
			errors.Join(err, os.MkdirAll(r.containerDir(), 0o755), os.Mkdir(dir, 0o700),
				os.WriteFile(dir+"/endpoint.sock", nil, 0o600),
				os.WriteFile(r.containerDir()+"/container.info", record, 0o600),
				os.Symlink(dir, r.containerDir()+"/endpoint")),
		)
		r.running[id] = &fakeContainer{ended: make(chan struct{})}
		r.refusal = http.StatusServiceUnavailable
		if r.start(both); r.endpoints.Node != "unix://"+dir+"/endpoint.sock" {
			r.t.Errorf("while the agent is away, the endpoints are %v", r.endpoints)
		}
		r.expect(0, 0, "")
		r.with(func() { r.refusal = 0 })
		r.pass(time.Hour)
		r.expect(0, 0, "")
	})
}

func TestAContainerIsReplacedOnlyForAChange(t *testing.T) {
	withRig(t, func(r *rig) {
		changed := strings.Replace(both, "run", "run --fast", 1)
		r.start(both)
		r.start(strings.Replace(both, `"run"`, `"run" shell: true`, 1))
		r.expect(1, 0, "")
		r.start(changed)
		r.expect(2, 0, "")
		r.env = map[string]string{"EXTRA": "x"}
		r.start(changed)
		r.start(changed)
		r.expect(3, 0, "")
		r.must(os.Truncate(r.containerDir()+"/container.info", 6))
		r.start(changed)
		r.expect(4, 0, "")
		r.must(os.RemoveAll(filepath.Dir(r.running[id].socket)))
		r.start(changed)
		r.expect(5, 0, "")
		r.start(`name: "renamed" ` + changed)
		r.expect(6, 0, "")
		socketDirs, _ := os.ReadDir(r.WorkDir.Endpoints())
		if _, err := os.Stat(r.containerDir()); err == nil || len(r.running) != 1 || len(socketDirs) != 1 {
			r.t.Errorf("left over: %v, %v, %v", err, r.running, socketDirs)
		}
	})
}

func TestACrashLoopIsSlowedAndExplained(t *testing.T) {
	withRig(t, func(r *rig) {
		r.behave = func(c *fakeContainer) {
			c.log("\ncannot log in with hunter2\n")
			time.AfterFunc(time.Second, func() { r.with(func() { r.end(id, 3<<8) }) })
		}
		r.start(both)
		r.pass(10 * time.Minute)
		if n, reason := len(r.launches), r.Health().Reason; n < 30 || n > 90 ||
			reason != "the plugin exited with status 3; its stderr ends: cannot log in with [secret]" {
			r.t.Errorf("%d launches, because %s", n, reason)
		}
		r.with(func() { r.behave = listens })
		r.pass(time.Minute)
		n := len(r.launches)
		r.expect(n, n-1, "")

		// After a steady run there is no wait, and the old socket does not pass for the new one.
		r.with(func() { r.behave = func(*fakeContainer) {}; r.end(id, int32(syscall.SIGKILL)) })
		r.pass(50 * time.Millisecond)
		r.expect(n+1, n, "was ended by signal 9")
	})
}

func TestAPluginWithoutItsSocketIsReplaced(t *testing.T) {
	withRig(t, func(r *rig) {
		r.behave = func(c *fakeContainer) { c.log("listening elsewhere\n") }
		r.start(both)
		r.expect(1, 0, "endpoint.sock; its stderr ends: listening elsewhere")
		r.with(func() { r.behave = listens })
		r.pass(socketPatience)
		r.expect(2, 1, "")
		r.must(os.Remove(r.running[id].socket))
		r.pass(socketPatience + 10*time.Second)
		r.expect(3, 2, "")
	})
}

func TestAContainerThatTheAgentCannotDestroyIsExplained(t *testing.T) {
	withRig(t, func(r *rig) {
		r.behave = func(c *fakeContainer) { c.undestroyed = true }
		r.start(both)
		r.pass(time.Minute)
		r.expect(1, 0, errUndestroyed.Error())
	})
}

func TestSupervisionOutlastsTheAgent(t *testing.T) {
	withRig(t, func(r *rig) {
		r.refusal = http.StatusUnauthorized
		r.start(both)
		r.expect(0, 0, "check --credential-file or --jwt-secret-key")
		for i, pluginDies := range []bool{false, false, true} {
			r.with(func() { close(r.away); r.away, r.refusal = make(chan struct{}), http.StatusServiceUnavailable })
			r.pass(time.Hour)
			r.with(func() {
				if r.refusal = 0; pluginDies {
					r.end(id, 0)
				}
			})
			r.pass(5 * time.Second)
			r.expect(1+i/2, i/2, "")
		}
	})
}

func TestASocketIsUsedWithoutTheAgentUnlessTheHostHasRebooted(t *testing.T) {
	withRig(t, func(r *rig) {
		r.bootID = "first"
		r.start(both)
		r.with(func() { r.refusal = http.StatusServiceUnavailable })
		for _, r.bootID = range []string{"first", "second"} {
			r.start(both)
			if up := r.bootID == "first"; (r.endpoints.Node != "") != up || r.Health().Running != up {
				t.Errorf("in the %s boot: %+v, %+v", r.bootID, r.endpoints, r.Health())
			}
		}
	})
}

func TestStopEndsOnlyItsOwnContainers(t *testing.T) {
	withRig(t, func(r *rig) {
		const other = "a-b-n2--com-example-q--NODE_SERVICE"
		r.running[other], r.ignoresTerm = &fakeContainer{ended: make(chan struct{})}, true
		r.start(both)
		kept := filepath.Join(filepath.Dir(r.running[id].socket), "sub", "data")
		r.must(errors.Join(os.Mkdir(filepath.Dir(kept), 0o700), os.WriteFile(kept, nil, 0o600)))
		if r.stop(); r.running[id] == nil {
			r.t.Fatal("the end of Run stopped the plugin")
		}
		r.must(r.Stop(r.t.Context()))
		_, dirErr := os.Stat(r.containerDir())
		_, keptErr := os.Stat(kept)
		if left := slices.Collect(maps.Keys(r.running)); !slices.Equal(left, []string{other}) || dirErr == nil ||
			keptErr != nil ||
			!slices.Equal(r.signals, []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}) {
			r.t.Errorf("left %q after %v; %v; %v", left, r.signals, dirErr, keptErr)
		}
	})
}

func TestALongWorkDirStillGivesAShortSocket(t *testing.T) {
	dir, err := makeSocketDir(filepath.Join(t.TempDir(), strings.Repeat("w", 100)))
	if err != nil || os.Remove(dir) != nil || len(filepath.Join(dir, socketName)) > maxSocketPath {
		t.Errorf("got %s, %v", dir, err)
	}
}

func FuzzDecodeInfo(f *testing.F) {
	record, _ := encodeInfo(infoOf(both).Storage.Plugin.Containers[0])
	f.Add(record)
	f.Add(record[:len(record)-1])
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, record []byte) {
		config, err := decodeInfo(record)
		if err != nil {
			return
		}
		record, _ = encodeInfo(config)
		if again, err := decodeInfo(record); err != nil || !proto.Equal(canonical(again), canonical(config)) {
			t.Errorf("%v became %v, %v", config, again, err)
		}
	})
}

func TestAdviceOnDevicesFollowsTheAgentsIsolators(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start(both)
		for isolation, want := range map[string]string{
			"filesystem/linux,cgroups/all": "cgroups/all", "cgroups/devices,gpu/nvidia": "cgroups/devices", "cgroups/cpu": "",
		} {
			r.with(func() { r.isolation = isolation })
			if got := r.DeviceAdvice(r.t.Context()); (got == "") != (want == "") || !strings.Contains(got, want) {
				t.Errorf("with %s: %q", isolation, got)
			}
		}
	})
}

func TestAContainerWithAnImageSharesNoMount(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start(`containers {services: CONTROLLER_SERVICE container {type: MESOS mesos {image {type: DOCKER docker {name: "csi"}}}}}
			endpoints {csi_service: NODE_SERVICE endpoint: "/n"}`)
		r.expect(1, 0, "")
		if volumes := r.launches[0].Container.Volumes; len(volumes) != 1 || volumes[0].Source != nil {
			t.Errorf("it has the volumes %v", volumes)
		}
	})
}
