package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/mesos"
)

// A task's check, unlike its health check, never kills it. Its results go to the framework to judge.

func validateCheck(check *mesos.CheckInfo) error {
	if check == nil {
		return nil
	}
	switch kind, path := check.GetType(), check.GetHttp().GetPath(); {
	case kind == mesos.CheckInfo_UNKNOWN,
		kind == mesos.CheckInfo_COMMAND && check.GetCommand().GetCommand().GetValue() == "",
		kind == mesos.CheckInfo_HTTP && check.Http == nil,
		kind == mesos.CheckInfo_TCP && check.Tcp == nil:
		return errors.New("the check lacks its type, or what its type needs")
	case path != "" && !strings.HasPrefix(path, "/"):
		return fmt.Errorf("the check's path %q must start with a slash", path)
	case min(check.GetDelaySeconds(), check.GetIntervalSeconds(), check.GetTimeoutSeconds()) < 0:
		return errors.New("the check has a negative time")
	}
	return nil
}

// noResult is the status of a check that has yet to run, or that did not come to an end. It is nil without a check.
func noResult(check *mesos.CheckInfo) *mesos.CheckStatusInfo {
	switch kind := check.GetType(); kind {
	case mesos.CheckInfo_COMMAND:
		return &mesos.CheckStatusInfo{Type: &kind, Command: &mesos.CheckStatusInfo_Command{}}
	case mesos.CheckInfo_HTTP:
		return &mesos.CheckStatusInfo{Type: &kind, Http: &mesos.CheckStatusInfo_Http{}}
	case mesos.CheckInfo_TCP:
		return &mesos.CheckStatusInfo{Type: &kind, Tcp: &mesos.CheckStatusInfo_Tcp{}}
	default:
		return nil
	}
}

// runCheck reports each result that differs from the one before.
func (e *Engine) runCheck(ctx context.Context, t *task, box sandbox) {
	check := t.info.GetCheck()
	for wait := seconds(check.GetDelaySeconds()); backoff.Sleep(ctx, wait) == nil; wait = max(seconds(check.GetIntervalSeconds()), leastInterval) {
		result := e.checkOnce(ctx, check, box)
		e.locked(func() {
			if ctx.Err() == nil && !proto.Equal(result, t.checked) {
				t.checked = result
				e.reportChecks(t, mesos.TaskStatus_REASON_TASK_CHECK_STATUS_UPDATED, nil)
			}
		})
	}
}

func (e *Engine) checkOnce(ctx context.Context, check *mesos.CheckInfo, box sandbox) *mesos.CheckStatusInfo {
	ctx, cancel := limited(ctx, check.GetTimeoutSeconds())
	defer cancel()
	result := noResult(check)
	switch check.GetType() {
	case mesos.CheckInfo_TCP:
		result.Tcp.Succeeded = new(probeTCP(ctx, check.GetTcp().GetPort()) == nil)
	case mesos.CheckInfo_HTTP:
		if code, err := askHTTP(ctx, "http", check.GetHttp().GetPort(), check.GetHttp().GetPath()); err == nil {
			result.Http.StatusCode = new(uint32(code))
		}
	default:
		if exit, err := e.runProbe(ctx, check.GetCommand().GetCommand(), box); err == nil && exit.Exited() {
			result.Command.ExitCode = new(int32(exit.ExitStatus()))
		}
	}
	return result
}

// reportChecks needs the lock. Each status repeats what the other check said last.
func (e *Engine) reportChecks(t *task, reason mesos.TaskStatus_Reason, failure error) {
	status := e.executorStatus(t, mesos.TaskState_TASK_RUNNING, t.pid)
	status.Healthy, status.CheckStatus, status.Reason = t.healthy, t.checked, &reason
	if failure != nil {
		status.Message = new(failure.Error())
	}
	e.report(t, status)
}
