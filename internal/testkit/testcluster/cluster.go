// Package testcluster runs Stowage's real programs for end-to-end tests: stowage
// standalone, or a Mesos master and agents when MESOS_PREFIX names an installation.
package testcluster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

// patience bounds every wait. It is reached only by a test that fails.
const patience = testenv.Patience

// Options shape a cluster. The zero value is one host with a pool of 1 GiB.
type Options struct {
	// Agents is the number of hosts on real Mesos. Standalone always has one.
	Agents int
	// Capacity is the size of each host's pool.
	Capacity string
	// ServeArgs are flags that serve and standalone both take.
	ServeArgs []string
	// AgentArgs are further flags for real Mesos' agents.
	AgentArgs []string
	// CommonPorts is a range, such as 31400-31429, that every real agent offers besides its own share.
	CommonPorts string
	// Builtin starts the agents with Mesos' own provider in place of stowage serve. The plugin
	// then goes by another type, since serve would relaunch its own to give it devices.
	Builtin bool
	// OwnServe runs serve and the scheduler as programs of their own, as real Mesos always does. Standalone is then
	// only master and agent.
	OwnServe bool
	// Release runs the release, for daemons and commands alike, until Upgrade is called.
	Release bool
	// Prepare, if set, is called with each host's work directory before anything runs there.
	Prepare func(workDir string)
}

// Cluster is a master, its hosts and the scheduler.
type Cluster struct {
	// Master is the master's URL.
	Master string
	// Real tells Mesos from standalone.
	Real bool
	// Dir holds all state and logs. It is kept if the test fails.
	Dir   string
	Nodes []*Node

	t                 testing.TB
	options           Options
	binary            string
	daemons           []*daemon
	master, scheduler *daemon
	// files are those for TLS, if any, and tlsEnv has Mesos use them.
	files  access.Files
	tlsEnv []string
}

// Start returns once every host has a pool of the profile "default", and the scheduler is up.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := newCluster(t, options)
	switch {
	case c.Real:
		c.startMesos()
	case options.OwnServe:
		c.startBesideStandalone()
	default:
		c.startStandalone(append([]string{"--capacity", c.options.Capacity}, c.options.ServeArgs...)...)
	}
	c.AwaitReady()
	return c
}

// newCluster starts nothing.
func newCluster(t testing.TB, options Options) *Cluster {
	t.Helper()
	program := Binary(t)
	if options.Release {
		program = releaseBinary(t)
	}
	options.Capacity = cmp.Or(options.Capacity, "1GiB")
	// No test looks at the machine's own disks. A later flag widens the scope to a test's loop devices.
	options.ServeArgs = append([]string{"--device-scope", "^$"}, options.ServeArgs...)
	c := &Cluster{Real: os.Getenv(prefixVariable) != "", t: t, options: options, binary: program}
	// The testing package's own directories are too long for sockets, and closed to other users.
	dir, err := os.MkdirTemp("", "stowage-")
	c.must(err)
	c.Dir, err = filepath.EvalSymlinks(dir)
	c.must(err)
	c.must(os.Chmod(c.Dir, 0o755))
	t.Cleanup(c.finish)
	if options.Release {
		c.install(program)
	}
	return c
}

// AwaitReady waits for every host's provider, and for the scheduler.
func (c *Cluster) AwaitReady() {
	c.t.Helper()
	for _, node := range c.Nodes {
		node.awaitProvider()
	}
	c.awaitScheduler()
}

func (c *Cluster) awaitScheduler() {
	c.t.Helper()
	c.Eventually("the scheduler", func() bool {
		return slices.ContainsFunc(
			c.ask(masterpb.Call_GET_FRAMEWORKS).GetGetFrameworks().GetFrameworks(),
			func(f *masterpb.Response_GetFrameworks_Framework) bool {
				return f.GetConnected() && f.GetFrameworkInfo().GetWebuiUrl() != ""
			},
		)
	})
}

// ask returns nil while the master does not answer.
func (c *Cluster) ask(what masterpb.Call_Type) *masterpb.Response {
	reply := &masterpb.Response{}
	if c.call(c.Master, &masterpb.Call{Type: &what}, reply) != nil {
		return nil
	}
	return reply
}

// Tasks lists the tasks that have not ended.
func (c *Cluster) Tasks() []*mesos.Task {
	return slices.DeleteFunc(c.ask(masterpb.Call_GET_TASKS).GetGetTasks().GetTasks(), func(task *mesos.Task) bool {
		return task.GetState().Terminal()
	})
}

// Eventually waits for a condition, and gives up at once if a daemon dies.
func (c *Cluster) Eventually(what string, holds func() bool) {
	c.t.Helper()
	testenv.Eventually(c.t, what, func() bool {
		c.t.Helper()
		if holds() {
			return true
		}
		if i := slices.IndexFunc(c.daemons, (*daemon).died); i >= 0 {
			c.t.Fatalf("%s ended while the test waited for %s", c.daemons[i].name, what)
		}
		return false
	})
}

// Command is a stowage client command against this cluster, not yet started. It ends with the test.
func (c *Cluster) Command(args ...string) *exec.Cmd { return c.command(c.t.Context(), args) }

func (c *Cluster) command(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.binary, args...)
	cmd.Dir, cmd.Env = c.Dir, append(os.Environ(), "STOWAGE_MASTER="+c.Master)
	return cmd
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Try runs a stowage command that may fail.
func (c *Cluster) Try(args ...string) Result {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := c.command(ctx, args)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil {
		c.t.Fatalf("stowage %s: %v\n%s", strings.Join(args, " "), cmp.Or(ctx.Err(), err), &stderr)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Stowage runs a stowage command that must succeed, and returns its output.
func (c *Cluster) Stowage(args ...string) string {
	c.t.Helper()
	result := c.Try(args...)
	if result.Code != 0 {
		c.t.Fatalf("stowage %s: exit status %d\n%s%s", strings.Join(args, " "), result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// JSON runs a stowage command with -o json, and decodes its output.
func (c *Cluster) JSON(into any, args ...string) {
	c.t.Helper()
	output := c.Stowage(append(slices.Clone(args), "-o", "json")...)
	if err := json.Unmarshal([]byte(output), into); err != nil {
		c.t.Fatalf("stowage %s: %v\n%s", strings.Join(args, " "), err, output)
	}
}

// WriteFile writes a file under Dir, and returns its path.
func (c *Cluster) WriteFile(name, text string) string {
	c.t.Helper()
	path := filepath.Join(c.Dir, name)
	c.must(os.MkdirAll(filepath.Dir(path), 0o755))
	c.must(os.WriteFile(path, []byte(text), 0o644))
	return path
}

// KillScheduler ends the scheduler with SIGKILL, and waits until it is back.
func (c *Cluster) KillScheduler() {
	c.t.Helper()
	subscribed := func() (times string) {
		for _, f := range c.ask(masterpb.Call_GET_FRAMEWORKS).GetGetFrameworks().GetFrameworks() {
			if f.GetConnected() && f.GetFrameworkInfo().GetWebuiUrl() != "" {
				times = fmt.Sprint(f.GetRegisteredTime().GetNanoseconds(), f.GetReregisteredTime().GetNanoseconds())
			}
		}
		return times
	}
	before := subscribed()
	if c.scheduler != nil {
		c.scheduler.kill()
		c.scheduler.start()
	} else {
		c.killChild("scheduler")
	}
	c.Eventually("the scheduler to subscribe again", func() bool { now := subscribed(); return now != "" && now != before })
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
