package e2e

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/serve/migrate"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
	"github.com/stowage/stowage/mesos/masterpb"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

var recordBuiltin = flag.String("record-builtin",
	"", "tar `file` to which TestMigrateBothWaysUnderATask writes the built-in provider's files")

// migration is one host of a real cluster that changes providers.
type migration struct {
	*testcluster.Cluster
	t    *testing.T
	node *testcluster.Node
}

func startMigration(t *testing.T, builtin bool) migration {
	testcluster.NeedMesos(t)
	c := testcluster.Start(t, testcluster.Options{Builtin: builtin})
	return migration{Cluster: c, t: t, node: c.Nodes[0]}
}

func (m migration) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m migration) args(more ...string) []string {
	return append(
		[]string{"migrate", "--agent", m.node.URL, "--work-dir", m.node.WorkDir, "--config-dir", m.node.ConfigDir},
		more...)
}

func (m migration) migrate(want migrate.Action, args ...string) migrate.Plan {
	m.t.Helper()
	var plans []migrate.Plan
	if m.JSON(&plans, m.args(args...)...); len(plans) != 1 || plans[0].Action != want {
		m.t.Fatalf("migrate %q: %+v, want %s", args, plans, want)
	}
	return plans[0]
}

func (m migration) restartAgent(builtin bool) {
	m.node.StopAgent()
	m.node.StartAgent(builtin)
}

func (m migration) fill(volume string) {
	m.Stowage("volume", "create", volume, "--size", "32MiB")
	m.Stowage("run", "--volume", volume+":data", "--", "sh", "-c", "echo "+volume+" > data/name")
}

func (m migration) readBack(volumes ...string) {
	m.t.Helper()
	for _, volume := range volumes {
		if got := m.Stowage("run", "--volume", volume+":data", "--", "cat", "data/name"); got != volume+"\n" {
			m.t.Errorf("volume %s holds %q", volume, got)
		}
	}
}

func (m migration) call(url string, call, reply proto.Message) {
	client, err := mesos.NewClient(url, nil)
	m.must(err)
	m.must(client.Call(m.t.Context(), call, reply))
}

// identity is the provider's ID, and the PID of each task's executor and each plugin.
func (m migration) identity() (providerID string, pids []uint32) {
	reply := &agentpb.Response{}
	m.call(
		m.node.URL,
		&agentpb.Call{
			Type:          agentpb.Call_GET_CONTAINERS.Enum(),
			GetContainers: &agentpb.Call_GetContainers{ShowStandalone: new(true)},
		},
		reply,
	)
	for _, container := range reply.GetGetContainers().GetContainers() {
		pids = append(pids, container.GetContainerStatus().GetExecutorPid())
	}
	return m.node.Providers()[0].GetResourceProviderInfo().GetId().GetValue(), pids
}

// withholdAcknowledgement has a framework reserve 1 MB of the pool. It returns a function that
// waits for the status to come again, and one that acknowledges it.
func (m migration) withholdAcknowledgement() (awaitRepeat, acknowledge func()) {
	const role = "forgetful"
	client, err := mesos.NewClient(m.Master, nil)
	m.must(err)
	info := &mesos.FrameworkInfo{
		User: new("root"),
		Name: new(role),
		Role: new(role),
		Capabilities: []*mesos.FrameworkInfo_Capability{
			{Type: mesos.FrameworkInfo_Capability_RESERVATION_REFINEMENT.Enum()},
		},
	}
	stream, err := client.Subscribe(m.t.Context(), mesos.SchedulerAPI, &schedulerpb.Call{
		Type: schedulerpb.Call_SUBSCRIBE.Enum(), Subscribe: &schedulerpb.Call_Subscribe{FrameworkInfo: info},
	})
	m.must(err)
	events := make(chan *schedulerpb.Event, 1000)
	go func() {
		for event := new(schedulerpb.Event); stream.Receive(event) == nil; event = new(schedulerpb.Event) {
			events <- event
		}
	}()
	next := func(kind schedulerpb.Event_Type) (event *schedulerpb.Event) {
		m.Eventually("an event "+kind.String(), func() bool {
			for event.GetType() != kind && len(events) > 0 {
				event = <-events
			}
			return event.GetType() == kind
		})
		return event
	}
	id := next(schedulerpb.Event_SUBSCRIBED).GetSubscribed().GetFrameworkId()
	send := func(kind schedulerpb.Call_Type, call *schedulerpb.Call) {
		call.Type, call.FrameworkId = &kind, id
		m.must(stream.Send(m.t.Context(), call))
	}
	offer := next(schedulerpb.Event_OFFERS).GetOffers().GetOffers()[0]
	part := offer.Resources[slices.IndexFunc(offer.Resources, (*mesos.Resource).IsPool)].WithQuantity(mesos.QuantityOf(1))
	part.Reservations = []*mesos.Resource_ReservationInfo{
		{Type: mesos.Resource_ReservationInfo_DYNAMIC.Enum(), Role: new(role)},
	}
	send(schedulerpb.Call_SUPPRESS, &schedulerpb.Call{})
	send(
		schedulerpb.Call_ACCEPT,
		&schedulerpb.Call{
			Accept: &schedulerpb.Call_Accept{OfferIds: []*mesos.OfferID{offer.Id}, Operations: []*mesos.Offer_Operation{
				{
					Type:    mesos.Offer_Operation_RESERVE.Enum(),
					Id:      &mesos.OperationID{Value: new("withheld")},
					Reserve: &mesos.Offer_Operation_Reserve{Resources: []*mesos.Resource{part}},
				},
			}},
		},
	)
	first := next(schedulerpb.Event_UPDATE_OPERATION_STATUS).GetUpdateOperationStatus().GetStatus()
	awaitRepeat = func() {
		m.t.Helper()
		for len(events) > 0 {
			<-events
		}
		if again := next(schedulerpb.Event_UPDATE_OPERATION_STATUS).GetUpdateOperationStatus().
			GetStatus(); !proto.Equal(
			again,
			first,
		) {
			m.t.Errorf("the status was %v, and is now %v", first, again)
		}
	}
	return awaitRepeat, func() {
		send(
			schedulerpb.Call_ACKNOWLEDGE_OPERATION_STATUS,
			&schedulerpb.Call{AcknowledgeOperationStatus: &schedulerpb.Call_AcknowledgeOperationStatus{
				AgentId:            first.AgentId,
				ResourceProviderId: first.ResourceProviderId,
				Uuid:               first.GetUuid().GetValue(),
				OperationId:        first.OperationId,
			}},
		)
		m.Eventually("the operation to be dropped", func() bool {
			reply := &masterpb.Response{}
			m.call(m.Master, &masterpb.Call{Type: masterpb.Call_GET_OPERATIONS.Enum()}, reply)
			return len(reply.GetGetOperations().GetOperations()) == 0
		})
	}
}

