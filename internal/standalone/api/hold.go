package api

import (
	"net/http"

	"github.com/stowage/stowage/internal/standalone/engine"
)

// EarlyPrefix leads to the same routes without Holding's wait. The provider and the scheduler use it, since they are
// what it waits for.
const EarlyPrefix = "/early"

// Holding is Handler, except that the master answers nobody until ready is closed. Otherwise a
// client that came right after a start would be told that its volume does not exist.
func Holding(e *engine.Engine, ready <-chan struct{}) http.Handler {
	mux := http.NewServeMux()
	mux.Handle(EarlyPrefix+"/", http.StripPrefix(EarlyPrefix, Handler(e)))
	mux.Handle("/", server{engine: e, ready: ready}.routes())
	return mux
}

func (s server) awaitReady(x *exchange) error {
	if s.ready == nil {
		return nil
	}
	select {
	case <-s.ready:
		return nil
	case <-x.request.Context().Done():
		return refuse(http.StatusServiceUnavailable, "stowage standalone is starting")
	}
}
