// Package fleet simulates a master, a scheduler and many hosts on loopback, for what only reads a cluster. It answers
// in the real formats from a state that a test edits, and runs nothing.
package fleet

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/framework"
)

// Owner is whose volumes and scheduler a fleet has.
var Owner = framework.Owner{Role: framework.DefaultRole}

// State is all that a fleet says.
type State struct {
	Hosts    []*Host
	Services []schedulerapi.Service
	Events   []schedulerapi.Event
	// MasterDown has the master refuse every call.
	MasterDown bool
}

// Fleet is a running simulation.
type Fleet struct {
	// Master is the master's URL.
	Master string
	// MasterCalls counts the requests that the master has had.
	MasterCalls atomic.Int64

	scheduler string
	mu        sync.RWMutex
	state     State
}

// Start serves a state until the test ends.
func Start(t testing.TB, state State) *Fleet {
	f := &Fleet{state: state}
	serve := func(handler http.Handler) *httptest.Server {
		server := httptest.NewServer(handler)
		t.Cleanup(func() {
			server.CloseClientConnections()
			server.Close()
		})
		return server
	}
	for _, host := range state.Hosts {
		host.address = serve(f.hostAPI(host)).Listener.Addr().String()
	}
	scheduler := http.NewServeMux()
	answer(f, scheduler, schedulerapi.ServicesRoute, func() []schedulerapi.Service { return f.state.Services })
	answer(f, scheduler, schedulerapi.EventsRoute, func() []schedulerapi.Event { return f.state.Events })
	f.scheduler = serve(scheduler).URL
	f.Master = serve(f.masterAPI()).URL
	return f
}

// Change edits the state. It cannot add a host.
func (f *Fleet) Change(edit func(*State)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit(&f.state)
}

func answer[T any](f *Fleet, mux *http.ServeMux, route string, reply func() T) {
	mux.HandleFunc("GET "+route, func(w http.ResponseWriter, _ *http.Request) {
		f.mu.RLock()
		defer f.mu.RUnlock()
		node.WriteJSON(w, reply())
	})
}
