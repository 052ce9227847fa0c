package scheduler

import (
	"context"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/scheduler/core"
	"github.com/stowage/stowage/mesos/agentpb"
	"github.com/stowage/stowage/mesos/masterpb"
)

// agentLimit keeps agents behind a firewall from holding up a survey.
const agentLimit = 3 * time.Second

// askAgents learns which tasks really run. The master takes those of a removed framework for ended, and does not even list them.
func (s *scheduler) askAgents(ctx context.Context, survey *core.Survey, questions core.Questions) error {
	hosts := slices.DeleteFunc(slices.Clone(survey.Hosts), func(host *cluster.Host) bool {
		return !host.Connected || !questions.History && !slices.Contains(questions.Agents, host.ID.GetValue())
	})
	if len(hosts) == 0 && !questions.History {
		return nil
	}
	reply, err := s.Cluster.Call(ctx, &masterpb.Call{Type: masterpb.Call_GET_FRAMEWORKS.Enum()})
	if err != nil {
		return err
	}
	registered := map[string]bool{}
	for _, f := range reply.GetGetFrameworks().GetFrameworks() {
		registered[f.GetFrameworkInfo().GetId().GetValue()] = true
	}
	survey.Teardown = slices.ContainsFunc(
		reply.GetGetFrameworks().GetCompletedFrameworks(),
		func(f *cluster.Framework) bool {
			return schedulerapi.Schedules(f.GetFrameworkInfo(), s.Cluster.Owner)
		},
	)
	survey.OnAgent = map[string]core.AgentTasks{}
	for _, answer := range cluster.Each(hosts, func(host *cluster.Host) (core.AgentTasks, error) { return s.askAgent(ctx, host, registered) }) {
		answer.Value.Err = answer.Err
		survey.OnAgent[answer.Host.ID.GetValue()] = answer.Value
	}
	return nil
}

// askAgent goes by containers, because an agent lists the tasks of a removed framework as launched even after they have ended.
func (s *scheduler) askAgent(
	ctx context.Context,
	host *cluster.Host,
	registered map[string]bool,
) (found core.AgentTasks, _ error) {
	ctx, cancel := context.WithTimeout(ctx, agentLimit)
	defer cancel()
	agent, err := s.Cluster.Agent(host)
	if err != nil {
		return found, err
	}
	containers, tasks := &agentpb.Response{}, &agentpb.Response{}
	if err := agent.Call(ctx,
		&agentpb.Call{Type: agentpb.Call_GET_CONTAINERS.Enum(), GetContainers: &agentpb.Call_GetContainers{}},
		containers); err != nil {
		return found, err
	}
	var orphans []string
	for _, container := range containers.GetGetContainers().GetContainers() {
		// A command task's executor has the task's ID.
		id := container.GetExecutorId().GetValue()
		if found.IDs = append(found.IDs, id); !registered[container.GetFrameworkId().GetValue()] {
			orphans = append(orphans, id)
		}
	}
	if len(orphans) == 0 {
		return found, nil
	}
	err = agent.Call(ctx, &agentpb.Call{Type: agentpb.Call_GET_TASKS.Enum()}, tasks)
	for _, task := range slices.Concat(tasks.GetGetTasks().GetQueuedTasks(), tasks.GetGetTasks().GetLaunchedTasks()) {
		if slices.Contains(orphans, task.GetTaskId().GetValue()) && s.launchedInRole(task) {
			found.TornDown = append(found.TornDown, task)
		}
	}
	return found, err
}
