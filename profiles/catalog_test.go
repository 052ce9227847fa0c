package profiles

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/mesos"
)

var provider = &mesos.ResourceProviderInfo{
	Type:    new("t"),
	Name:    new("n"),
	Storage: &mesos.ResourceProviderInfo_Storage{Plugin: &mesos.CSIPluginInfo{Type: new("p")}},
}

// rig is a catalog that can be restarted over its store.
type rig struct {
	*Catalog
	t         *testing.T
	storePath string
	options   Options
}

func newRig(t *testing.T, options Options) *rig {
	if options.Source == "" {
		options.Source = filepath.Join(t.TempDir(), "profiles.json")
	}
	r := &rig{t: t, storePath: filepath.Join(t.TempDir(), "profiles.db"), options: options}
	r.restart()
	t.Cleanup(func() { _ = r.store.Close() })
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) restart() {
	if r.Catalog != nil {
		r.must(r.store.Close())
	}
	store, err := checkpoint.Open(r.storePath)
	r.must(err)
	r.Catalog, err = Open(store, r.options)
	r.must(err)
}

func (r *rig) write(text string) { r.must(os.WriteFile(r.options.Source, []byte(text), 0o644)) }

func (r *rig) load(text string) {
	r.write(text)
	r.must(r.Refresh(r.t.Context()))
}

// expect checks the provider's profiles, and that the problem has a part, or is absent.
func (r *rig) expect(names, problem string) map[string]Profile {
	r.t.Helper()
	profiles, loaded := r.For(provider)
	got := strings.Join(slices.Sorted(maps.Keys(profiles)), " ")
	if !loaded {
		got = "not loaded" + got
	}
	if got != names || !strings.Contains(r.Problem(), problem) || problem == "" && r.Problem() != "" {
		r.t.Fatalf("got %q and the problem %q; want %q and %q", got, r.Problem(), names, problem)
	}
	return profiles
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// B85, B86
func TestFetchFromFile(t *testing.T) {
	for _, poll := range []time.Duration{10 * time.Second, 0} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, Options{Poll: poll})
			changed := r.Changed()
			ctx, stop := context.WithCancel(t.Context())
			ended := make(chan error)
			go func() { ended <- r.Run(ctx) }()
			time.Sleep(time.Hour)
			r.expect("not loaded", "no such file")

			r.write(one("a", selecting(`{"type": "t", "name": "n"}`), blockRead))
			<-changed
			synctest.Wait()
			if got := r.expect("a", "")["a"].Capability; got.GetBlock() == nil ||
				got.GetAccessMode().GetMode() != mesos.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY {
				t.Errorf("got %v", got)
			}

			r.write(one("b", byPlugin, blockRead))
			time.Sleep(11 * time.Second)
			r.expect(map[bool]string{true: "b", false: "a"}[poll > 0], "")
			stop()
			r.must(<-ended)
		})
	}
}

// B87 to B90
func TestFetchFromHTTP(t *testing.T) {
	var served atomic.Value
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if served.Load() == "" {
			w.WriteHeader(http.StatusBadGateway)
		}
		_, _ = io.WriteString(w, served.Load().(string))
	}))
	defer server.Close()
	r := newRig(t, Options{Source: server.URL + "/p?signature=hunter2"})
	for _, step := range []struct {
		text, names, problem string
		heard                bool
	}{
		{one("a", byPlugin, blockWrite), "a", "", true},
		{one("b", byPlugin, blockWrite), "b", "", true},
		{one("a", byPlugin, blockRead), "b", "/p:1:21: profile_matrix.a: this name was first defined as (block, SINGLE_NODE_WRITER)", false},
		{one("a", byPlugin, blockWrite), "a", "", true},
		{"", "a", "/p answered 502", false},
		{one("a", byPlugin, blockWrite), "a", "", false},
	} {
		changed := r.Changed()
		served.Store(step.text)
		r.must(r.Refresh(t.Context()))
		if r.expect(step.names, step.problem); closed(changed) != step.heard {
			t.Errorf("%s: the watcher heard: %v", step.text, !step.heard)
		}
	}
	server.Close()
	r.must(r.Refresh(t.Context()))
	if r.expect("a", "refused"); strings.Contains(r.Problem(), "hunter2") {
		t.Error(r.Problem())
	}
}

func TestSelectors(t *testing.T) {
	r := newRig(t, Options{})
	for selector, want := range map[string]string{
		byPlugin: "a", `"csi_plugin_type_selector": {"plugin_type": "P"}`: "", selecting(""): "",
		selecting(`{"type": "t", "name": "x"}, {"type": "t", "name": "n"}`): "a", selecting(`{"type": "x", "name": "n"}`): "",
	} {
		r.load(one("a", selector, blockWrite))
		if r.expect(want, ""); len(r.All()) != 1 {
			t.Errorf("all: %v", r.All())
		}
	}
}

func TestTheLastGoodDocumentOutlivesARestart(t *testing.T) {
	r := newRig(t, Options{})
	r.load(one("a", byPlugin, blockWrite))
	r.restart()
	r.expect("a", "")
	for text, problem := range map[string]string{"": "empty", `{"profile_matrix": {`: "bad JSON", "<html>": "expected a JSON object"} {
		r.load(text)
		r.expect("a", problem)
	}
	r.load(`{"profile_matrix": {}}`)
	r.restart()
	r.expect("", "")
}

