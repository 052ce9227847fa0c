// Package process runs local processes that leave nothing behind: when one ends so
// do its descendants, and a later run finds and ends whatever a killed one left.
package process

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/google/uuid"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/checkpoint"
)

const bucket checkpoint.Bucket = "processes"

// record is stored under the process's mark before it starts, and again once its PID is known.
type record struct {
	Name   string `json:"name"`
	BootID string `json:"bootId"`
	Leader member `json:"leader"`
}

// Runner starts processes and records them.
type Runner struct {
	store  *checkpoint.Store
	log    logrus.FieldLogger
	bootID string
}

// Recover ends every process that an earlier Runner left in the store, giving each
// the grace to stop by itself, and returns a Runner once they are all gone.
func Recover(store *checkpoint.Store, grace time.Duration, log logrus.FieldLogger) (*Runner, error) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	r := &Runner{store: store, log: log, bootID: strings.TrimSpace(string(bootID))}
	left := map[string]record{}
	err = checkpoint.ScanJSON(store, bucket, func(mark string, rec record) error {
		left[mark] = rec
		return nil
	})
	if err != nil {
		return nil, err
	}
	var ending sync.WaitGroup
	var forget []checkpoint.Write
	for mark, rec := range left {
		forget = append(forget, checkpoint.Write{Bucket: bucket, Key: mark})
		if rec.BootID != r.bootID {
			continue
		}
		ending.Go(func() {
			log := log.WithField("process", rec.Name)
			f := newFamily(mark, rec.Leader)
			if f.signal(syscall.SIGTERM) > 0 {
				log.Info("stopping a process that the last run left")
				f.end(grace, log)
			}
		})
	}
	ending.Wait()
	return r, store.Commit(forget...)
}

// Spec says what to run, and how.
type Spec struct {
	// Name is for the log.
	Name string
	// Cmd has not been started.
	Cmd *exec.Cmd
	// User is nil for the runner's own.
	User *syscall.Credential
	// ReadOnly are directories that the process and its descendants cannot write to. It needs root.
	ReadOnly []string
	// Tied processes are killed when the runner's process dies.
	Tied bool
	// Terminal makes the command's standard input its controlling terminal.
	Terminal bool
	// Brief processes end too soon to be worth recording in the store.
	Brief bool
}

// Process is a running command, in a session of its own, with all that it starts.
type Process struct {
	PID    int
	family *family
	done   chan struct{}
	status syscall.WaitStatus
	// spareUntil is when descendants that outlive the process are killed; nil means at once.
	spareUntil atomic.Pointer[time.Time]
}

// Start runs a command.
func (r *Runner) Start(spec Spec) (*Process, error) {
	mark := uuid.NewString()
	spec.Cmd.Env = append(spec.Cmd.Environ(), markVariable+"="+mark)
	spec.Cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: spec.Terminal, Credential: spec.User}
	if spec.Tied {
		spec.Cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	}
	if err := r.save(spec, mark, member{}); err != nil {
		return nil, err
	}
	p := &Process{done: make(chan struct{})}
	started := make(chan error)
	// The kernel ties a child to the thread that forked it, not to the process, so that thread waits for it.
	go onSpareThread(func() { r.run(spec, mark, p, started) })
	if err := <-started; err != nil {
		return nil, errors.Join(err, r.forget(spec, mark))
	}
	return p, nil
}

func (r *Runner) run(spec Spec, mark string, p *Process, started chan<- error) {
	if err := makeReadOnly(spec.ReadOnly); err != nil {
		started <- err
		return
	}
	if err := spec.Cmd.Start(); err != nil {
		started <- err
		return
	}
	log := r.log.WithField("process", spec.Name)
	p.PID = spec.Cmd.Process.Pid
	leader := identify(p.PID)
	p.family = newFamily(mark, leader)
	if err := r.save(spec, mark, leader); err != nil {
		log.WithError(err).Error("cannot record the PID")
	}
	started <- nil

	// The leader is reaped last, so that its PID names its session until the session is empty.
	for errors.Is(unix.Waitid(unix.P_PID, p.PID, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	var grace time.Duration
	if until := p.spareUntil.Load(); until != nil {
		grace = time.Until(*until)
	}
	p.family.end(grace, log)
	_ = spec.Cmd.Wait() // The status below says all that its error does.
	p.status, _ = spec.Cmd.ProcessState.Sys().(syscall.WaitStatus)
	if err := r.forget(spec, mark); err != nil {
		log.WithError(err).Error("cannot drop the record")
	}
	close(p.done)
}

func (r *Runner) save(spec Spec, mark string, leader member) error {
	if spec.Brief {
		return nil
	}
	return checkpoint.CommitJSON(r.store, bucket, mark, record{Name: spec.Name, BootID: r.bootID, Leader: leader})
}

func (r *Runner) forget(spec Spec, mark string) error {
	if spec.Brief {
		return nil
	}
	return r.store.Commit(checkpoint.Write{Bucket: bucket, Key: mark})
}

// Done is closed once the process and all its descendants have ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for Done, and says how the process ended.
func (p *Process) Wait() syscall.WaitStatus {
	<-p.done
	return p.status
}

// Signal signals the process alone.
func (p *Process) Signal(signal syscall.Signal) { p.family.leader.signal(signal) }

// SignalAll signals the process and its descendants.
func (p *Process) SignalAll(signal syscall.Signal) { p.family.signal(signal) }

// Terminate sends SIGTERM to the process and its descendants. These get the grace to
// end even if the process itself, which is often just a shell, ends at once.
func (p *Process) Terminate(grace time.Duration) {
	p.spareUntil.Store(new(time.Now().Add(grace)))
	p.family.signal(syscall.SIGTERM)
}

// Stop asks the process to end, kills it after the grace, and waits for it.
func (p *Process) Stop(grace time.Duration) {
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.done:
	case <-time.After(grace):
		p.Signal(syscall.SIGKILL)
		<-p.done
	}
}
