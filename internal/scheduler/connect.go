package scheduler

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/base/version"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/scheduler/core"
	"github.com/stowage/stowage/internal/scheduler/state"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

const (
	// The master must never kill the tasks because the scheduler is away.
	failoverTimeout = 100 * 365 * 24 * time.Hour
	callLimit       = 30 * time.Second
	// The master may take a moment to notice that an earlier scheduler has died.
	rivalPatience = 3 * time.Second
)

// stayConnected subscribes again and again, and hands each session to the loop.
func (s *scheduler) stayConnected(ctx context.Context, self state.Identity, address string) error {
	delays := backoff.Delays{First: 100 * time.Millisecond, Limit: 5 * time.Second}
	removed := ""
	for inTouch := time.Now(); ; {
		session, err := s.subscribe(ctx, &self, address, removed)
		if err == nil {
			if err := s.keepID(ctx, &self, session.ID().GetValue()); err != nil {
				session.Close()
				return err
			}
			subscribed := time.Now()
			if err = s.relay(ctx, session); time.Since(subscribed) > delays.Limit {
				delays.Reset()
			}
		}
		if !errors.Is(err, errRival) {
			inTouch = time.Now()
		}
		evicted, _ := errors.AsType[*framework.EvictedError](err)
		switch found, _ := errors.AsType[*interloperError](err); {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, errReplaced), errors.Is(err, errRival) && time.Since(inTouch) > rivalPatience:
			return err
		case found != nil:
			return s.stepDown(&self, found.Error())
		// Mesos gives these no code.
		case evicted != nil && strings.Contains(evicted.Message, "Changing framework's principal"):
			return s.principalChanged(ctx, self.FrameworkID)
		case evicted != nil && strings.Contains(evicted.Message, "failed over"):
			return s.stepDown(&self, "one that has taken the framework over")
		case evicted != nil && strings.Contains(evicted.Message, "removed"):
			s.Log.Warn(
				"the master has removed the framework and is killing its tasks; each member starts again, with the same volumes, once its task has ended")
			removed = self.FrameworkID
		default:
			s.Log.WithError(err).Warn("not subscribed to the master; trying again")
		}
		if err := delays.Wait(ctx); err != nil {
			return err
		}
	}
}

func (s *scheduler) keepID(ctx context.Context, self *state.Identity, id string) error {
	s.Log.WithField("framework", id).Info("subscribed to the master")
	if self.FrameworkID == id {
		return nil
	}
	if err := s.do(ctx, s.core.FrameworkChanged); err != nil {
		return err
	}
	self.FrameworkID = id
	return s.store.Commit(self.Write())
}

// subscribe takes over the role's framework even if its ID is lost, so that the tasks which still run can be adopted.
// It does not ask for the ID that the master is known to have removed.
func (s *scheduler) subscribe(
	ctx context.Context,
	self *state.Identity,
	address, removed string,
) (*framework.Session, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	earlier, err := s.roleFramework(ctx, self.FrameworkID)
	if err != nil {
		return nil, err
	}
	owner, username := s.Cluster.Owner, "root"
	if current, err := user.Current(); err == nil {
		username = current.Username
	}
	info := owner.Info(spec.FrameworkName, username, owner.ChildRole())
	info.FailoverTimeout, info.WebuiUrl = new(failoverTimeout.Seconds()), &address
	if hostname, err := os.Hostname(); err == nil {
		info.Hostname = &hostname
	}
	if err := s.claimRole(ctx, self, earlier, info); err != nil {
		return nil, err
	}
	info.Labels = mesos.LabelsOf(
		map[string]string{schedulerapi.VersionLabel: version.Version, core.TermLabel: strconv.FormatInt(self.Term, 10)})
	if id := cmp.Or(earlier.GetFrameworkInfo().GetId().GetValue(), self.FrameworkID); id != "" && id != removed {
		info.Id = &mesos.FrameworkID{Value: &id}
	}
	return framework.Subscribe(ctx, s.Cluster.Master, info, owner.ChildRole())
}

// relay passes a session's events to the loop until it ends.
func (s *scheduler) relay(ctx context.Context, session *framework.Session) error {
	defer session.Close()
	if err := s.learnPrincipal(ctx, session); err != nil {
		return err
	}
	s.post(ctx, func() {
		s.session = session
		s.core.Subscribed()
	})
	defer s.tendPools(ctx)()
	defer s.post(ctx, s.disconnect)
	for {
		select {
		case event, open := <-session.Events():
			if !open {
				return session.Err()
			}
			s.post(ctx, func() {
				if s.session == session {
					s.core.Handle(event)
				}
			})
		case err := <-s.interlopers:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
