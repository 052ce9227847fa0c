package testcluster

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/base/mounttable"
	"github.com/stowage/stowage/internal/standalone"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/testkit/fdstore"
)

// daemon is a program that a test may stop and start again. Its output is appended to one log.
type daemon struct {
	c     *Cluster
	name  string
	argv  []string
	env   []string
	cmd   *exec.Cmd
	ended chan struct{}
	// store, if set, starts it as systemd would.
	store *fdstore.Store
}

func (c *Cluster) newDaemon(name string, argv ...string) *daemon {
	d := &daemon{c: c, name: name, argv: argv}
	c.daemons = append(c.daemons, d)
	return d
}

func (d *daemon) logPath() string { return filepath.Join(d.c.Dir, d.name+".log") }

func (d *daemon) start() {
	d.c.t.Helper()
	log, err := os.OpenFile(d.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	d.c.must(err)
	defer log.Close()
	cmd, ended := exec.Command(d.argv[0], d.argv[1:]...), make(chan struct{})
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = d.c.Dir, append(os.Environ(), d.env...), log, log
	if d.store != nil {
		d.c.must(d.store.Start(cmd))
	} else {
		d.c.must(cmd.Start())
	}
	d.cmd, d.ended = cmd, ended
	go func() {
		_ = cmd.Wait() // Whoever cares reads the state.
		close(ended)
	}()
}

// stop returns how the daemon ended, or nil if it was not running.
func (d *daemon) stop(signal syscall.Signal) *os.ProcessState {
	cmd := d.cmd
	if cmd == nil {
		return nil
	}
	d.cmd = nil
	_ = cmd.Process.Signal(signal) // It may have ended already.
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
	<-d.ended
	return cmd.ProcessState
}

func (d *daemon) kill() { d.stop(syscall.SIGKILL) }

// died reports whether the daemon has ended unasked.
func (d *daemon) died() bool {
	select {
	case <-d.ended:
		return d.cmd != nil
	default:
		return false
	}
}

func (c *Cluster) finish() {
	for _, d := range c.daemons {
		if d.died() {
			c.t.Errorf("%s ended by itself: %s", d.name, d.cmd.ProcessState)
		}
	}
	if !c.Real && c.master != nil && c.master.cmd != nil {
		c.StopStandalone(syscall.SIGTERM)
	}
	for _, d := range c.daemons {
		d.kill()
	}
	for deadline := time.Now().Add(patience); len(c.Processes()) > 0 && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		for _, pid := range c.Processes() {
			_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended already.
		}
	}
	for _, mount := range slices.Backward(c.Mounts()) {
		_ = unix.Unmount(mount, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) // One that stays is reported below.
	}
	for _, node := range c.Nodes {
		if err := errors.Join(blockdev.DetachLoopsBelow(c.Dir), standalone.Release(node.WorkDir)); err != nil {
			c.t.Error(err)
		}
	}
	if mounts := c.Mounts(); len(mounts) > 0 {
		c.t.Errorf("cannot unmount %q", mounts)
	}
	if c.t.Failed() {
		c.showLogs()
	} else if err := os.RemoveAll(c.Dir); err != nil {
		c.t.Error(err)
	}
}

func (c *Cluster) showLogs() {
	const lastLines = 25
	c.t.Log("state and logs are kept in ", c.Dir)
	for _, d := range c.daemons {
		log, _ := os.ReadFile(d.logPath())
		lines := strings.SplitAfter(string(log), "\n")
		c.t.Logf("the end of %s:\n%s", d.logPath(), strings.Join(lines[max(0, len(lines)-lastLines):], ""))
	}
}

// Processes lists the tasks, executors and plugins that run in this cluster's sandboxes.
func (c *Cluster) Processes() (pids []int) {
	procs, _ := procfs.AllProcs()
	for _, proc := range procs {
		environment, _ := proc.Environ()
		if slices.ContainsFunc(environment, func(variable string) bool {
			return strings.HasPrefix(variable, "MESOS_SANDBOX="+c.Dir+"/")
		}) {
			pids = append(pids, proc.PID)
		}
	}
	return pids
}

// Mounts lists the mount points under Dir.
func (c *Cluster) Mounts() []string {
	points, err := mounttable.Below(c.Dir)
	if err != nil {
		c.t.Error(err)
	}
	return points
}
