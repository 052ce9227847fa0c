package e2e

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// runs has a volume "v", and runs shell scripts on it.
type runs struct {
	*testcluster.Cluster
	t *testing.T
}

func startRuns(t *testing.T) runs {
	r := runs{testcluster.Start(t, testcluster.Options{}), t}
	r.Stowage("volume", "create", "v", "--size", "64MiB")
	return r
}

func (r runs) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// script has the test's directory as $0.
func (r runs) script(text string) *exec.Cmd {
	return r.Command("run", "-v", "v:d", "--", "sh", "-c", text, r.Dir)
}

func (r runs) output(stdin io.Reader, text string) string {
	r.t.Helper()
	var stderr strings.Builder
	cmd := r.script(text)
	cmd.Stdin, cmd.Stderr = stdin, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		r.t.Fatalf("%s: %v\n%s", text, err, &stderr)
	}
	return string(stdout)
}

// conversation is a run whose input and output the test holds.
type conversation struct {
	runs
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr *strings.Builder
}

func (r runs) converse(text string) conversation {
	c := conversation{runs: r, cmd: r.script(text), stderr: &strings.Builder{}}
	stdout, err := c.cmd.StdoutPipe()
	r.must(err)
	c.stdin, err = c.cmd.StdinPipe()
	r.must(err)
	c.stdout, c.cmd.Stderr = bufio.NewReader(stdout), c.stderr
	r.must(c.cmd.Start())
	return c
}

func (c conversation) say(text string) {
	c.t.Helper()
	_, err := io.WriteString(c.stdin, text)
	c.must(err)
}

func (c conversation) hear(want string) {
	c.t.Helper()
	if line, err := c.stdout.ReadString('\n'); line != want {
		c.t.Fatalf("heard %q and %v, want %q; run ended with %d: %s", line, err, want, c.status(), c.stderr)
	}
}

func (c conversation) status() int {
	_, _ = io.Copy(io.Discard, c.stdout)
	_ = c.cmd.Wait()
	return c.cmd.ProcessState.ExitCode()
}

func (r runs) awaitNoTask() {
	r.Eventually("the task to end", func() bool { return len(r.Tasks()) == 0 })
}

func (r runs) wantNoCopyOf(secret string) {
	r.t.Helper()
	files := 0
	r.must(
		filepath.WalkDir(
			filepath.Join(r.Nodes[0].WorkDir, "slaves"),
			func(path string, entry fs.DirEntry, err error) error {
				if err != nil || !entry.Type().IsRegular() {
					return err
				}
				files++
				data, err := os.ReadFile(path)
				if bytes.Contains(data, []byte(secret)) {
					r.t.Errorf("%s has a copy of the data", path)
				}
				return err
			},
		),
	)
	if files == 0 {
		r.t.Fatal("found no sandbox")
	}
}

// killSessions ends the processes that carry a task's streams, as a restart of the agent does.
func (r runs) killSessions(streams ...string) {
	r.t.Helper()
	for _, stream := range streams {
		files, err := filepath.Glob(
			filepath.Join(r.Nodes[0].WorkDir, "slaves/*/frameworks/*/executors", r.Tasks()[0].GetName(),
				"runs/latest/.stowage-run", stream+".pid"),
		)
		if err != nil || len(files) == 0 {
			r.t.Fatalf("found no session for %s: %v", stream, err)
		}
		r.must(exec.Command("sh", "-c", `kill -KILL "$(cat "$0")"`, files[0]).Run())
	}
}

