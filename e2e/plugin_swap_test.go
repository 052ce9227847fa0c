package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/testkit/testcluster"
)

// assign writes a config for each provider, by name. Only the plugin "large" has room for a volume of 160 MiB.
func (h host) assign(plugins map[string]string) {
	for name, plugin := range plugins {
		capacity := map[bool]string{true: "256MiB", false: "64MiB"}[plugin == "large"]
		command := fmt.Sprintf("exec %s plugin --pool %s/%s-pool --capacity %s",
			testcluster.Binary(h.t), h.Dir, plugin, capacity)
		config := fmt.Sprintf(`{"type": "org.apache.mesos.rp.local.storage", "name": %q, "storage": {"plugin": {
			"type": "io.stowage.local", "name": %q, "containers": [{
				"services": ["CONTROLLER_SERVICE", "NODE_SERVICE"], "command": {"value": %q},
				"resources": [{"name": "cpus", "type": "SCALAR", "scalar": {"value": 0.1}}]}]}}}`, name, plugin, command)
		h.check(os.WriteFile(filepath.Join(h.Nodes[0].ConfigDir, name+".json"), []byte(config), 0o644))
	}
}

// awaitPlugins waits until each provider is ready, and the master has its plugin's pool.
func (h host) awaitPlugins(want map[string]string) {
	h.t.Helper()
	h.awaitStatus(fmt.Sprint("the plugins ", want), func(s node.Status) bool {
		ready, got := map[string]bool{}, map[string]string{}
		for _, p := range s.Providers {
			ready[p.Name] = p.Ready && p.Plugin.Name == want[p.Name]
		}
		for _, p := range h.Nodes[0].Providers() {
			if name, resources := p.GetResourceProviderInfo().
				GetName(),
				p.GetTotalResources(); ready[name] &&
				len(resources) > 0 {
				got[name] = strings.TrimPrefix(resources[0].Source().GetVendor(), "io.stowage.local.")
			}
		}
		return maps.Equal(got, want)
	})
}

func (h host) awaitProblem(text string) {
	h.t.Helper()
	h.awaitStatus("the problem "+text, func(s node.Status) bool {
		return strings.Contains(strings.Join(s.Problems, "\n"), text)
	})
}

func TestProvidersSwapPluginsUnlessOneHasVolumes(t *testing.T) {
	t.Parallel()
	h := startHost(t, "128MiB")
	original, swapped := map[string]string{"a": "small", "b": "large"}, map[string]string{"a": "large", "b": "small"}
	h.assign(original)
	h.awaitPlugins(original)
	h.assign(swapped)
	h.awaitPlugins(swapped)

	h.Stowage("volume", "create", "v", "--size", "160MiB")
	h.write("v", "kept")
	expectNoChange := func(problem string) {
		t.Helper()
		h.awaitProblem(problem)
		h.awaitPlugins(swapped)
		if volumes := h.listVolumes(); len(volumes) != 1 {
			t.Fatalf("the volumes are %+v", volumes)
		}
	}
	const refusal = `cannot swap plugins while "a" has volumes`
	h.assign(original)
	expectNoChange(refusal)
	// A worker that starts with the files swapped has only the saved configs to go by.
	h.Stowage("reload")
	expectNoChange(refusal)

	// Nor may b have the plugin because a asks for a third one.
	h.assign(map[string]string{"a": "third"})
	expectNoChange("stays in force")
	h.Stowage("reload")
	expectNoChange("stays in force")
	h.expectData("v", "kept")
}
