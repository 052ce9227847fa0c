package engine

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/standalone/process"
	"github.com/stowage/stowage/mesos"
)

func validateHealthCheck(check *mesos.HealthCheck) error {
	if check == nil {
		return nil
	}
	switch kind, path := check.GetType(), check.GetHttp().GetPath(); {
	case kind == mesos.HealthCheck_COMMAND && check.GetCommand().GetValue() == "",
		kind == mesos.HealthCheck_HTTP && check.Http == nil,
		kind == mesos.HealthCheck_TCP && check.Tcp == nil,
		kind == mesos.HealthCheck_UNKNOWN && (check.Command == nil) == (check.Http == nil):
		return errors.New("the health check lacks its type, or what its type needs")
	case path != "" && !strings.HasPrefix(path, "/"):
		return fmt.Errorf("the health check's path %q must start with a slash", path)
	case min(check.GetDelaySeconds(), check.GetIntervalSeconds(), check.GetTimeoutSeconds(), check.GetGracePeriodSeconds()) < 0:
		return errors.New("the health check has a negative time")
	}
	return nil
}

// checkHealth reports each failure, and each success that is news, and kills the task after too many failures in a row.
func (e *Engine) checkHealth(ctx context.Context, t *task, box sandbox) {
	const leastInterval = 10 * time.Millisecond
	check, started := t.info.GetHealthCheck(), time.Now()
	var failures uint32
	var everHealthy bool
	for wait := seconds(check.GetDelaySeconds()); backoff.Sleep(ctx, wait) == nil; wait = max(seconds(check.GetIntervalSeconds()), leastInterval) {
		err := e.probe(ctx, check, box)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil && everHealthy && failures == 0,
			err != nil && !everHealthy && time.Since(started) <= seconds(check.GetGracePeriodSeconds()):
			continue
		case err == nil:
			everHealthy, failures = true, 0
		default:
			failures++
			e.Log.WithField("task", t.key().id).WithError(err).Warn("a health check failed")
		}
		e.locked(func() {
			status := e.executorStatus(t, mesos.TaskState_TASK_RUNNING, t.pid)
			status.Healthy, status.Reason = new(err == nil), mesos.TaskStatus_REASON_TASK_HEALTH_CHECK_STATUS_UPDATED.Enum()
			if ctx.Err() == nil {
				e.report(t, status)
			}
			if err != nil && failures >= check.GetConsecutiveFailures() {
				e.killTask(t, nil, causeUnhealthy)
			}
		})
	}
}

func (e *Engine) probe(ctx context.Context, check *mesos.HealthCheck, box sandbox) error {
	if timeout := seconds(check.GetTimeoutSeconds()); timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	switch kind := check.GetType(); {
	case kind == mesos.HealthCheck_TCP:
		connection, err := new(net.Dialer).DialContext(ctx, "tcp", fmt.Sprintf("127.0.0.1:%d", check.GetTcp().GetPort()))
		if err != nil {
			return err
		}
		return connection.Close()
	case kind == mesos.HealthCheck_HTTP || check.Command == nil:
		return probeHTTP(ctx, check.GetHttp())
	default:
		return e.probeCommand(ctx, check.GetCommand(), box)
	}
}

func probeHTTP(ctx context.Context, check *mesos.HealthCheck_HTTPCheckInfo) error {
	url := fmt.Sprintf("%s://127.0.0.1:%d%s", cmp.Or(check.GetScheme(), "http"), check.GetPort(), check.GetPath())
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	// A task's certificate is not for 127.0.0.1, and nothing is sent or believed but the status.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("%s answered %s", url, response.Status)
	}
	return nil
}

func (e *Engine) probeCommand(ctx context.Context, command *mesos.CommandInfo, box sandbox) error {
	cmd, err := box.command(command)
	if err != nil {
		return err
	}
	running, err := e.Runner.Start(
		process.Spec{Name: "health check", Cmd: cmd, User: box.user, ReadOnly: box.readOnly, Tied: true, Brief: true})
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { running.Signal(syscall.SIGKILL) })()
	if exit := running.Wait(); exit != 0 {
		return cmp.Or(ctx.Err(), errors.New(describeExit(exit)))
	}
	return nil
}
