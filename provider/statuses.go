package provider

import (
	"time"

	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

const (
	firstStatusRetry = 10 * time.Second
	slowStatusRetry  = 10 * time.Minute
	// retryScanPause keeps many overdue statuses from costing a scan each.
	retryScanPause = time.Second
)

// retries says when each unacknowledged status is sent again.
type retries struct {
	byOperation map[*record.Operation]retry
	// next is no later than the earliest of them.
	next  time.Time
	added turn.Signal
}

type retry struct {
	due   time.Time
	delay time.Duration
}

// report sends an operation's status. Before a session's first UPDATE_STATE it waits for that.
func (p *Provider) report(op *record.Operation) {
	s := p.session
	if s == nil || len(s.version) == 0 || !s.hasReported(op) && s.dispute.covers(op) {
		return
	}
	p.send(s, &resourceprovider.Call{
		Type: resourceprovider.Call_UPDATE_OPERATION_STATUS.Enum(),
		UpdateOperationStatus: &resourceprovider.Call_UpdateOperationStatus{
			FrameworkId:   op.GetFrameworkId(),
			OperationUuid: op.GetUuid(),
			Status:        op.GetStatus(),
			LatestStatus:  op.GetStatus(),
		},
	}, 0)
	if s.retries.byOperation == nil {
		s.retries.byOperation = map[*record.Operation]retry{}
	}
	delay := min(max(2*s.retries.byOperation[op].delay, firstStatusRetry), slowStatusRetry)
	due := p.run.Now().Add(delay)
	s.retries.byOperation[op] = retry{due, delay}
	s.retries.wakeBy(due)
}

func (s *session) hasReported(op *record.Operation) bool {
	_, reported := s.retries.byOperation[op]
	return reported
}

func (r *retries) wakeBy(due time.Time) {
	if r.next.IsZero() || due.Before(r.next) {
		r.next = due
		r.added.Broadcast()
	}
}

func (p *Provider) retryStatuses(s *session) {
	for s.ended == nil {
		now := p.run.Now()
		if s.retries.next.IsZero() || now.Before(s.retries.next) {
			s.retries.added.Wait(p.run, s.retries.next)
			continue
		}
		s.retries.next = turn.Never
		for _, op := range p.ledger.Unacknowledged() {
			if due := s.retries.byOperation[op].due; now.Before(due) {
				s.retries.wakeBy(due)
			} else {
				p.report(op)
			}
		}
		turn.Sleep(p.run, retryScanPause)
	}
}
