package e2e

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/testkit/testcluster"
)

func TestProfilesAreFetchedThroughTheEnvironmentsProxy(t *testing.T) {
	t.Parallel()
	h := hostOf(t, testcluster.Start(t, testcluster.Options{Capacity: "64MiB", OwnServe: true}))
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !r.URL.IsAbs() {
			http.Error(w, "only through the proxy", http.StatusForbidden)
			return
		}
		_, _ = w.Write([]byte(`{"profile_matrix": {"proxied": {"csi_plugin_type_selector": {"plugin_type": "io.stowage.local"},
			"volume_capabilities": {"mount": {}, "access_mode": {"mode": "SINGLE_NODE_WRITER"}}}}}`))
	}))
	defer proxy.Close()
	// A loopback address is never proxied. This one is, and without a proxy it leads to the same server.
	source := strings.Replace(proxy.URL, "127.0.0.1", "0.0.0.0", 1) + "/profiles.json"
	h.Nodes[0].SetProviderEnv("HTTP_PROXY="+proxy.URL, "NO_PROXY=", "no_proxy=")
	h.Nodes[0].RestartProviderWith("--profiles", source)
	var status node.Status
	h.Eventually("the first fetch", func() bool {
		status = h.awaitStatus("a status", func(node.Status) bool { return true })
		return len(status.Problems) > 0 || strings.Contains(h.Try("profile", "ls").Stdout, "proxied")
	})
	if len(status.Problems) > 0 {
		t.Error(status.Problems)
	}
}