func TestRunPassesInputAndOutput(t *testing.T) {
	t.Parallel()
	r := startRuns(t)
	secret := rand.Text()
	data := make([]byte, 20<<20)
	rand.Read(data)
	data = append(append([]byte(secret), data...), secret+"\x00\xff"...)
	if got := r.output(bytes.NewReader(data), "tee d/f"); got != string(data) {
		t.Errorf("%d bytes went in, and %d others came out", len(data), len(got))
	}
	got := r.Try("run", "-v", "v:d", "--", "sh", "-c", "cat d/f >&2")
	if got.Stderr != string(data) || got.Code != 0 {
		t.Errorf("%d bytes were stored, and %d came back on stderr with status %d", len(data), len(got.Stderr), got.Code)
	}
	r.wantNoCopyOf(secret)

	for script, want := range map[string]string{
		"cat /dev/stdin >/dev/stdout":            "a\nb\n",
		"read -r _; sleep 0.3; cat /dev/stdin":   "b\n",
		"exec <&-; echo closed":                  "closed\n",
		"sleep 600 & cat; echo left one running": "a\nb\nleft one running\n",
	} {
		if got := r.output(strings.NewReader("a\nb\n"), script); got != want {
			t.Errorf("%s printed %q, want %q", script, got, want)
		}
	}
}

func TestRunWithInputThatIsEmptyOrEndless(t *testing.T) {
	t.Parallel()
	r := startRuns(t)
	if got := r.output(nil, "cat; [ -c /dev/stdin ] && echo null"); got != "null\n" {
		t.Errorf("without input it printed %q", got)
	}
	if got := r.output(strings.NewReader(""), "wc -c"); got != "0\n" {
		t.Errorf("of empty input it counted %q", got)
	}
	zeros, err := os.Open("/dev/zero")
	r.must(err)
	defer zeros.Close()
	if got := r.output(zeros, "head -c 100000 | wc -c"); got != "100000\n" {
		t.Errorf("of endless input it counted %q", got)
	}
	silent := r.converse("echo up; exit 3")
	if silent.hear("up\n"); silent.status() != 3 {
		t.Errorf("with a pipe that never closes it ended with %s", silent.cmd.ProcessState)
	}
}

func TestRunLeavesInputThatItsCommandDoesNotRead(t *testing.T) {
	t.Parallel()
	r := startRuns(t)
	const loop = `while read -r word; do "$0" run -v v -- echo "$word"; done`
	r.WriteFile("list", "one\ntwo\n")
	for _, script := range []string{loop + " <list", "cat list | " + loop, `"$0" run -v v -- cat - <&-; cat list`} {
		cmd := r.Command()
		cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-c", script, cmd.Path}
		if got, err := cmd.CombinedOutput(); string(got) != "one\ntwo\n" || err != nil {
			t.Errorf("%s printed %q: %v", script, got, err)
		}
	}
}

func TestRunNeverEndsInputThatWasCutShort(t *testing.T) {
	t.Parallel()
	r := startRuns(t)
	// The command outlasts SIGTERM, so it would see an end of file at any time before SIGKILL.
	const restore = `trap '' TERM; head -n 1; cat >/dev/null && touch "$0/restored"`
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		secret := rand.Text()
		c := r.converse(restore)
		c.say(secret + "\n")
		c.hear(secret + "\n")
		r.must(c.cmd.Process.Signal(signal))
		if c.status() == 0 {
			t.Errorf("after %s it reported success", signal)
		}
		r.awaitNoTask()
		r.wantNoCopyOf(secret)
	}

	unreadable, err := os.Open(r.Dir)
	r.must(err)
	defer unreadable.Close()
	cmd := r.script(restore)
	cmd.Stdin = unreadable
	if said, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(said), "stdin was cut short") {
		t.Errorf("with input that cannot be read, it said %q: %v", said, err)
	}
	r.awaitNoTask()

	// Once more is written than the pipes hold, a frame is under way.
	c := r.converse(`trap '' TERM; head -c 8192 >/dev/null; echo up; sleep 2; cat >/dev/null && touch "$0/restored"`)
	go func() { _, _ = c.stdin.Write(make([]byte, 16<<20)); _ = c.stdin.Close() }()
	c.hear("up\n")
	r.killSessions("stdin")
	if c.status() != 1 || !strings.Contains(c.stderr.String(), "stdin was cut short") {
		t.Errorf("after a break it ended with %s: %s", c.cmd.ProcessState, c.stderr)
	}
	r.awaitNoTask()
	if _, err := os.Stat(filepath.Join(r.Dir, "restored")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a command took part of its input for all of it: %v", err)
	}
}

