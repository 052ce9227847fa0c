package e2e

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/google/go-cmp/cmp"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

const idleSet = `kind: StatefulSet
name: db
command: exec sleep 3600
healthCheck: {command: "true"}
env: {GREETING: hello}
volumeClaimTemplates: [{name: data, size: 16MiB}]
`

// screen collects what a terminal shows.
type screen struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *screen) shows(text string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Contains(s.text.String(), text)
}

func TestExecRunsInAMember(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 1)
	c.Stowage("apply", "--wait", "-f", c.WriteFile("db.yaml", idleSet))
	task := taskIDsOf(c.Cluster, "db")[0]

	got := c.Try("exec", "db", "--", "sh", "-c", `echo "$GREETING $STOWAGE_NAME $0"; ls -d data; echo oops >&2; exit 7`, "a 'b' $c")
	if got.Stdout != "hello db-0 a 'b' $c\ndata\n" || got.Stderr != "oops\n" || got.Code != 7 {
		t.Errorf("got %+v", got)
	}
	if got := c.Try("exec", "db-0", "--", "no-such-program"); got.Code != 127 || !strings.Contains(got.Stderr, "not found") {
		t.Errorf("got %+v", got)
	}
	c.fails("db-1 has no task", "exec", "db-1", "--", "true")
	c.fails("then --", "exec", "db-0", "true")

	word, data := rand.Text(), make([]byte, 3<<20)
	rand.Read(data)
	data = append(data, word...)
	echo := c.Command("exec", "db-0", "--", "cat")
	echo.Stdin = bytes.NewReader(data)
	if back, err := echo.Output(); err != nil || !bytes.Equal(back, data) {
		t.Errorf("%d of %d bytes came back: %v", len(back), len(data), err)
	}

	// An interrupt ends the command, and all that it started.
	sleeps := func() bool { return len(testcluster.Exposure(c.Arguments()).Having("sleep\x003600.54321")) > 0 }
	waiting, output := c.Command("exec", "db-0", "--", "sh", "-c", "sleep 3600.54321 & echo started; wait"), &screen{}
	waiting.Stdout = output
	testenv.Must(t, waiting.Start())
	c.Eventually("the command", func() bool { return output.shows("started") && sleeps() })
	testenv.Must(t, waiting.Process.Signal(os.Interrupt))
	if _ = waiting.Wait(); waiting.ProcessState.ExitCode() != 130 {
		t.Errorf("an interrupt gave %v", waiting.ProcessState)
	}
	c.Eventually("its end", func() bool { return !sleeps() })

	shell, shown := c.Command("exec", "db-0", "--", "sh"), &screen{}
	keyboard, err := pty.StartWithSize(shell, &pty.Winsize{Rows: 31, Cols: 97})
	testenv.Must(t, err)
	defer keyboard.Close()
	go func() { _, _ = io.Copy(shown, keyboard) }()
	typeUntil := func(keys, answer string) {
		t.Helper()
		fmt.Fprint(keyboard, keys)
		c.Eventually(answer, func() bool { return shown.shows(answer) })
	}
	typeUntil("stty size; echo "+word+"\n", "31 97")
	testenv.Must(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 40, Cols: 120}))
	typeUntil(`until [ "$(stty size)" != "31 97" ]; do sleep 0.1; done; stty size`+"\n", "40 120")
	typeUntil("sh -c 'echo $GREETING-1; exec sleep 3600'\n", "hello-1")
	typeUntil("\x03", "^C")
	fmt.Fprint(keyboard, "exit 9\n")
	if _ = shell.Wait(); shell.ProcessState.ExitCode() != 9 {
		t.Errorf("the shell ended with %v", shell.ProcessState)
	}

	runs{c.Cluster, t}.wantNoCopyOf(word)
	if now := taskIDsOf(c.Cluster, "db")[0]; now != task {
		t.Errorf("the member was restarted: its task was %s, and is %s", task, now)
	}
}

func TestExecRunsInAMemberOfAnotherUser(t *testing.T) {
	testenv.NeedRoot(t)
	t.Parallel()
	c := startCLI(t, 1)
	c.Stowage("apply", "--wait", "-f", c.WriteFile("db.yaml", idleSet+"user: nobody\n"))
	// Mesos makes this directory as root, and standalone makes none.
	sessions := filepath.Join(strings.TrimSpace(c.Stowage("exec", "db", "--", "pwd")), "containers")
	c.must(os.Chown(sessions, 0, 0))
	word := rand.Text()
	echo := c.Command("exec", "db", "--", "sh", "-c", "id -un; cat")
	echo.Stdin = strings.NewReader(word)
	if got, err := echo.CombinedOutput(); string(got) != "nobody\n"+word || err != nil {
		t.Errorf("it printed %q: %v", got, err)
	}
	runs{c.Cluster, t}.wantNoCopyOf(word)
}

