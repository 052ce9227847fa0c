package worker

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/provider"
)

// jobPatience is how long a question about a job waits for it to end, and so how often a command hears of its progress.
const jobPatience = 500 * time.Millisecond

func (d *daemon) jobRoutes(mux *http.ServeMux) {
	mux.HandleFunc("GET "+node.JobsRoute, func(w http.ResponseWriter, r *http.Request) { node.WriteJSON(w, d.jobs(r.Context())) })
	mux.HandleFunc("POST "+node.JobsRoute, node.Command(d.startJob))
	mux.HandleFunc("GET "+node.JobsRoute+"/{id}", node.Answer(d.awaitJob))
	mux.HandleFunc("DELETE "+node.JobsRoute+"/{id}", node.Answer(d.cancelJob))
	mux.HandleFunc("GET "+node.SnapshotsRoute, node.Answer(d.snapshots))
	mux.HandleFunc("POST "+node.AutoGrowRoute, node.Command(d.setAutoGrow))
	mux.HandleFunc("POST "+node.AdmitRoute, node.Command(d.admit))
}

// order has the provider with an ID do something. Its error is ready for the API: a conflict if the provider refuses.
func order[T any](ctx context.Context, d *daemon, providerID string, work func(*instance, *provider.Provider) (T, error)) (none T, _ error) {
	stopped := false
	for _, i := range d.running() {
		id, err := ask(ctx, i, (*provider.Provider).ID)
		if stopped = stopped || err != nil; id != "" && id == providerID {
			return orderOf(ctx, i, work)
		}
	}
	if stopped {
		return none, node.Refusal(http.StatusServiceUnavailable, "the provider with the ID %.80q is not running", providerID)
	}
	return none, node.Refusal(http.StatusNotFound, "no provider with the ID %.80q is running here", providerID)
}

func orderOf[T any](ctx context.Context, i *instance, work func(*instance, *provider.Provider) (T, error)) (none T, _ error) {
	type result struct {
		value   T
		refusal error
	}
	answer, err := ask(ctx, i, func(p *provider.Provider) (r result) {
		r.value, r.refusal = work(i, p)
		return r
	})
	switch {
	case err != nil:
		return none, node.Refusal(http.StatusServiceUnavailable, "its provider stopped, so repeat the command: %w", err)
	case errors.Is(answer.refusal, provider.ErrNoJob):
		return none, node.Refusal(http.StatusNotFound, "%w", answer.refusal)
	case answer.refusal != nil:
		return none, node.Refusal(http.StatusConflict, "%w", answer.refusal)
	}
	return answer.value, nil
}

// orderForJob asks each provider until one knows the job. One that is stopped may be the one.
func orderForJob[T any](ctx context.Context, d *daemon, work func(*instance, *provider.Provider) (T, error)) (none T, _ error) {
	var stopped error
	for _, i := range d.running() {
		value, err := orderOf(ctx, i, work)
		switch refusal, _ := errors.AsType[*node.StatusError](err); {
		case err == nil || refusal.Code == http.StatusConflict:
			return value, err
		case refusal.Code != http.StatusNotFound:
			stopped = err
		}
	}
	return none, cmp.Or(stopped, node.Refusal(http.StatusNotFound, "%w", provider.ErrNoJob))
}

func (d *daemon) jobs(ctx context.Context) []node.Job {
	all := gather(ctx, d, func(i *instance, p *provider.Provider) (described []node.Job) {
		for _, job := range p.Jobs() {
			described = append(described, i.describeJob(job, p))
		}
		return described
	})
	slices.SortStableFunc(all, func(a, b node.Job) int { return a.Started.Compare(b.Started) })
	return all
}

func (d *daemon) startJob(ctx context.Context, request node.JobRequest) (node.Job, error) {
	id, err := uuid.Parse(request.ID)
	if err != nil {
		return node.Job{}, node.Refusal(http.StatusBadRequest, "a job's ID must be a UUID: %w", err)
	}
	kind := record.Job_Kind_value[strings.ToUpper(strings.ReplaceAll(string(request.Kind), "-", "_"))]
	return order(ctx, d, request.ProviderID, func(i *instance, p *provider.Provider) (node.Job, error) {
		job, err := p.StartJob(&record.Job{
			Id: id.String(), Kind: record.Job_Kind(kind), VolumeIds: request.VolumeIDs, Bytes: request.Bytes,
			SnapshotName: request.Snapshot, Origin: &record.Origin{MaxFreezeNanos: int64(request.MaxFreeze)},
		})
		return i.describeJob(job, p), err
	})
}

