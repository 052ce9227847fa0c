package worker

import (
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stowage/stowage/internal/serve/metrics"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/mesos"
)

func TestRepeatedQuestionsToTheAgentShareAConnection(t *testing.T) {
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	d := &daemon{Options: Options{Agent: server.URL}, metrics: metrics.New(nil)}
	i := &instance{daemon: d, config: providerconfig.Config{Info: &mesos.ResourceProviderInfo{}}, trouble: errStarting}

	const rounds = 20
	for range rounds {
		if err := i.checkUnused(t.Context()); err != nil {
			t.Fatal(err)
		}
		if _, _, err := (deviceHost{d}).Identity(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	if opened := connections.Load(); opened >= rounds {
		t.Errorf("%d rounds opened %d connections", rounds, opened)
	}
}
