package process

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

var must = testenv.Must

func newRunner(t *testing.T) *Runner {
	store, err := checkpoint.Open(filepath.Join(t.TempDir(), "state.db"))
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	log := logrus.New()
	log.SetOutput(io.Discard)
	r, err := Recover(store, 0, log)
	must(t, err)
	return r
}

func alive(pid int) bool {
	proc, _ := procfs.NewProc(pid)
	stat, err := proc.Stat()
	return err == nil && stat.State != "Z"
}

// escapes starts one descendant that leaves the session and one that drops the mark. Each prints its PID, and loses its
// parent.
const escapes = `(setsid sh -c 'echo $$; exec sleep 600' &); (env -i /bin/sh -c 'echo $$; exec sleep 600' &); exec sleep 600`

func startEscapes(t *testing.T, start func(*exec.Cmd)) (pids [2]int) {
	output, input, err := os.Pipe()
	must(t, err)
	defer output.Close()
	cmd := exec.Command("sh", "-c", escapes)
	cmd.Stdout = input
	start(cmd)
	must(t, input.Close())
	_, err = fmt.Fscan(output, &pids[0], &pids[1])
	must(t, err)
	return pids
}

func TestDescendantsEndWithTheProcess(t *testing.T) {
	var p *Process
	pids := startEscapes(t, func(cmd *exec.Cmd) {
		var err error
		p, err = newRunner(t).Start(Spec{Cmd: cmd})
		must(t, err)
	})
	if !alive(pids[0]) || !alive(pids[1]) {
		t.Fatal("the descendants have ended too soon")
	}
	p.Signal(syscall.SIGKILL)
	if status := p.Wait(); status.Signal() != syscall.SIGKILL || alive(pids[0]) || alive(pids[1]) {
		t.Errorf("status %d; alive: %v, %v", status, alive(pids[0]), alive(pids[1]))
	}
}

func TestRecoverEndsWhatWasLeftAndNothingElse(t *testing.T) {
	r := newRunner(t)
	start := func(cmd *exec.Cmd) {
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		must(t, cmd.Start())
		t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	}
	leave := func(mark string, rec record) {
		value, err := json.Marshal(rec)
		must(t, err)
		must(t, r.store.Commit(checkpoint.Write{Bucket: bucket, Key: t.TempDir() + mark, Value: value}))
	}
	var doomed []int
	for _, pidWasRecorded := range []bool{true, false} {
		pids := startEscapes(t, func(cmd *exec.Cmd) {
			mark, leader := t.TempDir(), member{}
			cmd.Env = append(os.Environ(), markVariable+"="+mark)
			if start(cmd); pidWasRecorded {
				leader = identify(cmd.Process.Pid)
			}
			must(t, r.save(Spec{}, mark, leader))
			doomed = append(doomed, cmd.Process.Pid)
		})
		doomed = append(doomed, pids[:]...)
	}
	bystander := exec.Command("sleep", "600")
	start(bystander)
	same := identify(bystander.Process.Pid)
	leave("reused PID", record{BootID: r.bootID, Leader: member{PID: same.PID, Started: same.Started - 1}})
	leave("earlier boot", record{BootID: "earlier", Leader: same})

	_, err := Recover(r.store, 0, r.log)
	must(t, err)
	for _, pid := range doomed {
		if alive(pid) {
			t.Errorf("process %d of %v is alive", pid, doomed)
		}
	}
	if !alive(same.PID) {
		t.Error("a process that only shares a recorded PID was killed")
	}
	must(t, r.store.Scan(bucket, func(key string, _ []byte) error { return fmt.Errorf("the record %s is left", key) }))
}
