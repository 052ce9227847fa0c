package e2e

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
)

const lockAndRemove = `
"$0" standalone --listen 127.0.0.1:0 --work-dir w --capacity 16MiB --device-scope '^$' >log 2>&1 &
trap "kill $!; wait" EXIT
until [ -s w/standalone/url ]; do kill -0 $!; sleep 0.1; done
export STOWAGE_MASTER=$(cat w/standalone/url)
"$0" volume create v --size 1MiB
"$0" run -v v:d -- sh -ec 'cd d; deep=$(printf "a/%.0s" $(seq 200)); mkdir -p $deep; head -c 2M /dev/zero >${deep}f; chmod 500 $deep; chmod 0 a .'
"$0" volume rm --purge --yes v
echo "left: [$(ls -A w/pool/volumes)]"
`

func TestALockedVolumeCanBeRemovedWithoutRoot(t *testing.T) {
	t.Parallel()
	testcluster.NeedStandalone(t)
	dir, err := os.MkdirTemp("", "rootless")
	if err != nil || os.Chmod(dir, 0o777) != nil {
		t.Fatal("cannot make a directory: ", err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	script := exec.CommandContext(t.Context(), "sh", "-ec", lockAndRemove, testcluster.Binary(t))
	script.Dir, script.Env = dir, append(os.Environ(), "HOME="+dir, "TMPDIR="+dir)
	if os.Geteuid() == 0 {
		const nobody = 65534
		script.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	if output, err := script.CombinedOutput(); err != nil || !strings.Contains(string(output), "left: []") {
		t.Errorf("%v\n%s", err, output)
	}
}
