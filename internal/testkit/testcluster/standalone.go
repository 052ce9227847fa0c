package testcluster

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/standalone"
	"github.com/stowage/stowage/internal/standalone/engine"
)

func (c *Cluster) startStandalone(args ...string) {
	c.t.Helper()
	workDir := filepath.Join(c.Dir, "host")
	hostname, err := os.Hostname()
	c.must(err)
	node := &Node{
		c:            c,
		Hostname:     hostname,
		WorkDir:      workDir,
		PoolDir:      filepath.Join(workDir, "pool"),
		ConfigDir:    filepath.Join(workDir, "config", "providers"),
		ProfilesFile: filepath.Join(workDir, "config", "profiles.json"),
	}
	c.Nodes = []*Node{node}
	address := c.freeAddress("127.0.0.1")
	c.Master, node.URL = "http://"+address, "http://"+address
	c.prepare(workDir)
	program := c.binary
	if c.options.OwnServe {
		// Use the current binary here, since it stands in for Mesos, which an upgrade of Stowage does not touch.
		program = Binary(c.t)
	}
	c.master = c.newDaemon(
		"standalone",
		append([]string{program, "standalone", "--listen", address, "--work-dir", workDir}, args...)...)
	c.master.start()
}

func (c *Cluster) prepare(workDir string) {
	if c.options.Prepare != nil {
		c.options.Prepare(workDir)
	}
}

func (c *Cluster) startBesideStandalone() {
	c.t.Helper()
	c.startStandalone("--no-provider")
	node := c.Nodes[0]
	node.PoolDir = node.WorkDir + "-pool"
	node.writeConfig(localPlugin, c.binary, "plugin", "--pool", node.PoolDir, "--capacity", c.options.Capacity)
	node.newServe()
	node.serve.start()
	c.startScheduler()
}

// NeedStandalone skips a test of standalone itself when the tests run against Mesos.
func NeedStandalone(t testing.TB) {
	t.Helper()
	if os.Getenv(prefixVariable) != "" {
		t.Skip("skipped, because it is a test of stowage standalone")
	}
}

// StopStandalone signals stowage standalone and waits for it. It fails the
// test if standalone has refused a message that would abort Mesos.
func (c *Cluster) StopStandalone(signal syscall.Signal) {
	c.t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
	if response, err := client.Get(c.Master + "/metrics/snapshot"); err == nil {
		defer response.Body.Close()
		var metrics map[string]float64
		if err := json.NewDecoder(response.Body).Decode(&metrics); err != nil || metrics[engine.RefusedMetric] > 0 {
			c.t.Errorf("messages would have aborted Mesos: %v (%v)", metrics, err)
		}
	}
	if state := c.master.stop(signal); signal == syscall.SIGTERM && !state.Success() {
		c.t.Errorf("standalone answered SIGTERM with %s", state)
	}
}

// StartStandalone starts stowage standalone again, over the state that it left, and waits until it is ready.
func (c *Cluster) StartStandalone() {
	c.t.Helper()
	c.master.start()
	c.AwaitReady()
}

// LaunchStandalone is StartStandalone without the wait.
func (c *Cluster) LaunchStandalone() { c.master.start() }

// RestartStandalone is StopStandalone, and then at once StartStandalone.
func (c *Cluster) RestartStandalone(signal syscall.Signal) {
	c.t.Helper()
	c.StopStandalone(signal)
	c.StartStandalone()
}

// killChild ends one of standalone's children, and waits for its successor.
func (c *Cluster) killChild(command string) {
	c.t.Helper()
	pid := func() int {
		text, _ := os.ReadFile(standalone.PIDFile(c.Nodes[0].WorkDir, command))
		pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		return pid
	}
	var old int
	c.Eventually("the PID of "+command, func() bool { old = pid(); return old > 0 })
	c.must(syscall.Kill(old, syscall.SIGKILL))
	c.Eventually("a new "+command, func() bool { now := pid(); return now > 0 && now != old })
}
