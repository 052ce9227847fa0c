package spec

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/stowage/stowage/mesos"
)

// CheckKind tells a member's two checks apart.
type CheckKind string

const (
	// Health is the check whose failures restart a member.
	Health CheckKind = "health"
	// Readiness is the check that only holds up starts and updates.
	Readiness CheckKind = "readiness"
)

// FailureFile is the file in the sandbox that has the output of the command's last run, if that failed.
func (k CheckKind) FailureFile() string { return "." + string(k) + "-check.failed" }

// OutputFile has the output of the run that is under way, or that passed or timed out.
func (k CheckKind) OutputFile() string { return "." + string(k) + "-check" }

func (k CheckKind) key() string { return string(k) + "Check" }

func (s *StatefulSet) validateChecks() error {
	if s.ReadinessCheck != nil && s.ReadinessCheck.Failures != 0 {
		return Faultf("readinessCheck.failures", "has no meaning, because only healthCheck restarts a member")
	}
	return cmp.Or(s.HealthCheck.validate(Health.key(), s.Ports), s.ReadinessCheck.validate(Readiness.key(), s.Ports))
}

// addChecks needs the task's command, whose variables the checks get too.
func (s *StatefulSet) addChecks(task *mesos.TaskInfo, numbers []uint16) {
	command := func(kind CheckKind, check *HealthCheck) *mesos.CommandInfo {
		return &mesos.CommandInfo{Value: new(kind.capture(s.inSandbox(check.Command))), Environment: task.Command.Environment}
	}
	if s.HealthCheck != nil {
		if task.HealthCheck = s.HealthCheck.info(s.Ports, numbers); s.HealthCheck.Command != "" {
			task.HealthCheck.Command = command(Health, s.HealthCheck)
		}
	}
	if s.ReadinessCheck == nil {
		return
	}
	like := s.ReadinessCheck.info(s.Ports, numbers)
	task.Check = &mesos.CheckInfo{
		DelaySeconds: like.DelaySeconds, IntervalSeconds: like.IntervalSeconds, TimeoutSeconds: like.TimeoutSeconds,
	}
	switch check := task.Check; {
	case like.Tcp != nil:
		check.Type, check.Tcp = mesos.CheckInfo_TCP.Enum(), &mesos.CheckInfo_Tcp{Port: like.Tcp.Port}
	case like.Http != nil:
		check.Type, check.Http = mesos.CheckInfo_HTTP.Enum(), &mesos.CheckInfo_Http{Port: like.Http.Port, Path: like.Http.Path}
	default:
		check.Type = mesos.CheckInfo_COMMAND.Enum()
		check.Command = &mesos.CheckInfo_Command{Command: command(Readiness, s.ReadinessCheck)}
	}
}

// capture keeps a check's output in files of its own, where Mesos would add it to the task's stderr.
// If those cannot be written, the check still runs and decides.
func (k CheckKind) capture(command string) string {
	return fmt.Sprintf(`set -- "$MESOS_SANDBOX/%s" "$MESOS_SANDBOX/%s"
if true 2>/dev/null >"$1"; then exec >"$1" 2>&1; fi
(set --; eval %s)
set -- "$@" $?
if [ $3 != 0 ]; then echo "exit status $3"; command -p mv -f "$1" "$2"; elif [ -s "$2" ]; then true >"$2"; fi
exit $3`, k.OutputFile(), k.FailureFile(), shellWord(command))
}

func shellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