// treeOf describes each entry below a directory.
func treeOf(t *testing.T, dir string) map[string]string {
	t.Helper()
	tree := map[string]string{}
	testenv.Must(t, filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if err != nil || name == dir {
			return err
		}
		about := info.Mode().String()
		if target, err := os.Readlink(name); err == nil {
			about += " " + target
		} else if info.Mode().IsRegular() {
			about += fmt.Sprint(" ", info.ModTime().Unix(), " ", readText(t, name))
		}
		tree[name[len(dir)+1:]] = about
		return nil
	}))
	return tree
}

func TestCpCopiesIntoAndOutOfAVolume(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 1)
	c.Stowage("apply", "--wait", "-f", c.WriteFile("db.yaml", idleSet))
	local := func(name string) string { return filepath.Join(c.Dir, name) }
	for _, name := range []string{"plain", "-rf", "a b\n", `back\nslash*`, "caf\xe9", ".hidden", "..odd", "sub/" + strings.Repeat("long", 60)} {
		c.WriteFile("photos/"+name, "in "+name)
	}
	outside := filepath.Dir(c.WriteFile("outside/kept", "untouched"))
	testenv.Must(t, os.Chmod(local("photos/plain"), 0o751))
	testenv.Must(t, os.Symlink(outside, local("photos/away")))
	testenv.Must(t, os.Symlink(outside+"/kept", local("photos/sub/kept")))
	want, wantOutside := treeOf(t, local("photos")), treeOf(t, outside)
	same := func(dir string, want map[string]string) {
		t.Helper()
		if diff := cmp.Diff(want, treeOf(t, dir)); diff != "" {
			t.Errorf("%s differs:\n%s", dir, diff)
		}
	}

	// The volume is in use.
	testenv.Must(t, syscall.Mkfifo(local("photos/pipe"), 0o600))
	if got := c.Try("cp", "photos", "db-0:data/"); !strings.Contains(got.Stdout, "copied 10 files") || !strings.Contains(got.Stderr, "left out") {
		t.Fatalf("got %+v", got)
	}
	testenv.Must(t, os.Remove(local("photos/pipe")))
	c.Stowage("cp", "data-db-0:photos", "first")
	same(local("first"), want)
	c.Stowage("cp", `db-0:data/photos/back\nslash*`, "one")
	if got := readText(t, local("one")); got != `in back\nslash*` {
		t.Errorf("the file holds %q", got)
	}

	c.fails("leads out of the volume", "cp", "one", "db-0:data/photos/away")
	c.fails("leads out of the volume", "cp", "db-0:data/photos/away/kept", "stolen")
	c.fails("leads out of the volume", "cp", "data-db-0:../stdout", "stolen")
	c.fails("begin the path with data", "cp", "one", "db-0:elsewhere")
	c.fails("there is no nothing", "cp", "data-db-0:nothing", "stolen")
	c.fails("there is no directory", "cp", "one", "data-db-0:no/such/")
	testenv.Must(t, os.Truncate(c.WriteFile("huge", ""), 20*mib))
	if os.Geteuid() == 0 {
		c.fails("in the volume data-db-0", "cp", "huge", "data-db-0:photos/plain")
	}
	c.WriteFile("over/away/kept", "overwritten")
	c.WriteFile("over/a-new-file", "")
	c.fails("is a file or a link", "cp", "over/.", "data-db-0:photos")
	c.Stowage("cp", "one", "data-db-0:photos/sub/kept")
	want["sub/kept"] = treeOf(t, c.Dir+"/first")[`back\nslash*`]

	// The volume is idle. The second copy goes over the first, whose link it must replace and not follow.
	c.Stowage("stop", "db-0")
	meanwhile := c.Command("cp", "one", "db-0:data/renamed")
	testenv.Must(t, meanwhile.Start())
	c.Stowage("cp", "db-0:data/photos/.", "first")
	testenv.Must(t, meanwhile.Wait())
	same(local("first"), want)
	testenv.Must(t, os.MkdirAll(c.inspect("data-db-0").Path+"/lost+found", 0o700))
	c.Stowage("cp", "data-db-0:", "whole")
	if got, _ := exec.Command("ls", "-A", local("whole")).Output(); string(got) != "photos\nrenamed\n" {
		t.Errorf("the volume has %q", got)
	}
	same(outside, wantOutside)
	if left, _ := filepath.Glob(local(".stowage-cp*")); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
}
