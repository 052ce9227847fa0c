package scheduler

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/base/version"
	"github.com/stowage/stowage/internal/framework"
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
	// When it removes a framework, the master frees the volumes of tasks that are still stopping.
	teardownLasts = 40 * time.Second
)

var errRival = errors.New("another scheduler is connected in this role")

// stayConnected subscribes again and again, and hands each session to the loop.
func (s *scheduler) stayConnected(ctx context.Context, self state.Identity, address string) error {
	delays := backoff.Delays{First: 100 * time.Millisecond, Limit: 5 * time.Second}
	for began := time.Now(); ; {
		session, err := s.subscribe(ctx, self.FrameworkID, address)
		if err == nil {
			if err := s.keepID(&self, session.ID().GetValue()); err != nil {
				session.Close()
				return err
			}
			subscribed := time.Now()
			if err = s.relay(ctx, session); time.Since(subscribed) > delays.Limit {
				delays.Reset()
			}
		}
		pause := delays.Next()
		switch evicted, _ := errors.AsType[*framework.EvictedError](err); {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, errRival) && time.Since(began) > rivalPatience:
			return err
		case evicted != nil && strings.Contains(evicted.Message, "failed over"):
			return errors.New("another scheduler has taken the framework over")
		case evicted != nil && strings.Contains(evicted.Message, "removed"):
			s.Log.Warnf("the master has removed the framework and is killing its tasks; starting afresh in %s, with the same volumes", teardownLasts)
			self.FrameworkID, pause = "", teardownLasts
		default:
			s.Log.WithError(err).Warn("not subscribed to the master; trying again")
		}
		if err := backoff.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func (s *scheduler) keepID(self *state.Identity, id string) error {
	s.Log.WithField("framework", id).Info("subscribed to the master")
	if self.FrameworkID == id {
		return nil
	}
	self.FrameworkID = id
	return s.store.Commit(self.Write())
}

// subscribe takes over the role's framework even if its ID is lost, so that the tasks which still run can be adopted.
func (s *scheduler) subscribe(ctx context.Context, id, address string) (*framework.Session, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	if id == "" {
		earlier, err := schedulerapi.Framework(ctx, s.Cluster)
		if err != nil {
			return nil, err
		}
		if info := earlier.GetFrameworkInfo(); earlier.GetConnected() {
			return nil, fmt.Errorf("%w, on %s at %s: stop it first, or use another --role", errRival, info.GetHostname(), info.GetWebuiUrl())
		}
		id = earlier.GetFrameworkInfo().GetId().GetValue()
	}
	owner, username := s.Cluster.Owner, "root"
	if current, err := user.Current(); err == nil {
		username = current.Username
	}
	info := owner.Info(spec.FrameworkName, username, owner.ChildRole())
	info.FailoverTimeout, info.WebuiUrl = new(failoverTimeout.Seconds()), &address
	info.Labels = mesos.LabelsOf(map[string]string{schedulerapi.VersionLabel: version.Version})
	if hostname, err := os.Hostname(); err == nil {
		info.Hostname = &hostname
	}
	if id != "" {
		info.Id = &mesos.FrameworkID{Value: &id}
	}
	return framework.Subscribe(ctx, s.Cluster.Master, info, owner.ChildRole())
}

// relay passes a session's events to the loop until it ends.
func (s *scheduler) relay(ctx context.Context, session *framework.Session) error {
	defer session.Close()
	s.post(ctx, func() {
		s.session = session
		s.core.Subscribed()
	})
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
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
