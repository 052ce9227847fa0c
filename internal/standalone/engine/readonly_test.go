package engine

import (
	"os"
	"strings"
	"testing"

	"github.com/stowage/stowage/mesos"
)

func TestAReadOnlyVolumeIsEnforcedOrRefused(t *testing.T) {
	r := newRig(t)
	p, s, volume, _ := r.withVolume()
	target, err := r.volumePath(volume)
	must(t, err)
	must(t, os.WriteFile(target+"/f", []byte("kept\n"), 0o644))
	volume.Disk.Volume.Mode = mesos.Volume_RO.Enum()
	s.launch(s.offer(), command("t", `cat data/f; echo lost > data/f; rm "$(realpath data)/f"; touch own`, volume))
	_, err = p.answerPublish(publishOK)
	must(t, err)
	if os.Geteuid() != 0 {
		if message := s.taskStatus(mesos.TaskState_TASK_FAILED).GetMessage(); !strings.Contains(message, "only as root") {
			t.Errorf("the launch failed with %q", message)
		}
		return
	}
	s.taskStatus(mesos.TaskState_TASK_FINISHED)
	if out, errs := s.file("t", "stdout"), s.file("t", "stderr"); out != "kept\n" ||
		strings.Count(errs, "Read-only file system") != 2 {
		t.Errorf("the task printed %q and %q", out, errs)
	}
	if data, err := os.ReadFile(target + "/f"); string(data) != "kept\n" {
		t.Errorf("the file holds %q, %v", data, err)
	}
	// The host's own mount stays writable.
	must(t, os.Remove(target+"/f"))
}
