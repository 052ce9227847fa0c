package testcluster

import "syscall"

// SignalScheduler freezes, thaws or ends a scheduler that runs as a program of its own. Nothing starts it again.
func (c *Cluster) SignalScheduler(signal syscall.Signal) {
	c.t.Helper()
	if signal == syscall.SIGSTOP || signal == syscall.SIGCONT {
		c.must(c.scheduler.cmd.Process.Signal(signal))
		return
	}
	c.scheduler.stop(signal)
}