func TestRunFailsWhenOutputIsCutShort(t *testing.T) {
	t.Parallel()
	r := startRuns(t)
	// So much output begins a long round, which lasts for as long as the command waits.
	c := r.converse(`head -c 200000 /dev/zero; echo; sleep 600`)
	c.hear(string(make([]byte, 200000)) + "\n")
	r.killSessions("stdout")
	if c.status() != 1 || !strings.Contains(c.stderr.String(), "stdout was cut short") {
		t.Errorf("after a break it ended with %s: %s", c.cmd.ProcessState, c.stderr)
	}
	r.awaitNoTask()

	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	r.must(err)
	defer full.Close()
	var stderr strings.Builder
	cmd := r.script("echo lost")
	cmd.Stdout, cmd.Stderr = full, &stderr
	if err := cmd.Run(); err == nil || !strings.Contains(stderr.String(), "no space left") {
		t.Errorf("with nowhere to write it said %q: %v", &stderr, err)
	}
}

func TestRunCarriesOnAfterABreakBetweenData(t *testing.T) {
	t.Parallel()
	r := startRuns(t)
	r.Stowage("volume", "create", "other", "--size", "16MiB")
	// A whole run through the same agent lets the last mark of a round, or the news of a break, arrive.
	settle := func() { r.Stowage("run", "-v", "other", "true") }
	secret := rand.Text()
	c := r.converse(
		`echo up >&2; head -n 1; until [ -e "$0/away" ]; do sleep 0.05; done; echo meanwhile; touch "$0/said"; cat; echo down >&2`)
	breakSessions := func(meanwhile func()) {
		settle()
		if r.Real {
			r.Nodes[0].StopAgent()
			meanwhile()
			r.Nodes[0].StartAgent(false)
			r.AwaitReady()
		} else {
			r.killSessions("stdin", "stdout", "stderr")
			settle()
			meanwhile()
		}
		settle()
	}
	c.say(secret + "\n")
	c.hear(secret + "\n")
	breakSessions(func() {})
	c.say("between\n")
	breakSessions(func() {
		r.WriteFile("away", "")
		r.Eventually("the command to write", func() bool {
			_, err := os.Stat(filepath.Join(r.Dir, "said"))
			return err == nil
		})
	})
	c.hear("meanwhile\n")
	c.hear("between\n")
	c.say(secret + "\n")
	r.must(c.stdin.Close())
	if c.hear(secret + "\n"); c.status() != 0 || c.stderr.String() != "up\ndown\n" {
		t.Errorf("it ended with %s: %s", c.cmd.ProcessState, c.stderr)
	}
	r.wantNoCopyOf(secret)
}

func TestRunOnAVolumeThatGoesByTheNameContainers(t *testing.T) {
	t.Parallel()
	r := startRuns(t)
	r.Stowage("volume", "create", "containers", "--size", "16MiB")
	got := r.Stowage("run",
		"-v", "containers", "-v", "v:.d", "-e", "PATH=/nowhere", "--", "/bin/sh", "-c",
		"echo a >.d/f; echo b >containers/f; echo containers/*")
	if strings.ReplaceAll(got, " containers/lost+found", "") != "containers/f\n" || r.output(nil, "cat d/f") != "a\n" {
		t.Errorf("the volume holds %q", got)
	}
}

func TestRunPassesInputToAnotherUser(t *testing.T) {
	testenv.NeedRoot(t)
	t.Parallel()
	r := startRuns(t)
	before, err := os.Stat(os.DevNull)
	r.must(err)
	cmd := r.Command("run", "--user", "nobody", "-v", "v", "--", "sh", "-c", "id -un; cat")
	cmd.Stdin = strings.NewReader("input\n")
	if got, err := cmd.CombinedOutput(); string(got) != "nobody\ninput\n" || err != nil {
		t.Errorf("it printed %q: %v", got, err)
	}
	// The sandbox links to it, and the agent gives the sandbox to the task's user.
	after, err := os.Stat(os.DevNull)
	r.must(err)
	if after.Sys().(*syscall.Stat_t).Uid != before.Sys().(*syscall.Stat_t).Uid {
		t.Errorf("%s has a new owner", os.DevNull)
	}
}