func (m migration) record() {
	tar := exec.Command("sh",
		"-c",
		`tar --owner=0 --group=0 --numeric-owner -cf "$0" meta/slaves/latest meta/slaves/*-S0/resource_providers csi/*/*/volumes csi/*/*/containers`,
		*recordBuiltin)
	tar.Dir, tar.Stderr = m.node.WorkDir, os.Stderr
	m.must(tar.Run())
}

func TestMigrateBothWaysUnderATask(t *testing.T) {
	t.Parallel()
	m := startMigration(t, true)
	m.fill("busy")
	stop := filepath.Join(m.Dir, "stop")
	task := m.Command("run",
		"--volume", "busy:data", "--", "sh", "-ec",
		`until [ -e "$0" ]; do grep -qx busy data/name; echo >> data/ticks; sleep 0.1; done`, stop)
	m.must(task.Start())
	m.Eventually("the task", func() bool {
		return len(m.Tasks()) == 1 && m.Tasks()[0].GetState() == mesos.TaskState_TASK_RUNNING
	})
	providerID, pids := m.identity()
	awaitRepeat, acknowledge := m.withholdAcknowledgement()
	unchanged := func(when string) {
		t.Helper()
		awaitRepeat()
		if id, now := m.identity(); id != providerID || len(pids) < 2 || !slices.Contains(now, pids[0]) ||
			!slices.Contains(now, pids[1]) {
			t.Fatalf("%s: provider %s with containers %v became %s with %v", when, providerID, pids, id, now)
		}
	}
	m.Eventually("only the task and the plugin", func() bool { _, pids = m.identity(); return len(pids) == 2 })
	if *recordBuiltin != "" {
		m.record()
	}

	plan := m.migrate(migrate.ActionTakeOver, "--dry-run")
	if len(plan.Operations) != 1 || len(plan.Containers) != 1 ||
		!strings.Contains(strings.Join(plan.Warnings, ""), "still running") {
		t.Errorf("the plan is %+v", plan)
	}
	m.node.StartProvider()
	m.Eventually("serve to refuse", func() bool {
		return strings.Contains(m.Try("status", "--admin", "unix://"+m.node.WorkDir+"/stowage/admin.sock").Stdout,
			"--resource_provider_config_dir")
	})
	m.restartAgent(false)
	m.AwaitReady()
	unchanged("after the take-over")
	m.fill("by-stowage")

	if result := m.Try(m.args("--to", "builtin")...); result.Code == 0 {
		t.Fatal("handed back while serve runs")
	}
	m.node.StopProvider()
	m.migrate(migrate.ActionHandBack, "--to", "builtin")
	m.restartAgent(true)
	m.AwaitReady()
	unchanged("after the hand-back")
	m.readBack("by-stowage")
	m.fill("by-builtin")

	m.restartAgent(false)
	m.migrate(migrate.ActionTakeOver)
	m.node.StartProvider()
	unchanged("after the second take-over")
	acknowledge()
	m.readBack("by-stowage", "by-builtin")

	m.WriteFile("stop", "")
	if err := task.Wait(); err != nil {
		t.Error("the task did not run throughout: ", err)
	}
	for _, volume := range []string{"busy", "by-stowage", "by-builtin"} {
		m.Stowage("volume", "rm", "--purge", volume, "--yes")
	}
	if mounts := m.Mounts(); len(mounts) > 0 {
		t.Errorf("%q are still mounted", mounts)
	}
}

