package volumes

import (
	"path"
	"testing"

	"github.com/stowage/stowage/mesos"
)

func TestParseMount(t *testing.T) {
	for text, want := range map[string]Mount{
		"v:data": {"v", "data"}, "v": {"v", "v"}, "v:./data/": {"v", "data"},
		"": {}, ":data": {}, "v:": {}, "v:/data": {}, "v:a/b": {}, "v:..": {}, "v:data:ro": {}, "v:stdout": {},
	} {
		if got, err := ParseMount(text); got != want || (err == nil) != (want != Mount{}) {
			t.Errorf("%q gives %v and %v, want %v", text, got, err, want)
		}
	}
}

func FuzzParseMount(f *testing.F) {
	for _, seed := range []string{"v:data", "v", "v:../x", "v:a/../b", "::"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if mount, err := ParseMount(text); err == nil && path.Dir(path.Join("/sandbox", mount.Path)) != "/sandbox" {
			t.Fatalf("%q is mounted at %q, which is not in the sandbox itself", text, mount.Path)
		}
	})
}

func TestExitStatus(t *testing.T) {
	const none = -1
	for message, want := range map[string]int{
		"Command exited with status 3":                                    3,
		"Command terminated with signal Killed":                           137,
		"Command terminated with signal Segmentation fault (core dumped)": 139,
		"Failed to publish resources":                                     none,
		"Command exited with status":                                      none,
	} {
		code, exited := exitStatus(&mesos.TaskStatus{State: mesos.TaskState_TASK_FAILED.Enum(), Message: &message})
		if exited != (want != none) || exited && code != want {
			t.Errorf("%q gives %d and %t, want %d", message, code, exited, want)
		}
	}
}
