package e2e

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

// loseFirstStatesReply starts a proxy for an agent. It delivers the first UPDATE_STATE, keeps the
// reply until lose is called, and then breaks the connection. A repeated state fails the test.
func loseFirstStatesReply(t *testing.T, agent *url.URL) (address string, lose func()) {
	proxy := httputil.NewSingleHostReverseProxy(agent)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	lost := make(chan struct{})
	var mu sync.Mutex
	seen := map[string]bool{}
	isFirst := func(state *resourceprovider.Call_UpdateState) bool {
		mu.Lock()
		defer mu.Unlock()
		version := state.GetResourceVersionUuid().Text()
		if seen[version] {
			t.Errorf("the state %s was sent twice", version)
			return false
		}
		seen[version] = true
		return len(seen) == 1
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		var call resourceprovider.Call
		fromProvider := r.URL.Path == string(mesos.ProviderAPI) && proto.Unmarshal(body, &call) == nil
		if fromProvider && call.GetUpdateState() != nil && isFirst(call.GetUpdateState()) {
			proxy.ServeHTTP(httptest.NewRecorder(), r)
			<-lost
			panic(http.ErrAbortHandler)
		}
		proxy.ServeHTTP(w, r)
	}))
	lose = sync.OnceFunc(func() { close(lost) })
	t.Cleanup(func() {
		lose()
		_ = server.Listener.Close()
		server.CloseClientConnections()
	})
	return server.URL, lose
}

// The cluster fails the test if a master or an agent aborts.
func TestAnOperationOutlivesTheLostReplyToAState(t *testing.T) {
	t.Parallel()
	h := hostOf(t, testcluster.Start(t, testcluster.Options{Capacity: "256MiB", OwnServe: true}))
	agent, err := url.Parse(h.Nodes[0].URL)
	h.check(err)
	proxy, lose := loseFirstStatesReply(t, agent)
	h.Nodes[0].RestartProviderWith("--agent", proxy)

	var output strings.Builder
	create := h.Command("volume", "create", "v", "--size", "32MiB")
	create.Stdout, create.Stderr = &output, &output
	h.check(create.Start())
	h.Eventually("the operation to reach the provider", func() bool {
		operations, _ := h.admin.Operations(t.Context())
		return len(operations) > 0
	})
	lose()
	if err := create.Wait(); err != nil {
		t.Fatalf("volume create: %v: %s", err, &output)
	}
	h.write("v", "kept")
	h.expectData("v", "kept")
	h.awaitCapacity(256 << 20)
	if subscriptions, _ := h.metric("stowage_provider_subscriptions_total"); subscriptions != 1 {
		t.Errorf("the provider subscribed %v times", subscriptions)
	}
}