func TestBuiltinStartedByMistakeDeletesNothing(t *testing.T) {
	t.Parallel()
	for name, tookOver := range map[string]bool{"after a take-over": true, "on a host that never had it": false} {
		t.Run(name, func(t *testing.T) {
			m := startMigration(t, tookOver)
			if tookOver {
				m.restartAgent(false)
				m.node.StartProvider()
			}
			m.fill("v")
			m.node.StopProvider()
			m.restartAgent(true)
			m.AwaitReady()
			m.restartAgent(false)
			m.node.StartProvider()
			m.readBack("v")
		})
	}
}

func TestTakeOverSeesABuiltinThatTheAgentHides(t *testing.T) {
	t.Setenv("MESOS_ACLS",
		`{"view_resource_providers": [{"principals": {"type": "ANY"}, "resource_providers": {"type": "NONE"}}]}`)
	m := startMigration(t, true)
	m.fill("v")
	shown := &agentpb.Response{}
	if m.call(m.node.URL, &agentpb.Call{Type: agentpb.Call_GET_RESOURCE_PROVIDERS.Enum()},
		shown); len(shown.GetGetResourceProviders().GetResourceProviders()) > 0 {
		t.Fatal("the ACL hides nothing")
	}
	if result := m.Try(m.args()...); result.Code == 0 || !strings.Contains(result.Stderr, "still running") {
		t.Fatalf("%+v", result)
	}

	// The agent deletes the config that it is asked to remove.
	const name = "host1-config/providers/local.json"
	config, err := os.ReadFile(filepath.Join(m.Dir, name))
	m.must(err)
	info := m.node.Providers()[0].GetResourceProviderInfo()
	m.call(m.node.URL, &agentpb.Call{
		Type:                         agentpb.Call_REMOVE_RESOURCE_PROVIDER_CONFIG.Enum(),
		RemoveResourceProviderConfig: &agentpb.Call_RemoveResourceProviderConfig{Type: info.Type, Name: info.Name},
	}, nil)
	m.Eventually("the built-in to leave", func() bool { return len(m.node.Providers()) == 0 })
	m.WriteFile(name, string(config))
	m.node.StartProvider()
	m.readBack("v")
	if id, _ := m.identity(); id != info.GetId().GetValue() {
		t.Errorf("provider %s became %s", info.GetId().GetValue(), id)
	}
}

func TestMigrateBothWaysInMidCreate(t *testing.T) {
	t.Parallel()
	m := startMigration(t, true)
	// A reconciliation that met the frozen plugin would make the built-in drop the operation.
	const name = "host1-config/providers/local.json"
	config, err := os.ReadFile(filepath.Join(m.Dir, name))
	m.must(err)
	m.WriteFile(name,
		strings.Replace(string(config), `"storage": {`, `"storage": {"reconciliation_interval_seconds": 0, `, 1))
	m.node.RestartAgent()
	signalPlugin := func(signal syscall.Signal) {
		for _, pid := range m.Processes() {
			m.must(syscall.Kill(pid, signal))
		}
	}
	interrupt := func(volume string, planArgs []string, stop, start func()) {
		signalPlugin(syscall.SIGSTOP)
		create := m.Command("volume", "create", volume, "--size", "32MiB")
		m.must(create.Start())
		m.Eventually("a pending CREATE_DISK", func() bool {
			reply := &agentpb.Response{}
			m.call(m.node.URL, &agentpb.Call{Type: agentpb.Call_GET_OPERATIONS.Enum()}, reply)
			return slices.ContainsFunc(reply.GetGetOperations().GetOperations(), func(op *mesos.Operation) bool {
				return op.GetInfo().CreateDisk != nil
			})
		})
		// The agent lists the operation before the provider has stored it, and nothing shows when that is done.
		time.Sleep(time.Second)
		stop()
		var plans []migrate.Plan
		m.JSON(&plans, m.args(planArgs...)...)
		if !slices.ContainsFunc(plans[0].Operations, func(op migrate.PlanOperation) bool {
			return op.Type == "CREATE_DISK" && op.State == "PENDING"
		}) {
			t.Fatalf("the plan is %+v", plans[0])
		}
		signalPlugin(syscall.SIGCONT)
		start()
		m.must(create.Wait())
	}
	interrupt("first", nil, func() { m.restartAgent(false) }, m.node.StartProvider)
	interrupt("second", []string{"--to", "builtin"}, m.node.StopProvider, func() { m.restartAgent(true) })

	m.node.RestartAgent()
	var disks []string
	for _, r := range m.node.Providers()[0].GetTotalResources() {
		if !r.IsPool() {
			disks = append(disks, r.GetDisk().GetPersistence().GetId())
		}
	}
	if slices.Sort(disks); !slices.Equal(disks, []string{"first", "second"}) {
		t.Errorf("the disks are %q", disks)
	}
}
