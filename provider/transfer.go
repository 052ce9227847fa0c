package provider

import (
	"context"
	"errors"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
)

// TransferFunc does the long part of a job that reads or fills volumes. It runs beside the provider, and is called
// again after a crash. It must stop using the paths before it returns, and what it wrote must be durable by then.
// Its result becomes the job's remark. A move calls it in several steps, which job_move.go describes.
type TransferFunc func(context.Context, Transfer) (remark string, err error)

// Transfer is the volumes of a job, mounted for it alone.
type Transfer struct {
	// Job is a copy of the job's record.
	Job *record.Job
	// Paths has a directory or a device for each of the job's subjects.
	Paths []string
	// Resumed means that an earlier call may have done part of the work.
	Resumed bool
	// Progress may be called from any goroutine. A total of 0 is unknown.
	Progress func(doneBytes, totalBytes int64)
}

// transfer is what a running TransferFunc shares with the provider.
type transfer struct {
	ctx         context.Context
	stop        context.CancelCauseFunc
	done, total atomic.Int64
}

func newTransfer() *transfer {
	t := &transfer{}
	t.ctx, t.stop = context.WithCancelCause(context.Background())
	return t
}

// stopped is nil until the transfer has been told to stop, and then says why.
func (t *transfer) stopped() error { return context.Cause(t.ctx) }

// beginTransfer comes before the mounts, so that whatever stops the job from then on is noticed.
func (j *job) beginTransfer() (end func()) {
	t := newTransfer()
	if j.transfer = t; j.GetCancelled() {
		t.stop(errCancelled)
	}
	return func() {
		t.stop(nil)
		j.transfer, j.DoneBytes, j.TotalBytes = nil, t.done.Load(), t.total.Load()
	}
}

func (p *Provider) runTransfer(j *job, paths []string) error {
	return p.transferWith(j.transfer, j, paths)
}

func (p *Provider) transferWith(t *transfer, j *job, paths []string) error {
	work := p.config.Transfer
	if work == nil {
		return errors.New("this provider cannot copy files")
	}
	order := Transfer{Job: proto.CloneOf(j.Job), Paths: paths, Resumed: j.resumed, Progress: func(done, total int64) {
		t.total.Store(total)
		t.done.Store(done)
	}}
	if t.ctx.Err() != nil {
		return context.Cause(t.ctx)
	}
	remark, err := turn.Call(p.run, func(lifetime context.Context) (string, error) {
		defer context.AfterFunc(lifetime, func() { t.stop(context.Cause(lifetime)) })()
		return work(t.ctx, order)
	})
	if t.ctx.Err() != nil {
		return context.Cause(t.ctx)
	}
	if err == nil {
		j.Remark = jobText(remark)
	}
	return err
}
