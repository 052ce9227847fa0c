package e2e

import (
	"context"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/backoff"
)

// usage is what some processes have used since they began, and what they hold now.
type usage struct {
	cpu time.Duration
	// anonymous leaves out the pages of files, and pss counts each shared page once.
	written, anonymous, pss float64
}

// servePIDs are those of the keeper and the worker.
func (h host) servePIDs() []int {
	worker := h.awaitStatus("the worker", func(s node.Status) bool { return s.Worker.PID != 0 }).Worker
	return []int{worker.KeeperPID, worker.PID}
}

func (h host) usageOf(pids []int) (sum usage) {
	for _, pid := range pids {
		proc, err := procfs.NewProc(pid)
		h.check(err)
		memory, err := proc.ProcSMapsRollup()
		h.check(err)
		traffic, err := proc.IO()
		h.check(err)
		// This is the clock of clock_getcpuclockid(3). The one in /proc ticks only every 10 ms.
		var cpu unix.Timespec
		h.check(unix.ClockGettime(int32(^pid<<3|2), &cpu))
		sum.cpu += time.Duration(cpu.Nano())
		sum.written += float64(traffic.WriteBytes)
		sum.anonymous += float64(memory.Anonymous)
		sum.pss += float64(memory.Pss)
	}
	return sum
}

// watchAnonymous returns a function that ends the watch, and gives the peak of the processes' anonymous memory.
func (h host) watchAnonymous(pids []int) (peak func() float64) {
	ctx, stop := context.WithCancel(h.t.Context())
	result := make(chan uint64, 1)
	go func() {
		var most uint64
		for backoff.Sleep(ctx, 20*time.Millisecond) == nil {
			var sum uint64
			for _, pid := range pids {
				// usageOf reports a process that has gone.
				proc, _ := procfs.NewProc(pid)
				status, _ := proc.NewStatus()
				sum += status.RssAnon
			}
			most = max(most, sum)
		}
		result <- most
	}()
	return func() float64 {
		stop()
		return float64(<-result)
	}
}

// usageAtRest waits until acknowledgements are written, and the processes are idle.
func (h host) usageAtRest(pids []int) usage {
	const look, calm = 3 * time.Second, 30 * time.Millisecond
	for before := h.usageOf(pids); ; {
		time.Sleep(look)
		now := h.usageOf(pids)
		if now.cpu-before.cpu < calm && now.written == before.written {
			return now
		}
		before = now
	}
}
