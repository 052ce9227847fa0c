package testcluster

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/coreos/go-systemd/v22/unit"
)

// Machine is a host with an agent and nothing of Stowage. Its files are under Root, and a stand-in for systemd
// runs the units that it finds there.
type Machine struct {
	*Node
	Root string
	// Restarts counts the times that a running unit was stopped or restarted.
	Restarts int

	units   map[string]*daemon
	enabled map[string]bool
	ports   []string
}

// StartMachines starts a master and bare agents. Standalone has one, whatever the count.
func StartMachines(t testing.TB, count int) (*Cluster, []*Machine) {
	t.Helper()
	c := newCluster(t, Options{})
	if c.Real {
		c.startMaster()
		for i := range count {
			c.Nodes = append(c.Nodes, c.newNode(i))
			c.Nodes[i].StartAgent(false)
		}
	} else {
		c.startStandalone("--no-provider")
		c.Eventually("standalone", func() bool { return c.Try("host", "ls").Code == 0 })
	}
	var machines []*Machine
	for i, node := range c.Nodes {
		name := fmt.Sprint("root", i+1)
		m := &Machine{Node: node, Root: filepath.Join(c.Dir, name), units: map[string]*daemon{}, enabled: map[string]bool{}}
		node.PoolDir = filepath.Join(m.Root, "var/lib/stowage/pool")
		// No test looks at the machine's own disks.
		c.WriteFile(name+"/etc/default/stowage", "STOWAGE_SERVE_FLAGS=--device-scope ^$\n")
		c.must(os.Chmod(c.WriteFile(name+"/systemctl", systemctlScript), 0o755))
		c.must(syscall.Mkfifo(m.systemctl()+".done", 0o600))
		machines = append(machines, m)
	}
	return c, machines
}

// systemctlScript hands its arguments to Machine.Try, and waits until that has acted.
const systemctlScript = `#!/bin/sh
echo "$@" >"$0.new" && mv "$0.new" "$0.asked" && read -r _ <"$0.done"
`

func (m *Machine) systemctl() string { return filepath.Join(m.Root, "systemctl") }

// FreePort is one that is free on the machine's address, and that it has not returned before.
func (m *Machine) FreePort() string {
	host, _, _ := net.SplitHostPort(strings.TrimPrefix(m.URL, "http://"))
	_, port, _ := net.SplitHostPort(m.c.freeAddress(host))
	if slices.Contains(m.ports, port) {
		return m.FreePort()
	}
	m.ports = append(m.ports, port)
	return port
}

// Enabled reports whether a unit would start at boot.
func (m *Machine) Enabled(unit string) bool { return m.enabled[unit] }

// Try runs a stowage command as it would run on the machine, with no flag or variable for the master.
func (m *Machine) Try(args ...string) Result {
	m.c.t.Helper()
	config := filepath.Join(m.Root, "etc/stowage/config.yaml")
	switch {
	case args[0] == "init" || args[0] == "join":
		args = append(slices.Clone(args), "--root", m.Root, "--systemctl", m.systemctl())
	case args[0] == "host" && (args[1] == "add" || args[1] == "renew"):
		args = append(slices.Clone(args), "--root", m.Root)
	}
	var stdout, stderr bytes.Buffer
	cmd := m.c.Command(args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, "STOWAGE_MASTER=", "STOWAGE_CONFIG="+config), &stdout, &stderr
	m.c.must(cmd.Start())
	var ended atomic.Bool
	go func() {
		_ = cmd.Wait() // The result has the exit code.
		ended.Store(true)
	}()
	m.c.Eventually("stowage "+strings.Join(args, " "), func() bool {
		if asked, err := os.ReadFile(m.systemctl() + ".asked"); err == nil {
			m.c.must(os.Remove(m.systemctl() + ".asked"))
			m.manage(strings.Fields(string(asked)))
			m.c.must(os.WriteFile(m.systemctl()+".done", []byte("\n"), 0))
		}
		return ended.Load()
	})
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Stowage is Try for a command that must succeed. It returns the output.
func (m *Machine) Stowage(args ...string) string {
	m.c.t.Helper()
	result := m.Try(args...)
	if result.Code != 0 {
		m.c.t.Fatalf("stowage %s: exit status %d\n%s%s", strings.Join(args, " "), result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

func (m *Machine) manage(args []string) {
	m.c.t.Helper()
	switch verb, name := args[0], args[len(args)-1]; verb {
	case "show", "daemon-reload":
	case "enable":
		m.enabled[name] = true
	case "start", "stop", "restart":
		if m.units[name] == nil {
			m.units[name] = m.c.newDaemon(filepath.Base(m.Root) + "-" + name)
		}
		d := m.units[name]
		if verb != "start" && d.stop(syscall.SIGTERM) != nil {
			m.Restarts++
		}
		if verb != "stop" && d.cmd == nil {
			m.load(d, name)
			d.start()
		}
	default:
		m.c.t.Fatalf("the stand-in has no systemctl %q", args)
	}
}

// load gives a daemon the command line and the variables that systemd would, with every path under Root.
func (m *Machine) load(d *daemon, name string) {
	m.c.t.Helper()
	files, _ := filepath.Glob(filepath.Join(m.Root, "etc/systemd/system", name+".d/*.conf"))
	variables := map[string]string{}
	set := func(assignment string) {
		name, value, _ := strings.Cut(assignment, "=")
		variables[name] = value
	}
	var command, overrides string
	for _, file := range append([]string{filepath.Join(m.Root, "usr/local/lib/systemd/system", name)}, files...) {
		text, err := os.ReadFile(file)
		m.c.must(err)
		options, err := unit.DeserializeOptions(bytes.NewReader(text))
		m.c.must(err)
		for _, option := range options {
			switch option.Name {
			case "ExecStart":
				command = option.Value
			case "EnvironmentFile":
				text, err := os.ReadFile(filepath.Join(m.Root, strings.TrimPrefix(option.Value, "-")))
				m.c.must(err)
				overrides += string(text)
			case "Environment":
				for word := range strings.FieldsSeq(option.Value) {
					set(unquoted(word))
				}
			}
		}
	}
	for line := range strings.Lines(overrides) {
		set(strings.TrimSpace(line))
	}
	d.argv, d.env = nil, nil
	for i, word := range strings.Fields(command) {
		switch word = unquoted(word); {
		case strings.HasPrefix(word, "${"):
			d.argv = append(d.argv, variables[strings.Trim(word, "${}")])
		case strings.HasPrefix(word, "$"):
			d.argv = append(d.argv, strings.Fields(variables[word[1:]])...)
		case i > 0 && filepath.IsAbs(word):
			d.argv = append(d.argv, filepath.Join(m.Root, word))
		default:
			d.argv = append(d.argv, word)
		}
	}
	for name, value := range variables {
		if filepath.IsAbs(value) && !strings.HasPrefix(value, m.c.Dir+"/") {
			m.c.t.Fatalf("%s=%s is outside the test's directory", name, value)
		}
		d.env = append(d.env, name+"="+value)
	}
}

func unquoted(word string) string {
	if text, err := strconv.Unquote(word); err == nil {
		return text
	}
	return word
}
