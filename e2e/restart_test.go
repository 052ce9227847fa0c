package e2e

import (
	"encoding/pem"
	"flag"
	"io"
	"log"
	"math/rand/v2"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/mesos"
)

var restarts = flag.Int("restarts", 3, "how often to restart or kill the keeper under load")

// behindTLS returns the flags with which serve reaches the host's agent through a proxy that speaks TLS.
func (h host) behindTLS() []string {
	agent, err := url.Parse(h.Nodes[0].URL)
	h.check(err)
	proxy := httputil.NewSingleHostReverseProxy(agent)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	server := httptest.NewTLSServer(proxy)
	// Close would wait for the streams of a serve that still runs.
	h.t.Cleanup(func() { _ = server.Config.Close() })
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return []string{"--agent", server.URL, "--ca-file", h.WriteFile("proxy.pem", string(authority))}
}

// The cluster fails the test if a master or an agent aborts.
func TestRestartsAndKillsOfTheKeeperLoseNoOperation(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]func(host) []string{
		"plain": func(host) []string { return nil },
		"TLS":   host.behindTLS,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := hostOf(t, testcluster.Start(t, testcluster.Options{OwnServe: true}))
			service := h.Nodes[0].AsService(flags(h)...)
			if !h.subscribedAgain() {
				t.Fatal("the first keeper under systemd found a subscription")
			}
			h.awaitCapacity(1 << 30)
			finish := startLoad(t, h.Cluster)
			longestPause := 1500 * time.Millisecond
			if h.Real {
				// Mesos needs longer to make up the operations that a restart has held back.
				longestPause *= 3
			}
			for n := range *restarts {
				time.Sleep(rand.N(longestPause))
				service.Restart([]syscall.Signal{syscall.SIGKILL, syscall.SIGTERM}[n%2])
				if h.subscribedAgain() {
					t.Fatalf("restart %d closed the subscription", n+1)
				}
			}
			states, rate := finish()
			t.Logf("%d restarts and kills at %.0f operations a second: %v", *restarts, rate, states)
			// An operation is dropped, as it must be, if a kill made the provider announce a new version.
			if delete(states, mesos.OperationState_OPERATION_DROPPED); len(states) > 1 {
				t.Errorf("every operation should have finished or been dropped: %v", states)
			}
			h.awaitCapacity(1 << 30)
			for _, v := range h.listVolumes() {
				if v.Profile == "" {
					t.Errorf("volume %s was leaked, and came back as a pre-existing one", v.ID)
				}
			}
			service.Stop()
			h.Eventually("a stop to end the subscription", func() bool { return len(h.Nodes[0].Providers()) == 0 })
		})
	}
}

func TestASubscriptionOverMesosOwnTLSOutlastsTheKeeper(t *testing.T) {
	c := testcluster.StartSecured(t, testcluster.Secured{Credential: true, TLS: true})
	service := c.Nodes[0].AsService()
	for _, step := range []struct {
		volume string
		signal syscall.Signal
	}{{"a", syscall.SIGKILL}, {"b", syscall.SIGTERM}, {"c", syscall.SIGKILL}} {
		c.Eventually("a volume", func() bool { return c.Try("volume", "create", step.volume, "--size", "16MiB").Code == 0 })
		service.Restart(step.signal)
	}
	c.Eventually("a task", func() bool { return c.Try("run", "--volume", "a:data", "--", "true").Code == 0 })
	text, err := os.ReadFile(filepath.Join(c.Dir, "host1-serve.log"))
	// The first two are from before serve became a service, and from that start.
	if n := strings.Count(string(text), "resumed=false"); err != nil || n != 2 {
		t.Errorf("serve subscribed %d times: %v", n, err)
	}
}
