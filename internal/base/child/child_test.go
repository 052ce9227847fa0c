package child

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

func TestStopKillsOnlyAChildThatOutlastsItsPatience(t *testing.T) {
	for _, c := range []struct {
		trap     string
		patience time.Duration
		want     syscall.Signal
	}{
		{"trap - TERM", time.Hour, syscall.SIGTERM},
		{"trap '' TERM", time.Millisecond, syscall.SIGKILL},
	} {
		ready, output, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		defer ready.Close()
		defer output.Close()
		cmd := exec.Command("sh", "-c", c.trap+"; echo; exec sleep 3600")
		cmd.Stdout = output
		p, err := Start(cmd)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = ready.Read(make([]byte, 1))
		p.Stop(c.patience)
		if got := p.ProcessState.Sys().(syscall.WaitStatus).Signal(); got != c.want {
			t.Errorf("with %s it ended by %v", c.trap, got)
		}
	}
}
