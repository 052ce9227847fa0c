package e2e

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

const nobodyID = 65534

func asNobody(cmd *exec.Cmd) (string, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobodyID, Gid: nobodyID}}
	cmd.Dir = "/"
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func volumePath(c *testcluster.Cluster, name string) string {
	var volume struct{ Path string }
	c.JSON(&volume, "volume", "inspect", name)
	return volume.Path
}

// nobodyReads reports whether nobody can read the file f of a volume from the host.
func nobodyReads(t *testing.T, target string) bool {
	t.Helper()
	if _, err := os.Stat(target + "/f"); err != nil {
		t.Fatal(err)
	}
	_, err := asNobody(exec.Command("cat", target+"/f"))
	return err == nil
}

func TestStandaloneServesOnlyItsUsers(t *testing.T) {
	t.Parallel()
	testcluster.NeedStandalone(t)
	testenv.NeedRoot(t)
	for flag, served := range map[string]bool{"--allow-user=1": false, "--allow-user=nobody": true, "--allow-all-users": true} {
		t.Run(flag, func(t *testing.T) {
			c := testcluster.Start(t, testcluster.Options{ServeArgs: []string{flag}})
			c.Stowage("volume", "create", "v", "--size", "16MiB")
			for _, args := range [][]string{
				{"volume", "ls"}, {"volume", "ls", "--master", c.Master + "/early"}, {"run", "--volume", "v:data", "--", "true"},
			} {
				output, err := asNobody(c.Command(args...))
				if (err == nil) != served || strings.Contains(output, "--allow-user 65534") == served {
					t.Errorf("%q: %v\n%s", args, err, output)
				}
			}
		})
	}
}

func TestAVolumeIsOpenOnlyToItsTasksUser(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	c := testcluster.Start(t, testcluster.Options{})
	c.Stowage("volume", "create", "v", "--size", "16MiB")
	c.Stowage("volume", "create", "other", "--size", "16MiB")
	c.Stowage("run", "--volume", "v:data", "--", "sh", "-c", "echo secret > data/f && chmod 777 data")
	target := volumePath(c, "v")
	if nobodyReads(t, target) {
		t.Error("nobody reads an idle volume")
	}
	images := 0
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	must(
		filepath.WalkDir(
			filepath.Join(c.Nodes[0].PoolDir, "volumes"),
			func(path string, entry fs.DirEntry, err error) error {
				if err == nil && entry.Type().IsRegular() {
					if _, err := asNobody(exec.Command("head", "-c1", path)); err == nil {
						t.Errorf("nobody reads %s", path)
					}
					images++
				}
				return err
			},
		),
	)
	if images == 0 {
		t.Error("the pool has no image")
	}

	// A launch on another volume lists this one too, and must neither close it nor open the other.
	proceed := filepath.Join(c.Dir, "proceed")
	task := c.Command("run", "--user", "nobody", "--volume", "v:data", "--", "sh", "-c",
		`touch data/started; until [ -e "$0" ]; do sleep 0.05; done; cat data/f`, proceed)
	var output strings.Builder
	task.Stdout, task.Stderr = &output, &output
	must(task.Start())
	c.Eventually("the task", func() bool { _, err := os.Stat(target + "/started"); return err == nil })
	c.Stowage("run", "--volume", "other:data", "--", "sh", "-c", "echo secret > data/f")
	if nobodyReads(t, volumePath(c, "other")) {
		t.Error("nobody reads a volume beside its own")
	}
	c.WriteFile("proceed", "")
	if err := task.Wait(); err != nil || !strings.Contains(output.String(), "secret") {
		t.Errorf("nobody's task: %v\n%s", err, &output)
	}

	c.Stowage("run", "--volume", "v:data", "--", "true")
	if nobodyReads(t, target) {
		t.Error("nobody reads a volume that has gone on to root's task")
	}
}

