package migrate

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/core/journal"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/serve/migrate/builtinpb"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
	"github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/operations"
	"github.com/stowage/stowage/profiles"
)

func init() { launchPause = 0 }

// recording is a work directory that Mesos 1.12.0 wrote, and the names in the config with which it ran.
type recording struct{ tar, provider, pluginType, pluginName string }

var (
	// pendingCreate has a published persistent volume, an unused disk, a pre-existing volume, a pool and a pending CREATE_DISK.
	pendingCreate = recording{"testdata/pending-create.tar", "strict", "test.csi.strict", "one"}
	// unacknowledged has a published persistent volume, a plugin container, and a RESERVE whose status is not acknowledged.
	unacknowledged = recording{"testdata/unacknowledged.tar", "local", "test.foreign", "local"}
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("got the error %v, want one with %q", err, word)
		}
	}
}

// host is an unpacked recording, and an agent that shows only what the container token may see.
type host struct {
	Provider
	home
	t       testing.TB
	metrics atomic.Pointer[map[string]float64]
}

func unpack(t testing.TB, r recording) *host {
	h := &host{t: t}
	h.WorkDir = workdir.At(t.TempDir())
	file, err := os.Open(r.tar)
	must(t, err)
	defer file.Close()
	for archive := tar.NewReader(file); ; {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		path := filepath.Join(h.WorkDir.Work(), entry.Name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		switch content, _ := io.ReadAll(archive); entry.Typeflag {
		case tar.TypeSymlink:
			must(t, os.Symlink(entry.Linkname, path))
		case tar.TypeReg:
			must(t, os.WriteFile(path, content, 0o600))
		}
	}
	h.Config = providerconfig.Config{Path: "config.json", Info: &mesos.ResourceProviderInfo{
		Type: new(providerconfig.ProviderType),
		Name: &r.provider,
		Storage: &mesos.ResourceProviderInfo_Storage{Plugin: &mesos.CSIPluginInfo{
			Type: &r.pluginType, Name: &r.pluginName, Containers: []*mesos.CSIPluginContainerInfo{
				{
					Services: []mesos.CSIPluginContainerInfo_Service{
						mesos.CSIPluginContainerInfo_CONTROLLER_SERVICE,
						mesos.CSIPluginContainerInfo_NODE_SERVICE,
					},
				},
			},
		}},
	}}
	h.home, err = h.findHome()
	must(t, err)
	h.startAgent(h.agentID)

	store, err := checkpoint.Open(filepath.Join(t.TempDir(), "profiles.db"))
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	h.Profiles, err = profiles.Open(store, profiles.Options{})
	must(t, err)
	matrix := profiles.Matrix{}
	for name, profile := range h.builtinFile().GetStorage().GetProfiles() {
		matrix[name] = profiles.Definition{
			Profile:    profiles.Profile{Capability: profile.Capability, Parameters: profile.Parameters},
			PluginType: r.pluginType,
		}
	}
	must(t, h.Profiles.Define("test", matrix))
	return h
}

func (h *host) startAgent(id string) {
	h.metrics.Store(
		&map[string]float64{
			"slave/registered": 1,
			"resource_providers/" + h.Config.Key() + "2/operations/create/pending": 0,
		},
	)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		reply := &agentpb.Response{
			GetMetrics: &agentpb.Response_GetMetrics{},
			GetAgent: &agentpb.Response_GetAgent{
				AgentInfo: &mesos.AgentInfo{Hostname: new("host"), Id: &mesos.AgentID{Value: &id}},
			},
		}
		for name, value := range *h.metrics.Load() {
			reply.GetMetrics.Metrics = append(reply.GetMetrics.Metrics, &mesos.Metric{Name: &name, Value: &value})
		}
		body, _ := proto.Marshal(reply)
		_, _ = w.Write(body)
	}))
	h.t.Cleanup(server.Close)
	var err error
	h.Agent, err = mesos.NewClient(server.URL, nil)
	must(h.t, err)
}

func (h *host) takeOver(want Action) *Plan { return h.do(h.TakeOver, want) }
func (h *host) handBack(want Action) *Plan { return h.do(h.HandBack, want) }

func (h *host) do(migration func(context.Context) (*Plan, error), want Action) *Plan {
	h.t.Helper()
	plan, err := migration(h.t.Context())
	if must(h.t, err); want != "" && plan.Action != want {
		h.t.Fatalf("the plan is %+v, want %s", plan, want)
	}
	return plan
}

func (h *host) storePath() string { return h.WorkDir.ProviderStore(h.Config.Key()) }

func (h *host) ledger() *ledger {
	l, err := loadLedger(h.storePath())
	must(h.t, err)
	return l
}

// announced is the first UPDATE_STATE of a provider that starts from the store.
func announced(t testing.TB, storePath string) (state *resourceprovider.Call_UpdateState) {
	store, err := checkpoint.Open(storePath)
	must(t, err)
	defer store.Close()
	run := turn.NewLive(t.Context())
	must(t, run.Enter(t.Context(), func() {
		var l *operations.Ledger
		if l, err = operations.Load(run, store, journal.New(run, store)); err == nil {
			state = l.Announce()
			state.ResourceVersionUuid = nil
		}
	}))
	run.Stop(nil)
	_ = run.Wait()
	must(t, err)
	return state
}

func (h *host) builtinFile() *builtinpb.ProviderState {
	_, state, err := readState(h.home, h.state())
	must(h.t, err)
	return state
}

func (h *host) write(path string, records ...proto.Message) {
	var content []byte
	for _, m := range records {
		framed, err := record.BuiltinFile(m)
		must(h.t, err)
		content = append(content, framed...)
	}
	must(h.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(h.t, os.WriteFile(path, content, 0o600))
}

func (h *host) changeState(change func(*builtinpb.ProviderState)) {
	state := h.builtinFile()
	change(state)
	h.write(h.state(), state)
}

// files maps each regular file in the work directory to its content.
func (h *host) files() map[string]string {
	files := map[string]string{}
	must(h.t, filepath.WalkDir(h.WorkDir.Work(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(path)
			files[path] = string(content)
		}
		return err
	}))
	return files
}
