package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/internal/api/node"
)

const workerArg = "act-as-worker"

// TestMain lets the test binary be a worker, which behaves as its second argument says.
// tunnelArg makes the test binary a tunnel that cannot connect.
const tunnelArg = "as-tunnel"

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == tunnelArg {
		_ = Tunnel(func() (net.Conn, error) { return nil, errors.New("bad certificate") })
		return
	}
	if len(os.Args) != 3 || os.Args[1] != workerArg {
		os.Exit(m.Run())
	}
	// The stack traces would only clutter the tests' output.
	debug.SetTraceback("none")
	switch os.Args[2] {
	case "panic":
		panic("the ledger is upside down")
	case "fatal":
		new(sync.Mutex).Unlock()
	case "error":
		fmt.Fprintln(os.Stderr, "stowage: 2 errors occurred:\n\t* no store\n\t* no socket")
		os.Exit(1)
	case "killed":
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
	link, err := Inherit()
	if err != nil {
		panic(err)
	}
	link.Ready()
	<-link.Lost()
}

// runKeeper runs workers through a link, which a test may point at another program.
func runKeeper(t *testing.T, behaviour string) *Keeper {
	self, err := os.Executable()
	binary := filepath.Join(t.TempDir(), "stowage")
	if err := errors.Join(err, os.Symlink(self, binary)); err != nil {
		t.Fatal(err)
	}
	k := New(Config{Binary: binary, WorkerArgs: []string{workerArg, behaviour}, Log: &logrus.Logger{Out: io.Discard}})
	ended := make(chan error)
	go func() { ended <- k.Run(t.Context()) }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	return k
}

func ask(k *Keeper, route string) *httptest.ResponseRecorder {
	// A request that has ended does not wait for a worker.
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	reply := httptest.NewRecorder()
	k.Handler().ServeHTTP(reply, httptest.NewRequestWithContext(ctx, http.MethodGet, route, nil))
	return reply
}

func TestTheKeeperSaysWhyItsWorkersDie(t *testing.T) {
	for behaviour, want := range map[string]string{
		"panic":  "panic: the ledger is upside down (exit status 2)",
		"fatal":  "fatal error: sync: unlock of unlocked mutex (exit status 2)",
		"error":  "2 errors occurred: * no store * no socket (exit status 1)",
		"killed": "signal: killed",
	} {
		t.Run(behaviour, func(t *testing.T) {
			k := runKeeper(t, behaviour)
			for !k.hello().GetCrashLoop() {
				time.Sleep(10 * time.Millisecond)
			}
			var status node.Status
			if err := json.NewDecoder(ask(k, node.StatusRoute).Body).Decode(&status); err != nil {
				t.Fatal(err)
			}
			if status.Worker.LastExit != want || !strings.Contains(strings.Join(status.Problems, ""), want) {
				t.Errorf("the status is %+v", status)
			}
			if reply := ask(k, node.VolumesRoute); reply.Code != http.StatusServiceUnavailable {
				t.Errorf("another route answers %d: %s", reply.Code, reply.Body)
			}
		})
	}
}

func TestAReloadThatFailsLeavesTheOldBinaryRunning(t *testing.T) {
	k := runKeeper(t, "work")
	if err := k.Reload(t.Context()); err != nil || k.hello().GetCrashes() != 0 {
		t.Fatalf("a sound reload gave %v, and %v", err, k.hello())
	}
	if err := os.Remove(k.config.Binary); err != nil {
		t.Fatal(err)
	}
	if err := k.Reload(t.Context()); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing binary gave %v", err)
	}
	script := "#!/bin/sh\necho 'stowage: unknown flag' >&2\nexit 1\n"
	if err := os.WriteFile(k.config.Binary, []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := k.Reload(t.Context()); err == nil || !strings.Contains(err.Error(), "unknown flag") {
		t.Errorf("a broken binary gave %v", err)
	}
	k.mu.Lock()
	up := k.up
	k.mu.Unlock()
	<-up
	if crashes := k.hello().GetCrashes(); crashes != 1 {
		t.Errorf("there were %d crashes", crashes)
	}
}

func TestLastWordsAreFoundInAnyPiecesAndStayShortText(t *testing.T) {
	output := "level=info msg=\"panic: only quoted\"\npanic: \xff" + strings.Repeat("é", maxLastWords) +
		"\nmore\n\ngoroutine 1 [running]:\n"
	for _, piece := range []int{1, 7, len(output)} {
		var log strings.Builder
		w := &lastWords{log: &log}
		for rest := output; rest != ""; rest = rest[min(piece, len(rest)):] {
			_, _ = io.WriteString(w, rest[:min(piece, len(rest))])
		}
		got := w.explain("exit")
		if !strings.HasPrefix(got, "panic: ?é") || len(got) > maxLastWords+len(" (exit)") || !utf8.ValidString(got) {
			t.Errorf("in pieces of %d: got %q", piece, got)
		}
		if log.String() != output {
			t.Errorf("in pieces of %d, the log lost output", piece)
		}
	}
}
