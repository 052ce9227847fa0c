package mountdir

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

func TestAGateAdmitsExactlyItsUsers(t *testing.T) {
	testenv.NeedRoot(t)
	const id, nobody, other = "pool/a b", 65534, 65533
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	top := t.TempDir()
	check(os.Chmod(filepath.Dir(top), 0o755))
	d := Dir(filepath.Join(top, "csi"))
	check(d.Prepare(&record.Volume{Id: id}, csiclient.Capabilities{Stage: true, TargetMustExist: true}))
	check(os.Mkdir(filepath.Join(string(d), "mounts", "%2e"), 0o755))
	expect := func(when string, want bool, wantUngated ...string) {
		t.Helper()
		staging, target := d.Paths(id)
		for _, path := range []string{staging, target} {
			list := exec.Command("ls", path)
			list.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
			if output, err := list.CombinedOutput(); (err == nil) != want {
				t.Errorf("%s: listing %s: %v %s", when, path, err, output)
			}
		}
		if ids, err := d.Ungated(); err != nil || !slices.Equal(ids, wantUngated) {
			t.Errorf("%s: ungated are %q, %v", when, ids, err)
		}
	}
	expect("new", false)
	check(d.Admit(id, []uint32{nobody, 0, other, nobody}))
	expect("shared with another user", true)
	check(d.Admit(id, []uint32{0}))
	expect("given to root", false)
	check(d.Admit(id, []uint32{other}))
	expect("given to another user", false)
	check(d.Ungate(id))
	expect("handed back", true, id)
}