func TestANameKeepsItsMeaningUntilItsRevisionRises(t *testing.T) {
	typo, meant := `"create_parameters": {"tier": "fsat"}`, `"create_parameters": {"tier": "fast"}`
	r := newRig(t, Options{})
	r.load(one("a", byPlugin, mounting(`{}`), typo))
	r.load(one("a", byPlugin, mounting(`{"fs_type": ""}`), typo))
	r.expect("a", "")
	r.load("{}")
	r.restart()
	r.load(one("a", byPlugin, mounting(`{}`), meant))
	r.expect("", `tier=fsat) and may not change: restore that, use a new name, or add "revision": 1`)
	r.load(one("a", byPlugin, mounting(`{}`), meant, `"revision": 1`))
	r.restart()
	r.load(one("a", byPlugin, mounting(`{}`), meant))
	r.expect("a", "")
	r.load(one("a", byPlugin, mounting(`{}`), typo, `"revision": 1`))
	if got := r.expect("a", `"revision": 2`)["a"].Parameters["tier"]; got != "fast" {
		t.Errorf("the tier is %s", got)
	}
}

func TestNothingIsWrittenWhenNothingChanged(t *testing.T) {
	r := newRig(t, Options{})
	r.load(one("a", byPlugin, blockWrite))
	r.restart()
	before, err := os.ReadFile(r.storePath)
	r.must(err)
	changed := r.Changed()
	r.load(one("a", blockWrite, byPlugin, `"create_parameters": {}`))
	r.must(r.Define("group", nil))
	if after, _ := os.ReadFile(r.storePath); !bytes.Equal(before, after) || closed(changed) {
		t.Error("the store changed, or the watcher heard")
	}
}

func TestHalfWrittenYAMLIsNotRemembered(t *testing.T) {
	const half = "profile_matrix:\n  a:\n    " + byPlugin + "\n    " + blockWrite + "\n"
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{})
		time.AfterFunc(settleTime/2, func() { r.write(half + "    create_parameters: {tier: fast}\n") })
		r.load(half)
		r.expect("not loaded", "is being written")
		r.must(r.Refresh(t.Context()))
		r.expect("a", "")
	})
}

func TestGroupsAndImportedProfiles(t *testing.T) {
	r := newRig(t, Options{})
	parsed := func(text string) Matrix {
		matrix, _, err := Parse("f", []byte(text))
		r.must(err)
		return matrix
	}
	reader := parsed(one("ssd", byPlugin, blockRead))
	r.must(r.Define("group", parsed(one("ssd", byPlugin, blockWrite))))
	conflicts, err := r.Remember(map[string]Profile{"old": reader["ssd"].Profile, "ssd": reader["ssd"].Profile})
	if r.must(err); !slices.Equal(conflicts, []string{"ssd"}) {
		t.Errorf("the conflicts are %q", conflicts)
	}
	r.restart()
	r.load(one("old", byPlugin, blockWrite))
	r.expect("not loadedssd", "MULTI_NODE_READER_ONLY")
	r.load(one("old", byPlugin, blockRead))
	r.expect("old ssd", "")
	for _, bad := range []Matrix{reader, {"no-capability": {PluginType: "p"}}} {
		if err := r.Define("other", bad); !errors.Is(err, ErrInvalid) {
			t.Errorf("defining %v: %v", bad, err)
		}
	}
	r.must(r.Define("group", nil))
	r.restart()
	r.expect("old", "")
}

func TestUnreadableStateIsNeverTakenForEmpty(t *testing.T) {
	for want, write := range map[string]checkpoint.Write{
		`format "2"`: {Bucket: bucket, Key: formatKey, Value: []byte("2")},
		"damaged":    {Bucket: bucket, Key: documentKey, Value: []byte("{")},
	} {
		r := newRig(t, Options{})
		r.load("{}")
		r.must(r.store.Commit(write))
		if _, err := Open(r.store, r.options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}

func TestAFailedCommitEndsRun(t *testing.T) {
	r := newRig(t, Options{})
	r.write(one("a", byPlugin, blockWrite))
	r.must(r.store.Close())
	if r.Run(t.Context()) == nil {
		t.Error("Run went on")
	}
	r.expect("not loaded", "")
}

func TestBadSources(t *testing.T) {
	for _, location := range []string{"ftp://host/p", "https://user:hunter2@host/p", "http://"} {
		if _, err := newSource(location, nil); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", location, err)
		}
	}
	plain := httptest.NewServer(http.NotFoundHandler())
	defer plain.Close()
	secure := httptest.NewTLSServer(http.RedirectHandler(plain.URL, http.StatusFound))
	defer secure.Close()
	for problem, options := range map[string]Options{
		"turn TLS off": {Source: secure.URL, Transport: secure.Client().Transport}, "not a regular file": {Source: "file://" + t.TempDir()},
	} {
		r := newRig(t, options)
		r.must(r.Refresh(t.Context()))
		r.expect("not loaded", problem)
	}
}
