package volume

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/core/turn"
)

const (
	firstRetry = 100 * time.Millisecond
	slowRetry  = 10 * time.Second
	// vagueAttempts is how often a create or delete is made when the plugin's error leaves its effect open.
	vagueAttempts = 3
)

// outcomeUnknown reports whether the call may still be running, or may never have arrived.
func outcomeUnknown(err error) bool {
	switch status.Code(err) {
	case codes.DeadlineExceeded, codes.Unavailable, codes.Aborted, codes.Canceled:
		return true
	default:
		return false
	}
}

// repeat makes a call until its outcome is known, or the deadline has passed.
func (m *Manager) repeat(deadline time.Time, call func(context.Context) error) error {
	delays := backoff.Delays{First: firstRetry, Limit: slowRetry, Rand: m.run.Rand()}
	for {
		err := turn.Do(m.run, call)
		if !outcomeUnknown(err) {
			return err
		}
		delay := delays.Next()
		if !deadline.IsZero() && m.run.Now().Add(delay).After(deadline) {
			return fmt.Errorf("no answer in time: %w", err)
		}
		m.config.Log.WithError(err).Warn("A CSI call will be repeated")
		turn.Sleep(m.run, delay)
	}
}

// insist is repeat for a create or delete. It has no deadline, and it also repeats
// an error that says nothing about the effect: giving up there could strand a volume.
func (m *Manager) insist(call func(context.Context) error) error {
	for attempt := 1; ; attempt++ {
		err := m.repeat(turn.Never, call)
		if code := status.Code(err); attempt == vagueAttempts || code != codes.Internal && code != codes.Unknown {
			return err
		}
		turn.Sleep(m.run, firstRetry)
	}
}

// capabilities waits for the plugin. A failed handshake counts as an unknown outcome.
func (m *Manager) capabilities(deadline time.Time) (can csiclient.Capabilities, err error) {
	err = m.repeat(deadline, func(ctx context.Context) (err error) {
		can, err = m.config.Plugin.Capabilities(ctx)
		return err
	})
	return can, err
}

// goneIsDone takes a plugin's word that it has no such volume as success, for calls that undo something.
func goneIsDone(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

// Ask makes a call that only reads, until it has an answer.
func (m *Manager) Ask(call func(context.Context) error) error { return m.insist(call) }
