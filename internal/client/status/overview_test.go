package status

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

func wantCounts(t *testing.T, services []Service, want ...string) {
	t.Helper()
	var got []string
	for _, s := range Sorted(services) {
		got = append(got, fmt.Sprintf("%s %s %d/%d", s.Kind, s.Name, s.Running, s.Size))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRunningCountsOnlyWhatRunsNowForThatService(t *testing.T) {
	set := func(name string, statuses ...string) schedulerapi.Service {
		service := schedulerapi.Service{
			Name: name,
			Spec: &spec.Service{StatefulSet: &spec.StatefulSet{Name: name, Replicas: len(statuses)}},
		}
		for _, status := range statuses {
			service.Members = append(service.Members, schedulerapi.Member{Status: status})
		}
		return service
	}
	wantCounts(t, Scheduled([]schedulerapi.Service{
		set("db",
			schedulerapi.Running, schedulerapi.Starting, schedulerapi.Unhealthy, schedulerapi.Unreachable,
			schedulerapi.Stopping, schedulerapi.Waiting),
		set("db2", schedulerapi.Running, schedulerapi.Running),
	}), "StatefulSet db 1/6", "StatefulSet db2 2/2")
}

func TestProvidersAndPluginsAreCountedOverHosts(t *testing.T) {
	host := func(name string, connected, pluginReady bool) Survey {
		provider := node.Provider{
			Name:   "local",
			ID:     name,
			Ready:  true,
			Plugin: node.Plugin{Type: "lvm", Ready: pluginReady},
		}
		listed := &cluster.Provider{Info: &mesos.ResourceProviderInfo{Id: &mesos.ResourceProviderID{Value: &name}}}
		return Survey{
			Host: &cluster.Host{Name: name, Connected: connected, Providers: []*cluster.Provider{listed}},
			Node: cluster.Node{
				Greeting: node.Status{Providers: []node.Provider{provider}, Problems: []string{"a bad file"}},
			},
		}
	}
	down := Survey{Host: &cluster.Host{Name: "d", Connected: true}, NodeErr: fmt.Errorf("refused")}
	bare := Survey{Host: &cluster.Host{Name: "e", Connected: true}, NodeErr: cluster.ErrNoAdmin}
	wantCounts(t, Nodes([]Survey{host("a", true, true), host("b", true, false), host("c", false, true), down, bare}),
		"Provider provider.local 1/3", "Provider provider.unknown 0/1", "Plugin plugin.lvm 2/3")
}

func TestTheMasterAloneShowsMembersWithTasks(t *testing.T) {
	task := func(name, frameworkID, agent, service string) *mesos.Task {
		return &mesos.Task{
			Name:        &name,
			FrameworkId: &mesos.FrameworkID{Value: &frameworkID},
			AgentId:     &mesos.AgentID{Value: &agent},
			State:       mesos.TaskState_TASK_RUNNING.Enum(),
			Labels:      mesos.LabelsOf(map[string]string{framework.ServiceLabel: service}),
		}
	}
	scheduler := &cluster.Framework{FrameworkInfo: &mesos.FrameworkInfo{Id: &mesos.FrameworkID{Value: new("ours")}}}
	hosts := []*cluster.Host{
		{ID: &mesos.AgentID{Value: new("up")}, Connected: true},
		{ID: &mesos.AgentID{Value: new("away")}},
	}
	wantCounts(t, FromTasks(scheduler, []*mesos.Task{
		task("db-0", "ours", "up", "stateful set db"), task("db-1", "ours", "away", "stateful set db"),
		task("db-2", "theirs", "up", ""), task("shared-0", "ours", "up", "NFS server shared"),
	}, hosts), "StatefulSet db 1/2", "NFS shared 1/1")
}

func TestTheHostInAMountCommand(t *testing.T) {
	for _, test := range [][3]string{{"", "node", "node"}, {"0.0.0.0", "node:5051", "node"}, {"10.0.0.1", "node", "10.0.0.1"}, {"fd00::1", "node", "[fd00::1]"}} {
		if got := mountHost(test[0], test[1]); got != test[2] {
			t.Errorf("%q gives %s", test, got)
		}
	}
}
