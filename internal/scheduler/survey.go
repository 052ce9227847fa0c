package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/devices"
	"github.com/stowage/stowage/internal/scheduler/core"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

const (
	hostsLimit       = 20 * time.Second
	failoverPatience = 30 * time.Second
)

func (s *scheduler) beginSurvey(ctx context.Context, questions core.Questions) {
	session := s.session
	s.workers.Go(func() {
		survey, err := s.survey(ctx, session.ID().GetValue(), questions)
		if err != nil && ctx.Err() == nil {
			s.Log.WithError(err).Warn("cannot read the cluster's state from the master")
		}
		if err == nil {
			if task := s.term.Load().interloper(slices.Concat(survey.Tasks, survey.Foreign)); task != nil {
				select {
				case s.interlopers <- &interloperError{task.GetTaskId().GetValue()}:
				default:
				}
				return
			}
		}
		s.post(ctx, func() {
			if s.session != session {
				return
			}
			number := s.core.Surveyed(survey)
			for waiter, wanted := range s.surveyWaiters {
				if wanted <= number {
					waiter <- err
					delete(s.surveyWaiters, waiter)
				}
			}
		})
	})
}

func (s *scheduler) survey(ctx context.Context, frameworkID string, questions core.Questions) (*core.Survey, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	hosts, err := s.Cluster.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	survey := &core.Survey{Hosts: hosts}
	if err := s.readTasks(ctx, survey, frameworkID, questions.History); err != nil {
		return nil, err
	}
	operations, err := s.Cluster.Operations(ctx)
	if err != nil {
		return nil, err
	}
	for _, op := range operations {
		if op.GetFrameworkId().GetValue() == frameworkID && op.GetInfo().GetId() != nil &&
			!op.GetLatestStatus().GetState().Terminal() {
			survey.Pending = append(survey.Pending, op.GetInfo())
		}
	}
	// Hosts that hang must not cost the master's part of the survey, so they get a limit of their own.
	ctx, cancel = context.WithTimeout(ctx, hostsLimit)
	defer cancel()
	var asking sync.WaitGroup
	if questions.Labels {
		asking.Go(func() { survey.Labels = s.readLabels(ctx, hosts) })
	}
	if questions.Closed {
		asking.Go(func() { survey.Closed = s.Cluster.ClosedHosts(ctx, hosts) })
	}
	if questions.Absences {
		asking.Go(func() { survey.Absences = s.readAbsences(ctx, hosts) })
	}
	err = s.askAgents(ctx, survey, questions)
	if asking.Wait(); err != nil {
		return nil, err
	}
	return survey, nil
}

// readTasks reads the live tasks and the ended ones in one call, so that none falls between the two.
func (s *scheduler) readTasks(ctx context.Context, survey *core.Survey, frameworkID string, history bool) error {
	reply, err := s.Cluster.Call(ctx, &masterpb.Call{Type: masterpb.Call_GET_TASKS.Enum()})
	if err != nil {
		return err
	}
	all := reply.GetGetTasks()
	for _, task := range slices.Concat(all.GetTasks(), all.GetUnreachableTasks(), all.GetCompletedTasks()) {
		own := task.GetFrameworkId().GetValue() == frameworkID
		switch ended := task.GetState().Terminal(); {
		case !own && !s.launchedInRole(task), ended && !history:
		case ended:
			survey.Ended = append(survey.Ended, task)
		case own:
			survey.Tasks = append(survey.Tasks, task)
		default:
			survey.Foreign = append(survey.Foreign, task)
		}
	}
	return nil
}

func (s *scheduler) launchedInRole(task *mesos.Task) bool {
	return task.GetLabels().Get(spec.HashLabel) != "" &&
		slices.ContainsFunc(task.GetResources(), func(r *mesos.Resource) bool {
			return r.GetAllocationInfo().GetRole() == s.Cluster.Owner.ChildRole()
		})
}

func (s *scheduler) readLabels(ctx context.Context, hosts []*cluster.Host) map[string][]string {
	labels := map[string][]string{}
	for _, answer := range cluster.Each(hosts, func(host *cluster.Host) ([]string, error) { return devices.Labels(ctx, s.Cluster, host) }) {
		if labels[answer.Host.ID.GetValue()] = answer.Value; answer.Err != nil {
			s.Log.WithError(answer.Err).Debugf("only the attributes of %s count as its labels", answer.Host.Name)
		}
	}
	return labels
}

// readAbsences counts a question that got no answer as one more absence.
func (s *scheduler) readAbsences(ctx context.Context, hosts []*cluster.Host) []cluster.Absence {
	absences, err := s.Cluster.OutOfReach(ctx, hosts)
	if err != nil {
		absences = append(
			absences,
			cluster.Absence{
				Host:   "the scheduler",
				Reason: fmt.Sprintf("cannot tell whether every host is in reach (%v)", err),
			},
		)
	}
	return absences
}

// awaitSurvey returns once the core has a survey that began no longer ago than maxAge.
func (s *scheduler) awaitSurvey(ctx context.Context, maxAge time.Duration) error {
	waiter := make(chan error, 1)
	s.post(ctx, func() {
		switch {
		case s.session == nil:
			waiter <- errDisconnected
		case s.core.SurveyAge() < maxAge:
			waiter <- nil
		default:
			s.surveyWaiters[waiter] = s.core.WantSurvey()
		}
	})
	select {
	case err := <-waiter:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// awaitSurveyForChange is awaitSurvey through a failover of the master. In a longer outage it fails at once.
func (s *scheduler) awaitSurveyForChange(ctx context.Context, maxAge time.Duration) error {
	for {
		err := s.awaitSurvey(ctx, maxAge)
		lost := s.lostMaster.Load()
		if !errors.Is(err, errDisconnected) || lost == nil || time.Since(*lost) > failoverPatience ||
			backoff.Sleep(ctx, busyTick) != nil {
			return err
		}
	}
}
