package e2e

import (
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/admin"
)

// usage is what some processes have used since they began, and what they hold now.
type usage struct {
	cpu               time.Duration
	written, resident float64
}

// servePIDs are those of the keeper and the worker.
func (h host) servePIDs() []int {
	worker := h.awaitStatus("the worker", func(s admin.Status) bool { return s.Worker.PID != 0 }).Worker
	return []int{worker.KeeperPID, worker.PID}
}

func (h host) usageOf(pids []int) (sum usage) {
	for _, pid := range pids {
		proc, err := procfs.NewProc(pid)
		h.check(err)
		stat, err := proc.Stat()
		h.check(err)
		traffic, err := proc.IO()
		h.check(err)
		// This is the clock of clock_getcpuclockid(3). The one in /proc ticks only every 10 ms.
		var cpu unix.Timespec
		h.check(unix.ClockGettime(int32(^pid<<3|2), &cpu))
		sum.cpu += time.Duration(cpu.Nano())
		sum.written += float64(traffic.WriteBytes)
		sum.resident += float64(stat.ResidentMemory())
	}
	return sum
}

// usageAtRest waits until acknowledgements are written, and the memory of a burst is handed back.
func (h host) usageAtRest(pids []int) usage {
	const look, calm = 1500 * time.Millisecond, 15 * time.Millisecond
	for before := h.usageOf(pids); ; {
		time.Sleep(look)
		now := h.usageOf(pids)
		if now.cpu-before.cpu < calm && now.written == before.written {
			return now
		}
		before = now
	}
}
