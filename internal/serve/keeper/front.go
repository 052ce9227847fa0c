package keeper

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/unixsock"
	"github.com/stowage/stowage/internal/base/version"
)

// workerPatience is how long an admin request waits for a worker that is starting.
const workerPatience = 1500 * time.Millisecond

// Handler is the admin API. The keeper is its front, so that there is an answer even while no worker runs.
func (k *Keeper) Handler() http.Handler {
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", "localhost"
			r.Out.Host = ""
		},
		Transport: &http.Transport{
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return k.dialWorker(ctx) },
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, _ error) { k.answerForWorker(w, r) },
	}
	mux := http.NewServeMux()
	mux.Handle("/", proxy)
	mux.Handle("POST "+node.ReloadRoute, node.Answer(func(r *http.Request) (struct{}, error) {
		return struct{}{}, k.Reload(r.Context())
	}))
	return mux
}

func (k *Keeper) dialWorker(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, workerPatience)
	defer cancel()
	k.mu.Lock()
	up := k.up
	k.mu.Unlock()
	select {
	case <-up:
		return unixsock.Dial(ctx, k.config.WorkerSocket)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (k *Keeper) answerForWorker(w http.ResponseWriter, r *http.Request) {
	worker := k.hello().worker()
	problem := "the providers' process is not up"
	if worker.LastExit != "" {
		problem += fmt.Sprintf(": it has crashed %d times, last with: %s", worker.Crashes, worker.LastExit)
	}
	if r.URL.Path != node.StatusRoute {
		node.WriteError(w, node.Refusal(http.StatusServiceUnavailable, "%s", problem))
		return
	}
	node.WriteJSON(w, node.Status{
		Version:   version.Version,
		Started:   k.started,
		Worker:    worker,
		Providers: []node.Provider{},
		Problems:  []string{problem},
	})
}
