package e2e

import (
	"bufio"
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

func TestCLIRunOutlastsABrokenConnectionButNotItsOwnDeath(t *testing.T) {
	t.Parallel()
	b := startBench(t)
	b.Stowage("volume", "create", "v", "--size", "16MiB")
	master, err := url.Parse(b.Master)
	b.check(err)
	proxy := &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(master) },
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
	}
	var brokeAgain atomic.Bool
	network := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The server closes a request's body when the reply begins, which ends the stream if the proxy is still reading it.
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		// The first attempt to carry on after the break fails too.
		call := &schedulerpb.Call{}
		if r.URL.Path == string(mesos.SchedulerAPI) && proto.Unmarshal(body, call) == nil &&
			call.GetType() == schedulerpb.Call_RECONCILE &&
			!brokeAgain.Swap(true) {
			panic(http.ErrAbortHandler)
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(network.Close)
	var complaints strings.Builder
	start := func(script string) (output *bufio.Reader, kill func(), wait func() int) {
		cmd := b.Command("run", "--master", network.URL, "-v", "v", "sh", "-c", "echo up; "+script)
		cmd.Stderr = &complaints
		pipe, err := cmd.StdoutPipe()
		b.check(err)
		b.check(cmd.Start())
		output = bufio.NewReader(pipe)
		_, err = output.ReadString('\n')
		b.check(err)
		return output, func() { b.check(cmd.Process.Kill()) }, func() int { _ = cmd.Wait(); return cmd.ProcessState.ExitCode() }
	}

	output, _, wait := start("until [ -e " + b.Dir + "/go ]; do sleep 0.05; done; echo done; exit 5")
	network.CloseClientConnections()
	b.WriteFile("go", "")
	rest, _ := io.ReadAll(output)
	if status := wait(); string(rest) != "done\n" || status != 5 {
		t.Fatalf("after the break came %q, %q and status %d", rest, &complaints, status)
	}

	_, kill, wait := start("sleep 600")
	kill()
	wait()
	b.Eventually("the master to kill the task", func() bool { return len(b.Tasks()) == 0 })
}

func TestCLIStatusAsksAHostWhileTheMasterIsDown(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 1)
	master := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "No leader elected", http.StatusServiceUnavailable)
	}))
	defer master.Close()
	got := c.Try("status", "--master", master.URL, "--admin", "unix://"+c.Nodes[0].WorkDir+"/stowage/admin.sock")
	if got.Code != 1 || !strings.Contains(got.Stdout, "io.stowage.local") ||
		!strings.Contains(got.Stderr, "No leader elected") {
		t.Fatalf("got %+v", got)
	}
}
