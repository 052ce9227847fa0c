package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/mesos"
)

// configRig edits the configs of a cluster's one host. Its own provider is called "extra".
type configRig struct {
	*testcluster.Cluster
	t     *testing.T
	node  *testcluster.Node
	admin *node.Client
}

func startConfigRig(t *testing.T) configRig {
	c := testcluster.Start(t, testcluster.Options{Capacity: "128MiB"})
	client, err := node.NewClient(filepath.Join(c.Nodes[0].WorkDir, "stowage", "admin.sock"), nil)
	if err != nil {
		t.Fatal(err)
	}
	return configRig{Cluster: c, t: t, node: c.Nodes[0], admin: client}
}

func (r configRig) extra(plugin string) string {
	command := fmt.Sprintf("echo $$ > %s/plugin.pid; exec %s plugin --pool %[1]s/extra-pool --capacity 256MiB",
		r.Dir, testcluster.Binary(r.t))
	return fmt.Sprintf(
		`{"type": "org.apache.mesos.rp.local.storage", "name": "extra", "storage": {"plugin": {"type": "io.stowage.local", "name": %q,
		"containers": [{"services": ["CONTROLLER_SERVICE", "NODE_SERVICE"], "command": {"value": %q},
		"resources": [{"name": "cpus", "type": "SCALAR", "scalar": {"value": 0.1}}]}]}}}`,
		plugin,
		command,
	)
}

func (r configRig) pluginPID() (pid int) {
	text, _ := os.ReadFile(r.Dir + "/plugin.pid")
	if _, err := fmt.Sscan(string(text), &pid); err != nil {
		r.t.Fatal(err)
	}
	return pid
}

// resources are those of "extra", as the master has them.
func (r configRig) resources() []*mesos.Resource {
	for _, p := range r.node.Providers() {
		if p.GetResourceProviderInfo().GetName() == "extra" {
			return p.GetTotalResources()
		}
	}
	return nil
}

func (r configRig) awaitVendor(vendor string) (providerID string) {
	r.t.Helper()
	r.Eventually("resources of "+vendor, func() bool {
		resources := r.resources()
		if len(resources) > 0 && resources[0].Source().GetVendor() == vendor {
			providerID = resources[0].GetProviderId().GetValue()
		}
		return providerID != ""
	})
	return providerID
}

func (r configRig) files() map[string]string {
	files := map[string]string{}
	entries, _ := os.ReadDir(r.node.ConfigDir)
	for _, entry := range entries {
		text, _ := os.ReadFile(filepath.Join(r.node.ConfigDir, entry.Name()))
		files[entry.Name()] = string(text)
	}
	return files
}

// changesNothing sends a request that must get the status code, and leave the files and the running providers as they are.
func (r configRig) changesNothing(code int, method, route, body string) {
	r.t.Helper()
	started := func() (times []string) {
		status, err := r.admin.Status(r.t.Context())
		if err != nil {
			r.t.Fatal(err)
		}
		for _, p := range status.Providers {
			times = append(times, p.Started.String())
		}
		return times
	}
	files, times, got := r.files(), started(), http.StatusOK
	var result node.ConfigChange
	var request any
	if body != "" {
		request = json.RawMessage(body)
	}
	err := r.admin.Do(r.t.Context(), method, node.ConfigsRoute+route, request, &result)
	if refusal, ok := errors.AsType[*node.StatusError](err); ok {
		got = refusal.Code
	} else if err != nil {
		r.t.Fatal(err)
	}
	if got != code || result.Changed || !maps.Equal(files, r.files()) || !slices.Equal(times, started()) {
		r.t.Errorf("%s %s: got %d, %+v, %v; want %d and no change", method, body, got, result, err, code)
	}
}

func (r configRig) awaitMetrics(lines ...string) {
	r.t.Helper()
	for _, line := range lines {
		r.Eventually("the metric "+line, func() bool {
			body, err := r.admin.Open(r.t.Context(), http.MethodGet, "/metrics", nil)
			if err != nil {
				return false
			}
			defer body.Close()
			text, _ := io.ReadAll(body)
			return strings.Contains(string(text), "\nstowage_"+line+"\n")
		})
	}
}

// B91 to B101
func TestProviderConfigsAreAddedUpdatedAndRemoved(t *testing.T) {
	t.Parallel()
	r := startConfigRig(t)
	const withoutStorage = `{"type": "org.apache.mesos.rp.local.storage", "name": "extra"}`
	r.changesNothing(400, http.MethodPost, "", withoutStorage)  // B94
	r.changesNothing(409, http.MethodPut, "", r.extra("first")) // B98
	r.changesNothing(200, http.MethodDelete, "/extra", "")      // B101

	// B91
	r.Stowage("provider", "add", r.WriteFile("first.json", r.extra("first")))
	id, added := r.awaitVendor("io.stowage.local.first"), r.files()
	var listed []struct {
		node.ProviderConfig
		ID    string
		Ready bool
	}
	if r.JSON(&listed, "provider",
		"ls"); len(added) != 2 || len(listed) != 2 || listed[0].ID != id || !listed[0].Ready ||
		!strings.Contains(added[filepath.Base(listed[0].File)], `"first"`) {
		t.Fatalf("the files are %v, and the list is %+v", added, listed)
	}
	r.changesNothing(200, http.MethodPost, "", r.extra("first"))  // B92
	r.changesNothing(409, http.MethodPost, "", r.extra("second")) // B93
	r.changesNothing(200, http.MethodPut, "", r.extra("first"))   // B97
	r.changesNothing(400, http.MethodPut, "", withoutStorage)     // B99
	r.awaitMetrics(`provider_subscriptions_total{provider="extra"} 1`, `provider_disconnections_total{provider="extra"} 0`)

	// B95, B96
	firstPlugin := r.pluginPID()
	r.Stowage("provider", "update", r.WriteFile("second.json", r.extra("second")))
	if now := r.awaitVendor("io.stowage.local.second"); now != id || len(r.files()) != 2 ||
		!strings.Contains(r.files()[filepath.Base(listed[0].File)], `"second"`) {
		t.Errorf("the ID went from %s to %s, and the files are %v", id, now, r.files())
	}
	r.awaitMetrics(`provider_subscriptions_total{provider="extra"} 2`, `provider_disconnections_total{provider="extra"} 1`)

	// B100
	r.Stowage("provider", "rm", "extra")
	r.Eventually("the provider and its plugins to go", func() bool {
		return r.resources() == nil && !slices.Contains(r.Processes(), r.pluginPID()) &&
			!slices.Contains(r.Processes(), firstPlugin)
	})
	if len(r.files()) != 1 {
		t.Errorf("the files are %v", r.files())
	}
}

