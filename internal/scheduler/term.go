package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/scheduler/core"
	"github.com/stowage/stowage/internal/scheduler/state"
	"github.com/stowage/stowage/mesos"
)

var (
	errRival    = errors.New("another scheduler is connected in this role")
	errReplaced = errors.New("this scheduler has been replaced")
)

func termOf(labels *mesos.Labels) int64 {
	term, _ := strconv.ParseInt(labels.Get(core.TermLabel), 10, 64) // the first release set none
	return term
}

func (s *scheduler) replacedBy(successor string) error {
	return fmt.Errorf("%w by %s, so the specs in %s may be out of date, and it does not start\n"+
		"To go back to it, stop the other one and run this once with --take-over; it then changes nothing until you apply the specs again",
		errReplaced, successor, s.WorkDir)
}

// roleFramework returns the framework to subscribe as, if the master knows one: a connected one, or else the store's own.
func (s *scheduler) roleFramework(ctx context.Context, own string) (*cluster.Framework, error) {
	frameworks, err := s.Cluster.Frameworks(ctx)
	frameworks = slices.DeleteFunc(frameworks, func(f *cluster.Framework) bool {
		return !schedulerapi.Schedules(f.GetFrameworkInfo(), s.Cluster.Owner)
	})
	var found *cluster.Framework
	for _, f := range frameworks {
		info := f.GetFrameworkInfo()
		later := termOf(info.GetLabels()) - termOf(found.GetFrameworkInfo().GetLabels())
		if found == nil || f.GetConnected() ||
			!found.GetConnected() && (later > 0 || later == 0 && info.GetId().GetValue() == own) {
			found = f
		}
	}
	return found, err
}

// verdict is what a scheduler must do, given the role's framework as the master has it.
type verdict int

const (
	proceed verdict = iota
	// yieldToRival: another process is connected.
	yieldToRival
	// yieldToSuccessor: another scheduler has run since this store was last used.
	yieldToSuccessor
)

// judge compares the role's framework, which may be nil, with the store's identity and what this process would subscribe as.
func judge(earlier *cluster.Framework, self state.Identity, next *mesos.FrameworkInfo, takeOver bool) verdict {
	info, fresh := earlier.GetFrameworkInfo(), self.FrameworkID == ""
	// The master may not have noticed the end of this scheduler's last process.
	elsewhere := info.GetHostname() != next.GetHostname() || info.GetWebuiUrl() != next.GetWebuiUrl()
	switch {
	case !fresh && !takeOver && termOf(info.GetLabels()) > self.Term:
		return yieldToSuccessor
	case earlier.GetConnected() && (fresh || elsewhere):
		return yieldToRival
	default:
		return proceed
	}
}

// claimRole makes sure that this scheduler may subscribe. The first time, it begins a term.
func (s *scheduler) claimRole(
	ctx context.Context,
	self *state.Identity,
	earlier *cluster.Framework,
	next *mesos.FrameworkInfo,
) error {
	info := earlier.GetFrameworkInfo()
	where := fmt.Sprintf("on %s at %s", info.GetHostname(), info.GetWebuiUrl())
	first := s.term.Load() == nil
	takeOver := first && (s.TakeOver || self.Restored)
	switch judge(earlier, *self, next, takeOver) {
	case yieldToSuccessor:
		return s.stepDown(self, "one "+where)
	case yieldToRival:
		return fmt.Errorf("%w, %s: stop it first, or use another --role", errRival, where)
	}
	if !first {
		return nil
	}
	begun := term{previous: self.Term, current: max(time.Now().UnixNano(), self.Term+1, termOf(info.GetLabels())+1)}
	if takeOver || self.FrameworkID == "" {
		begun.previous = begun.current
	}
	err := s.do(ctx, func() {
		if s.core.Term = begun.current; takeOver {
			s.core.Restored()
		}
	})
	if err != nil {
		return err
	}
	self.Term, self.Restored, self.Successor = begun.current, false, ""
	if err := s.store.Commit(self.Write()); err != nil {
		return err
	}
	s.term.Store(&begun)
	return nil
}

// stepDown remembers the successor, which the master may forget when it restarts.
func (s *scheduler) stepDown(self *state.Identity, successor string) error {
	self.Successor = successor
	return errors.Join(s.replacedBy(successor), s.store.Commit(self.Write()))
}

// term is this process's, with the one that its store had before.
type term struct{ previous, current int64 }

// interloper returns a task that another scheduler launched between the two terms, or nil.
// Such a task is the only sign of a successor while a master that has restarted knows no framework.
func (t term) interloper(tasks []*mesos.Task) *mesos.Task {
	for _, task := range tasks {
		if launched := termOf(task.GetLabels()); t.previous < launched && launched < t.current {
			return task
		}
	}
	return nil
}

// interloperError ends a session in which a task of a successor was found.
type interloperError struct{ task string }

func (e *interloperError) Error() string { return "one that launched the task " + e.task }
