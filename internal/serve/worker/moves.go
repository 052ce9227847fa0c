package worker

import (
	"context"
	"net/http"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/moveapi"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/serve/move"
	"github.com/stowage/stowage/provider"
)

var movePhases = map[record.Job_Step]node.MovePhase{
	record.Job_WAIT: node.MoveCopying, record.Job_FIRST_PASSES: node.MoveCopying, record.Job_AWAIT_HOLDS: node.MoveReady,
	record.Job_LAST_PASS: node.MoveFinishing, record.Job_SWITCH: node.MoveSwitching, record.Job_RETIRE: node.MoveSwitched,
}

// startMoves comes before any provider.
func (d *daemon) startMoves(mux *http.ServeMux) {
	providers := moveProviders{backupProviders{d}}
	d.transfers[string(moveapi.MoveJob)] = move.NewSender(providers, "unix://"+d.WorkDir.WorkerSocket(), d.Peers, mux).Send
	d.transfers[string(moveapi.ReceiveJob)] = move.NewReceiver(providers, mux).Fill
}

type moveProviders struct{ backupProviders }

func (d moveProviders) Job(ctx context.Context, id string) (*record.Job, bool, error) {
	type finding struct {
		job       *record.Job
		announced bool
	}
	found, err := orderForJob(ctx, d.daemon, func(_ *instance, p *provider.Provider) (finding, error) {
		job, err := p.AwaitJob(id, time.Now())
		return finding{job.Job, p.Announced()}, err
	})
	return found.job, found.announced, err
}

func (d moveProviders) CancelJob(ctx context.Context, id string) error {
	_, err := orderForJob(ctx, d.daemon, func(_ *instance, p *provider.Provider) (struct{}, error) {
		return struct{}{}, p.CancelJob(id)
	})
	return err
}