func TestAProviderInUseOutlastsSlipsAndRemoval(t *testing.T) {
	t.Parallel()
	r := startConfigRig(t)
	path := filepath.Join(r.node.ConfigDir, "extra.json")
	write := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	write(r.extra("first"))
	id := r.awaitVendor("io.stowage.local.first")
	r.Stowage("volume", "create", "v", "--size", "160MiB") // only this provider has the room
	task := r.Command("run",
		"--volume", "v:data", "--", "sh", "-c",
		fmt.Sprintf("echo kept > data/f; touch %s/up; until [ -e %[1]s/done ]; do sleep 0.1; done", r.Dir))
	if err := task.Start(); err != nil {
		t.Fatal(err)
	}
	r.Eventually("the task", func() bool { _, err := os.Stat(r.Dir + "/up"); return err == nil })
	r.changesNothing(409, http.MethodDelete, "/extra", "")
	r.changesNothing(409, http.MethodPut, "", r.extra("second"))

	write(r.extra("second"))
	r.Eventually("the other plugin to be refused, and the first to serve on", func() bool {
		status, err := r.admin.Status(t.Context())
		return err == nil && strings.Contains(strings.Join(status.Problems, ""), "stays in force") &&
			slices.ContainsFunc(status.Providers, func(p node.Provider) bool { return p.Ready && p.Plugin.Name == "first" })
	})

	write(strings.Replace(r.extra("first"), `"name": "extra"`, `"name": "renamed"`, 1))
	r.Eventually("the new name to wait", func() bool {
		return strings.Contains(r.Try("status").Stdout, "still serves the plugin")
	})
	if providers := r.node.Providers(); len(providers) != 2 {
		t.Fatalf("a second provider offers the volume that is in use: %v", providers)
	}

	write("{")
	r.Eventually("the slip to be reported", func() bool {
		return strings.Contains(r.Try("provider", "ls").Stderr, "extra.json:1:2: bad JSON")
	})
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	r.Eventually("the removal to be put off", func() bool {
		return strings.Contains(r.Try("status").Stdout, "tasks still use its volumes")
	})
	if r.resources() == nil {
		t.Fatal("the provider left while a task used it")
	}
	r.WriteFile("done", "")
	if err := task.Wait(); err != nil {
		t.Fatal(err)
	}
	r.Eventually("the provider to go", func() bool { return r.resources() == nil })

	r.Stowage("provider", "add", r.WriteFile("again.json", r.extra("first")))
	if now, data := r.awaitVendor("io.stowage.local.first"), r.Stowage("run",
		"--volume", "v:data", "--", "cat", "data/f"); now != id ||
		data != "kept\n" {
		t.Errorf("the ID went from %s to %s, and the data is %q", id, now, data)
	}
	r.Stowage("volume", "rm", "v")
}

// B52, B54, B55
func TestMetricsFollowTheProvider(t *testing.T) {
	t.Parallel()
	r := startConfigRig(t)
	r.Stowage("provider", "add", r.WriteFile("extra.json", r.extra("first")))
	r.awaitVendor("io.stowage.local.first")
	r.awaitMetrics(`operations_total{operation="create_disk",provider="extra",result="finished"} 0`,
		`csi_rpcs_total{provider="extra",result="failed"} 0`, `plugin_container_terminations_total{provider="extra"} 0`,
		`provider_ready{provider="extra"} 1`)
	if err := syscall.Kill(r.pluginPID(), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	r.Stowage("volume", "create", "v", "--size", "160MiB")
	r.awaitMetrics(`operations_total{operation="create_disk",provider="extra",result="finished"} 1`,
		`volumes{provider="extra",state="CREATED"} 1`,
		`operation_duration_seconds_count{operation="create_disk",provider="extra"} 1`,
		`plugin_container_terminations_total{provider="extra"} 1`)
}

func TestAPluginThatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	r := startConfigRig(t)
	r.Stowage("provider",
		"add", "--no-wait", r.WriteFile("bad.json", strings.Replace(r.extra("first"), "--capacity", "--capcity", 1)))
	r.Eventually("the plugin's own complaint", func() bool {
		result := r.Try("status")
		return result.Code != 0 && strings.Contains(result.Stdout+result.Stderr, "unknown flag: --capcity")
	})
	r.Stowage("provider", "update", r.WriteFile("good.json", r.extra("first")))
	r.awaitVendor("io.stowage.local.first")
}
