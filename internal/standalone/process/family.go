package process

import (
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"github.com/sirupsen/logrus"
)

// markVariable is in the environment of all that a process starts, daemons included.
const markVariable = "STOWAGE_PROCESS"

// member names one process for as long as the machine is up; a PID alone is reused.
type member struct {
	PID     int    `json:"pid"`
	Started uint64 `json:"started"`
}

func identify(pid int) member {
	if proc, err := procfs.NewProc(pid); err == nil {
		if stat, err := proc.Stat(); err == nil {
			return member{PID: pid, Started: stat.Starttime}
		}
	}
	return member{}
}

func (m member) signal(signal syscall.Signal) {
	if m.PID <= 0 {
		return
	}
	// The handle is taken before the check, so that the PID cannot change hands after it.
	handle, err := os.FindProcess(m.PID)
	if err != nil {
		return
	}
	defer handle.Release() //nolint:errcheck // It fails only when released twice.
	if identify(m.PID) == m {
		_ = handle.Signal(signal) // It has ended meanwhile, or family.end will report it.
	}
}

// family is a process and its descendants: those that bear its mark, and those
// that are children of a member or share a session with one.
type family struct {
	mark   string
	leader member

	mu    sync.Mutex
	known map[member]bool
}

func newFamily(mark string, leader member) *family {
	return &family{mark: markVariable + "=" + mark, leader: leader, known: map[member]bool{leader: true}}
}

func (f *family) living() (living []member) {
	f.mu.Lock()
	defer f.mu.Unlock()
	procs, _ := procfs.AllProcs()
	var others []procfs.ProcStat
	for _, proc := range procs {
		stat, err := proc.Stat()
		if err != nil || stat.Starttime < f.leader.Started || stat.PID == os.Getpid() {
			continue
		}
		if environment, _ := proc.Environ(); slices.Contains(environment, f.mark) {
			f.known[member{stat.PID, stat.Starttime}] = true
		}
		others = append(others, stat)
	}
	pids, sessions := map[int]bool{}, map[int]bool{}
	for before := -1; before != len(others); {
		before = len(others)
		others = slices.DeleteFunc(others, func(stat procfs.ProcStat) bool {
			m := member{stat.PID, stat.Starttime}
			if !f.known[m] && !pids[stat.PPID] && !sessions[stat.Session] {
				return false
			}
			f.known[m], pids[stat.PID], sessions[stat.Session] = true, true, stat.Session > 0
			// A zombie holds nothing, unless only its first thread has ended.
			if stat.State != "Z" || stat.NumThreads > 1 {
				living = append(living, m)
			}
			return true
		})
	}
	return living
}

// signal signals each living member, and counts them. As in Mesos, all are stopped meanwhile.
// Otherwise one could act on another's death, and take it for the end of its input.
func (f *family) signal(signal syscall.Signal) int {
	living := f.living()
	for _, step := range []syscall.Signal{syscall.SIGSTOP, signal, syscall.SIGCONT} {
		for _, m := range living {
			m.signal(step)
		}
	}
	return len(living)
}

// end kills what outlives the grace. It never gives up, since a member may be using a volume.
func (f *family) end(grace time.Duration, log logrus.FieldLogger) {
	const complainAfter = 10 * time.Second
	for deadline := time.Now().Add(grace); time.Now().Before(deadline) && len(f.living()) > 0; {
		time.Sleep(20 * time.Millisecond)
	}
	complained := time.Now()
	for pause := time.Millisecond; f.signal(syscall.SIGKILL) > 0; pause = min(2*pause, time.Second) {
		if time.Since(complained) > complainAfter {
			log.Warnf("waiting for processes that SIGKILL has not ended: %v", f.living())
			complained = time.Now()
		}
		time.Sleep(pause)
	}
}
