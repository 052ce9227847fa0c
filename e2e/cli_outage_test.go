package e2e

import (
	"bufio"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
)

func TestCLIRunOutlastsABrokenConnectionButNotItsOwnDeath(t *testing.T) {
	t.Parallel()
	b := startBench(t)
	b.Stowage("volume", "create", "v", "--size", "16MiB")
	master, err := url.Parse(b.Master)
	b.check(err)
	network := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(master) }, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
	})
	t.Cleanup(network.Close)
	start := func(script string) (output *bufio.Reader, kill func(), wait func() int) {
		cmd := b.Command("run", "--master", network.URL, "-v", "v", "sh", "-c", "echo up; "+script)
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
		t.Fatalf("after the break came %q and status %d", rest, status)
	}

	_, kill, wait := start("sleep 600")
	kill()
	wait()
	b.Eventually("the master to kill the task", func() bool { return len(b.Tasks()) == 0 })
}

func TestCLIStatusAsksAHostWhileTheMasterIsDown(t *testing.T) {
	c := startCLI(t, 1)
	master := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "No leader elected", http.StatusServiceUnavailable)
	}))
	defer master.Close()
	got := c.Try("status", "--master", master.URL, "--admin", "unix://"+c.Nodes[0].WorkDir+"/stowage/admin.sock")
	if got.Code != 1 || !strings.Contains(got.Stdout, "io.stowage.local") || !strings.Contains(got.Stderr, "No leader elected") {
		t.Fatalf("got %+v", got)
	}
}
