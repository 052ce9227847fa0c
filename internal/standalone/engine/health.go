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

const leastInterval = 10 * time.Millisecond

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
			if t.healthy = new(err == nil); ctx.Err() == nil {
				e.reportChecks(t, mesos.TaskStatus_REASON_TASK_HEALTH_CHECK_STATUS_UPDATED, err)
			}
			if err != nil && failures >= check.GetConsecutiveFailures() {
				e.killTask(t, nil, causeUnhealthy)
			}
		})
	}
}

// limited applies a check's timeout, of which 0 means none.
func limited(ctx context.Context, timeout float64) (context.Context, context.CancelFunc) {
	if timeout <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, seconds(timeout), fmt.Errorf("it timed out after %s", seconds(timeout)))
}

func (e *Engine) probe(ctx context.Context, check *mesos.HealthCheck, box sandbox) error {
	ctx, cancel := limited(ctx, check.GetTimeoutSeconds())
	defer cancel()
	switch kind, target := check.GetType(), check.GetHttp(); {
	case kind == mesos.HealthCheck_TCP:
		return probeTCP(ctx, check.GetTcp().GetPort())
	case kind == mesos.HealthCheck_HTTP || check.Command == nil:
		code, err := askHTTP(ctx, cmp.Or(target.GetScheme(), "http"), target.GetPort(), target.GetPath())
		if code >= http.StatusBadRequest {
			return fmt.Errorf("the answer had the status %d", code)
		}
		return err
	default:
		exit, err := e.runProbe(ctx, check.GetCommand(), box)
		if exit != 0 {
			return cmp.Or(context.Cause(ctx), errors.New(describeExit(exit)))
		}
		return err
	}
}

func probeTCP(ctx context.Context, port uint32) error {
	connection, err := new(net.Dialer).DialContext(ctx, "tcp", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return err
	}
	return connection.Close()
}

func askHTTP(ctx context.Context, scheme string, port uint32, path string) (code int, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s://127.0.0.1:%d%s", scheme, port, path), nil)
	if err != nil {
		return 0, err
	}
	// A task's certificate is not for 127.0.0.1, and nothing is sent or believed but the status.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	return response.StatusCode, nil
}

func (e *Engine) runProbe(ctx context.Context, command *mesos.CommandInfo, box sandbox) (syscall.WaitStatus, error) {
	cmd, err := box.command(command)
	if err != nil {
		return 0, err
	}
	running, err := e.Runner.Start(
		process.Spec{Name: "health check", Cmd: cmd, User: box.user, ReadOnly: box.readOnly, Tied: true, Brief: true})
	if err != nil {
		return 0, err
	}
	defer context.AfterFunc(ctx, func() { running.Signal(syscall.SIGKILL) })()
	return running.Wait(), nil
}
