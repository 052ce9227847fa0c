package scheduler

import (
	"context"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/scheduler/core"
	"github.com/stowage/stowage/mesos"
)

func (s *scheduler) beginSurvey(ctx context.Context) {
	session, labels := s.session, s.core.UsesLabels()
	s.workers.Go(func() {
		survey, err := s.survey(ctx, session.ID().GetValue(), labels)
		if err != nil && ctx.Err() == nil {
			s.Log.WithError(err).Warn("cannot read the cluster's state from the master")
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

func (s *scheduler) survey(ctx context.Context, frameworkID string, withLabels bool) (*core.Survey, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	hosts, err := s.Cluster.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	tasks, err := s.Cluster.Tasks(ctx)
	if err != nil {
		return nil, err
	}
	survey := &core.Survey{Hosts: hosts, Labels: map[string][]string{}}
	survey.Tasks = slices.DeleteFunc(tasks, func(task *mesos.Task) bool { return task.GetFrameworkId().GetValue() != frameworkID })
	operations, err := s.Cluster.Operations(ctx)
	if err != nil {
		return nil, err
	}
	for _, op := range operations {
		if op.GetFrameworkId().GetValue() == frameworkID && op.GetInfo().GetId() != nil && !op.GetLatestStatus().GetState().Terminal() {
			survey.Pending = append(survey.Pending, op.GetInfo())
		}
	}
	if !withLabels {
		return survey, nil
	}
	for _, answer := range cluster.Each(hosts, func(host *cluster.Host) ([]string, error) { return deviceapi.Labels(ctx, s.Cluster, host) }) {
		if survey.Labels[answer.Host.ID.GetValue()] = answer.Value; answer.Err != nil {
			s.Log.WithError(answer.Err).Debugf("only the attributes of %s count as its labels", answer.Host.Name)
		}
	}
	return survey, nil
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
