package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// The plugin speaks either version of CSI, and looks for the paths of its calls in the mount table.
func TestMesosExamplePluginCanBeUsed(t *testing.T) {
	for _, version := range []string{"v0", "v1"} {
		t.Run(version, func(t *testing.T) { useExamplePlugin(t, version) })
	}
}

func useExamplePlugin(t *testing.T, version string) {
	testcluster.NeedMesos(t)
	testenv.NeedRoot(t)
	program := filepath.Join(os.Getenv("MESOS_PREFIX"), "libexec/mesos/test-csi-plugin")
	if _, err := os.Stat(program); err != nil {
		t.Skip("skipped, because it needs real Mesos with its example plugin at", program)
	}
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{Capacity: "16MiB"})
	dir := filepath.Join(c.Dir, "example")
	testenv.Must(t, os.Mkdir(dir, 0o755))
	command := fmt.Sprintf("exec %s --api_version=%s --endpoint=$CSI_ENDPOINT --work_dir=%s --available_capacity=100MB",
		program, version, dir)
	c.Stowage("provider", "rm", "local")
	c.Stowage("provider", "add", c.WriteFile("example.yaml", fmt.Sprintf(`type: org.apache.mesos.rp.local.storage
name: example
storage:
  plugin:
    type: test.example
    name: example
    containers:
      - services: [CONTROLLER_SERVICE, NODE_SERVICE]
        command: {value: %q}
        resources: [{name: cpus, type: SCALAR, scalar: {value: 0.1}}, {name: mem, type: SCALAR, scalar: {value: 256}}]
`, command)))
	testenv.Must(t, os.WriteFile(c.Nodes[0].ProfilesFile, []byte(`{"profile_matrix": {"example": {
		"csi_plugin_type_selector": {"plugin_type": "test.example"},
		"volume_capabilities": {"mount": {}, "access_mode": {"mode": "SINGLE_NODE_WRITER"}}}}}`), 0o644))
	c.awaitFree(100 * mib)

	c.Stowage("volume", "create", "v", "--size", "40MiB", "--profile", "example")
	c.Stowage("run", "-v", "v:d", "--", "sh", "-c", "echo kept > d/f")
	c.Nodes[0].KillProvider()
	c.wantHolding("v", "kept")
	if files, _ := filepath.Glob(filepath.Join(dir, "*", "f")); len(files) != 1 {
		t.Errorf("the plugin's directory has the files %q", files)
	}
	c.Stowage("volume", "rm", "--purge", "v")
	c.awaitFree(100 * mib)
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("the plugin still has %v (%v)", left, err)
	}

	// The steps are those of docs/migration.md.
	m := migration{Cluster: c.Cluster, t: t, node: c.Nodes[0]}
	c.Stowage("volume", "create", "before", "--size", "16MiB", "--profile", "example")
	c.Stowage("run", "-v", "before:d", "--", "sh", "-c", "echo kept > d/f")
	m.node.StopProvider()
	if plan := c.Try(m.args("--to", "builtin")...); plan.Code != 0 || !strings.Contains(plan.Stderr, "mount table") {
		t.Fatalf("the hand-back gave %+v", plan)
	}
	m.must(os.Remove(m.node.WorkDir + "/csi"))
	m.must(os.Rename(m.node.WorkDir+".stowage/csi", m.node.WorkDir+"/csi"))
	m.restartAgent(true)
	c.Stowage("volume", "create", "after", "--size", "16MiB", "--profile", "example")
	c.Stowage("run", "-v", "after:d", "true")
	c.wantHolding("before", "kept")
}
