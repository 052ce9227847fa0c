package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/testkit/testcluster"
)

func TestCLIDrainAndResume(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 2)
	node := c.Nodes[0]
	c.Stowage("volume", "create", "v", "--size", "16MiB", "--host", node.Hostname)
	c.prints("drained and quiet", "drain", node.Hostname)
	c.prints("drained and quiet", "drain", node.Hostname)
	c.prints("stowage resume "+node.Hostname, "doctor")
	c.fails("is drained", "volume", "create", "w", "--size", "16MiB", "--host", node.Hostname)
	c.fails("timed out", "run", "-v", "v", "--timeout", "300ms", "true")
	node.KillProvider()
	c.prints("offered again", "resume", node.Hostname)
	c.prints("was not drained", "resume", node.Hostname)
	c.Stowage("run", "-v", "v", "true")
}

func TestCLIStatusAndDoctorExplainTrouble(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 2)
	node := c.Nodes[0]
	c.Stowage("volume", "create", "v", "--size", "16MiB", "--host", node.Hostname)
	c.Stowage("run", "-v", "v", "true")
	var providers []status.Provider
	if c.JSON(&providers, "status"); len(providers) != len(c.Nodes) || providers[0].Plugin.Type != "io.stowage.local" ||
		providers[0].Volumes != 1 {
		t.Fatalf("status gave %+v", providers)
	}
	var findings []status.Finding
	c.JSON(&findings, "doctor")
	for _, check := range []string{"master", "agent", "providers", "plugins", "profiles", "mounts", "volumes"} {
		if !slices.ContainsFunc(findings, func(f status.Finding) bool { return f.Check == check && f.Level == status.OK }) {
			t.Errorf("the check %q did not pass on a sound cluster: %+v", check, findings)
		}
	}

	c.fails("failed on "+node.Hostname, "volume", "create", "raw", "--size", "16MiB", "--block", "--host", node.Hostname)
	if failed := c.Stowage("operation",
		"ls", "--failed"); !strings.Contains(failed, "FAILED") ||
		strings.Contains(failed, "FINISHED") {
		t.Errorf("the failed operations are\n%s", failed)
	}

	if err := os.WriteFile(node.ProfilesFile, []byte(`{"profile_matrix": {"default": `), 0o644); err != nil {
		t.Fatal(err)
	}
	c.Eventually("status to fail", func() bool { return c.Try("status").Code == 1 })
	c.fails(node.ProfilesFile, "status")
	c.fails("the last good one stays in force", "doctor")
}

func TestCLIStatusFindsAProviderThatNeverSubscribed(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 1)
	config := c.WriteFile(
		"dead.json",
		`{"type": "org.apache.mesos.rp.local.storage", "name": "dead", "storage": {"plugin": {"type": "org.example.dead", "endpoints": [
  {"csi_service": "CONTROLLER_SERVICE", "endpoint": "unix://`+c.Dir+`/absent.sock"}, {"csi_service": "NODE_SERVICE", "endpoint": "unix://`+c.Dir+`/absent.sock"}]}}}`,
	)
	if err := os.Rename(config, c.Nodes[0].ConfigDir+"/dead.json"); err != nil {
		t.Fatal(err)
	}
	c.Eventually("status to name the socket", func() bool {
		result := c.Try("status")
		return result.Code == 1 && strings.Contains(result.Stdout, "absent.sock")
	})
	c.fails("check the plugin's command or endpoint", "doctor")
}

func TestCLIWhileAProviderIsDown(t *testing.T) {
	t.Parallel()
	testcluster.NeedMesos(t)
	c := startCLI(t, 2)
	node := c.Nodes[1]
	c.Stowage("volume", "create", "v", "--size", "16MiB", "--host", node.Hostname)
	node.StopProvider()
	c.fails("no provider is subscribed, and stowage serve does not answer", "status")
	c.fails("systemctl start stowage", "doctor")
	c.fails("a provider that is down", "volume", "rm", "v")
	if result := c.Try("volume", "ls"); !strings.Contains(result.Stderr, node.Hostname+" has no provider running") {
		t.Fatalf("volume ls gave %+v", result)
	}
	node.StartProvider()
	c.Stowage("status")
	c.Stowage("volume", "rm", "v")
}
