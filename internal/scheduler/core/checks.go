package core

import (
	"fmt"
	"net/http"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// Mesos kills a task that keeps failing its health check. A readiness check only reports, and is judged here.

// checks is what a task's statuses have said of its checks. None of it is stored.
type checks struct {
	healthy *bool
	// passes is nil until a status has spoken of the readiness check.
	passes                     *bool
	whyUnhealthy, whyNotPassed string
	// lapsedAt is when the readiness check last went from passing to failing.
	lapsedAt time.Time
}

func (t *task) failsHealth() bool {
	return t.healthy != nil && !*t.healthy || t.healthy == nil && t.Checked
}

func (t *task) failsReadiness() bool { return t.Gated && (t.passes == nil || !*t.passes) }

// vetted reports whether some check speaks for the task, so that it need not prove itself by staying up.
func (t *task) vetted() bool { return t.healthy != nil || t.Gated }

// lapsing reports whether a member that was ready has only just failed its readiness check. All members of a
// database may do so at once, for the length of an election, and that must not get them restarted together.
func (m *member) lapsing(now time.Time) bool {
	t := m.Task
	return t != nil && t.running() && !t.Stopping && !t.failsHealth() && !m.OnTrial &&
		now.Sub(t.lapsedAt) < m.service.patience()
}

func (c *Core) observeChecks(m *member, status *mesos.TaskStatus) {
	t := m.Task
	if status.Healthy != nil {
		if wasUnhealthy := t.healthy != nil && !*t.healthy; wasUnhealthy == status.GetHealthy() {
			c.tellOfCheck(m, spec.Health, status.GetHealthy())
		}
		t.healthy = status.Healthy
		if status.GetReason() == mesos.TaskStatus_REASON_TASK_HEALTH_CHECK_STATUS_UPDATED {
			t.whyUnhealthy = brief(status.GetMessage())
		}
	}
	if status.CheckStatus == nil {
		return
	}
	if !t.Gated {
		// The master's list of tasks, from which this one was adopted, does not show the check.
		t.Gated = true
		c.saveMember(m)
	}
	t.whyNotPassed = whyNotPassed(status.GetCheckStatus())
	passes := t.whyNotPassed == ""
	if t.passes != nil && *t.passes != passes {
		if c.tellOfCheck(m, spec.Readiness, passes); !passes {
			t.lapsedAt = c.Now()
		}
	}
	t.passes = &passes
}

func (c *Core) tellOfCheck(m *member, kind spec.CheckKind, passes bool) {
	if passes {
		c.tell(m, "%s passes its %s check", m.name, kind)
	} else {
		c.tell(m, "%s fails its %s check", m.name, kind)
	}
}

// whyNotPassed is "" for a check that has passed. Mesos reports no result before the first run, nor after a timeout.
func whyNotPassed(result *mesos.CheckStatusInfo) string {
	command, answer, connection := result.GetCommand(), result.GetHttp(), result.GetTcp()
	switch {
	case command != nil && command.ExitCode != nil:
		if command.GetExitCode() != 0 {
			return fmt.Sprintf("the command exited with status %d", command.GetExitCode())
		}
	case answer != nil && answer.StatusCode != nil:
		if code := answer.GetStatusCode(); code < http.StatusOK || code >= http.StatusBadRequest {
			return fmt.Sprintf("the answer had the status %d", code)
		}
	case connection != nil && connection.Succeeded != nil:
		if !connection.GetSucceeded() {
			return "the port takes no connection"
		}
	default:
		return "it has given no answer in time"
	}
	return ""
}

func (t *task) failingCheck() *schedulerapi.FailingCheck {
	switch {
	case !t.running() || t.Stopping:
		return nil
	case t.failsHealth():
		return &schedulerapi.FailingCheck{Kind: spec.Health, Detail: t.whyUnhealthy}
	case t.failsReadiness():
		return &schedulerapi.FailingCheck{Kind: spec.Readiness, Detail: t.whyNotPassed}
	}
	return nil
}