func (d *daemon) awaitJob(r *http.Request) (node.Job, error) {
	return orderForJob(r.Context(), d, func(i *instance, p *provider.Provider) (node.Job, error) {
		job, err := p.AwaitJob(r.PathValue("id"), time.Now().Add(jobPatience))
		return i.describeJob(job, p), err
	})
}

func (d *daemon) cancelJob(r *http.Request) (struct{}, error) {
	return orderForJob(r.Context(), d, func(_ *instance, p *provider.Provider) (struct{}, error) {
		if r.URL.Query().Has("force") {
			return struct{}{}, p.AbandonJob(r.PathValue("id"))
		}
		return struct{}{}, p.CancelJob(r.PathValue("id"))
	})
}

func (i *instance) describeJob(job provider.Job, p *provider.Provider) node.Job {
	described := node.Job{
		ID: job.GetId(), Kind: node.JobKind(strings.ToLower(strings.ReplaceAll(job.GetKind().String(), "_", "-"))),
		State: jobState(job.Job), Provider: i.config.Info.GetName(), ProviderID: p.ID(),
		VolumeIDs: job.GetVolumeIds(), Volumes: job.GetVolumeNames(), Snapshot: job.GetSnapshotName(), Bytes: job.GetBytes(),
		Held: job.GetHoldRole() != "", Message: cmp.Or(job.GetFailure(), job.GetRemark()),
		Started: time.Unix(0, job.GetStartedUnixNanos()).UTC(),
	}
	described.Kind = cmp.Or(node.JobKind(job.GetPurpose()), described.Kind)
	described.DoneBytes, described.TotalBytes = job.GetDoneBytes(), job.GetTotalBytes()
	if job.GetKind() == record.Job_MOVE {
		described.Move = &node.MoveState{To: job.GetDestination(), Live: job.GetLive(), Phase: movePhases[job.GetStep()]}
	}
	if job.Problem != "" && job.GetStep() == record.Job_SWITCH {
		described.Message = "it cannot finish its switch yet: " + job.Problem
	} else if job.Problem != "" {
		described.Message += "; it cannot be undone yet: " + job.Problem
	}
	if job.GetStep() == record.Job_ENDED {
		described.Ended = time.Unix(0, job.GetEndedUnixNanos()).UTC()
	}
	return described
}

func jobState(job *record.Job) node.JobState {
	switch ended, failed := job.GetStep() == record.Job_ENDED, job.GetFailure() != ""; {
	case ended && failed && job.GetCancelled():
		return node.JobCancelled
	case ended && failed:
		return node.JobFailed
	case ended:
		return node.JobDone
	case failed:
		return node.JobUndoing
	case job.GetStep() == record.Job_WAIT:
		return node.JobWaiting
	default:
		return node.JobRunning
	}
}

// snapshots fails rather than leave out a provider's: a list that looks whole may be acted on.
func (d *daemon) snapshots(r *http.Request) ([]node.Snapshot, error) {
	all := []node.Snapshot{}
	for _, i := range d.running() {
		own, err := orderOf(r.Context(), i, func(_ *instance, p *provider.Provider) (own []node.Snapshot, _ error) {
			for _, s := range p.Snapshots() {
				own = append(own, node.Snapshot{
					ID: s.ID, Name: s.Name, ProviderID: p.ID(), VolumeID: s.VolumeID, Bytes: s.Bytes, Taken: s.Taken,
				})
			}
			return own, nil
		})
		if err != nil {
			return nil, err
		}
		all = append(all, own...)
	}
	return all, nil
}

func (d *daemon) setAutoGrow(ctx context.Context, request node.AutoGrowRequest) (struct{}, error) {
	var rule *record.AutoGrow
	if r := request.Rule; r != nil {
		rule = &record.AutoGrow{AtPercent: r.AtPercent, ByPercent: r.ByPercent, ByBytes: r.ByBytes, LimitBytes: r.LimitBytes}
	}
	return order(ctx, d, request.ProviderID, func(_ *instance, p *provider.Provider) (struct{}, error) {
		return struct{}{}, p.SetAutoGrow(request.ID, rule)
	})
}

func (d *daemon) admit(ctx context.Context, request node.AdmitRequest) (struct{}, error) {
	return order(ctx, d, request.ProviderID, func(_ *instance, p *provider.Provider) (struct{}, error) {
		return struct{}{}, p.Admit(csiclient.Volume{ID: request.ID, Bytes: request.Bytes, Context: request.Context}, request.Profile)
	})
}