func TestAnUpgradeClosesVolumesToAllButTheirRunningTasks(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	c := testcluster.Start(t, testcluster.Options{Release: true, OwnServe: true})
	c.Stowage("volume", "create", "idle", "--size", "16MiB")
	c.Stowage("run", "--volume", "idle:data", "--", "sh", "-c", "echo secret > data/f")
	c.Stowage("apply", "--wait", "-f", c.WriteFile("set.yaml", `kind: StatefulSet
name: db
user: nobody
command: echo secret > data/f; sleep 600
cpus: 0.1
mem: 64MiB
terminationGracePeriod: 1s
volumeClaimTemplates: [{name: data, size: 16MiB, path: data}]
`))
	idle, member := volumePath(c, "idle"), volumePath(c, "data-db-0")
	if !nobodyReads(t, idle) {
		t.Fatal("the release's volume is closed already")
	}
	c.Upgrade()
	c.Stowage("reload", "--work-dir", c.Nodes[0].WorkDir)
	c.Eventually("the idle volume to close", func() bool { return !nobodyReads(t, idle) })
	c.Eventually("the member's volume to close", func() bool {
		info, err := os.Stat(filepath.Dir(member))
		return err == nil && info.Mode().Perm()&0o007 == 0
	})
	if !nobodyReads(t, member) {
		t.Error("a running task has lost its volume")
	}
}

func TestATaskThatTheAgentHidesGetsItsVolume(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	testcluster.NeedMesos(t)
	const none = `[{"principals": {"type": "ANY"}, "users": {"type": "NONE"}}]`
	c := testcluster.Start(t, testcluster.Options{AgentArgs: []string{
		fmt.Sprintf(`--acls={"view_tasks": %s, "view_executors": %[1]s}`, none),
	}})
	c.Stowage("volume", "create", "v", "--size", "16MiB")
	c.Stowage("run", "--volume", "v:data", "--", "sh", "-c", "echo secret > data/f")
	if nobodyReads(t, volumePath(c, "v")) {
		t.Error("nobody reads an idle volume")
	}
	if got := c.Stowage("run", "--user", "nobody", "--volume", "v:data", "--", "cat", "data/f"); got != "secret\n" {
		t.Errorf("the task read %q", got)
	}
}

func TestTheTokenStaysAwayFromAnAddressThatIsNoNode(t *testing.T) {
	t.Parallel()
	var asked, gotToken atomic.Bool
	stranger := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Store(true)
		if strings.Contains(fmt.Sprint(r.Header, r.URL), "made-up") {
			gotToken.Store(true)
		}
		http.NotFound(w, r)
	}))
	defer stranger.Close()
	c := testcluster.Start(t, testcluster.Options{OwnServe: true, ServeArgs: []string{"--advertise", stranger.URL}})
	c.Try("status", "--admin-token-file", c.WriteFile("token", "made-up-token-0123456789"))
	if !asked.Load() || gotToken.Load() {
		t.Errorf("the address was asked: %t, and got the token: %t", asked.Load(), gotToken.Load())
	}
}

func TestTheReadOnlyTokenServesTheCommandsThatOnlyLook(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	admin, reader := filepath.Join(dir, "admin"), filepath.Join(dir, "reader")
	for _, path := range []string{admin, reader} {
		if err := os.WriteFile(path, []byte(rand.Text()), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	c := testcluster.Start(t, testcluster.Options{OwnServe: true, ServeArgs: []string{
		"--listen", "127.0.0.1:0", "--listen-token-file", admin, "--listen-read-token-file", reader,
	}})
	// Otherwise the commands below could fall back on it.
	if _, err := os.Stat(filepath.Join(c.Nodes[0].WorkDir, "stowage", "admin.sock")); err == nil {
		t.Fatal("serve has a socket beside its TCP address")
	}
	for _, command := range [][]string{{"status"}, {"provider", "ls"}, {"profile", "ls"}, {"operation", "ls"}, {"device", "ls"}} {
		if result := c.Try(append(command, "--admin-token-file", reader)...); result.Code != 0 || strings.Contains(result.Stderr, "token") {
			t.Errorf("%q: %+v", command, result)
		}
	}
	if result := c.Try("provider",
		"rm", "local", "--admin-token-file", reader); !strings.Contains(result.Stderr, "read-only token") {
		t.Errorf("a change: %+v", result)
	}
	for token, shown := range map[string]bool{admin: true, reader: false} {
		if output := c.Stowage("provider",
			"ls", "-o", "json", "--admin-token-file", token); strings.Contains(output, "--pool") != shown {
			t.Errorf("with %s, the providers are %s", token, output)
		}
	}
}
