package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// bench is a cluster of one host, seen through Mesos' own APIs.
type bench struct {
	cli
	view *cluster.Cluster
}

func startBench(t *testing.T) bench {
	b := bench{cli: startCLI(t, 1)}
	var err error
	b.view, err = cluster.New(cluster.Options{Master: b.Master, Owner: framework.Owner{Role: framework.DefaultRole}})
	b.check(err)
	return b
}

func (b bench) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b bench) host() *cluster.Host {
	b.t.Helper()
	hosts, err := b.view.Hosts(b.t.Context())
	b.check(err)
	return hosts[0]
}

func (b bench) operations() []*mesos.Operation {
	operations, err := b.view.Operations(b.t.Context())
	b.check(err)
	return operations
}

// pluginPID finds the built-in plugin among this cluster's own processes.
func (b bench) pluginPID() (found int) {
	b.t.Helper()
	b.Eventually("the plugin's process", func() bool {
		for _, pid := range b.Processes() {
			line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			if argv := strings.Split(string(line), "\x00"); len(argv) > 1 && argv[1] == "plugin" {
				found = pid
			}
		}
		return found != 0
	})
	return found
}

func (b bench) killPlugin() {
	b.t.Helper()
	pid := b.pluginPID()
	b.check(syscall.Kill(pid, syscall.SIGKILL))
	b.Eventually("the plugin to end", func() bool { return !slices.Contains(b.Processes(), pid) })
}

// awaitMetrics waits until /metrics has each of the lines, less their prefix.
func (b bench) awaitMetrics(lines ...string) {
	b.t.Helper()
	client, err := b.view.Admin(b.t.Context(), b.host())
	b.check(err)
	b.Eventually(fmt.Sprint("the metrics ", lines), func() bool {
		body, err := client.Open(b.t.Context(), http.MethodGet, "/metrics", nil)
		b.check(err)
		defer body.Close()
		text, err := io.ReadAll(body)
		return err == nil &&
			!slices.ContainsFunc(lines, func(line string) bool {
				return !strings.Contains(string(text), "\nstowage_"+line+"\n")
			})
	})
}

// listener is a framework that acknowledges nothing unless told to.
type listener struct {
	bench
	*framework.Session
}

func (b bench) subscribe() listener {
	session, err := framework.Subscribe(b.t.Context(), b.view.Master,
		b.view.Owner.Info("test", "root", framework.DefaultRole))
	b.check(err)
	b.t.Cleanup(session.Close)
	return listener{b, session}
}

func (l listener) await(what string, wanted func(*schedulerpb.Event) bool) *schedulerpb.Event {
	l.t.Helper()
	for deadline := time.After(time.Minute); ; {
		select {
		case event, open := <-l.Events():
			if !open {
				l.t.Fatalf("waiting for %s: %v", what, l.Err())
			}
			if wanted(event) {
				return event
			}
		case <-deadline:
			l.t.Fatal("timed out waiting for ", what)
		}
	}
}

// offered waits for an offer of a matching resource, and declines those before it.
func (l listener) offered(matches func(*mesos.Resource) bool) (offers []*mesos.OfferID, found *mesos.Resource) {
	l.t.Helper()
	l.check(l.Revive(l.t.Context()))
	l.await("an offer", func(event *schedulerpb.Event) bool {
		for _, offer := range event.GetOffers().GetOffers() {
			offers = []*mesos.OfferID{offer.GetId()}
			if i := slices.IndexFunc(offer.GetResources(), matches); i >= 0 {
				found = offer.GetResources()[i]
				return true
			}
			l.check(l.Decline(l.t.Context(), offers, 0))
		}
		return false
	})
	return offers, found
}

func (l listener) status() *mesos.OperationStatus {
	l.t.Helper()
	isStatus := func(event *schedulerpb.Event) bool { return event.GetUpdateOperationStatus() != nil }
	return l.await("an operation's status", isStatus).GetUpdateOperationStatus().GetStatus()
}

// createDisk asks for a small MOUNT disk, and then wants no more offers.
func (l listener) createDisk(id *mesos.OperationID) {
	l.t.Helper()
	offers, pool := l.offered((*mesos.Resource).IsPool)
	op := l.view.Owner.Advance(pool.WithQuantity(framework.SizeOf(16<<20)), framework.Goal{})
	op.Id = id
	l.check(l.Suppress(l.t.Context()))
	l.check(l.Accept(l.t.Context(), offers, 0, op))
}

func TestAKilledPluginIsLaunchedAgainAndCounted(t *testing.T) {
	t.Parallel()
	b := startBench(t)
	whole := b.pools()
	b.awaitMetrics(`plugin_container_terminations_total{provider="local"} 0`, `csi_rpcs_pending{provider="local"} 0`,
		`operations_total{operation="create_disk",provider="local",result="finished"} 0`)
	for i, command := range []string{"volume create v --size 16MiB", "run -v v touch v/f", "volume rm --purge v"} {
		b.killPlugin()
		b.Stowage(strings.Fields(command)...)
		b.awaitMetrics(fmt.Sprint(`plugin_container_terminations_total{provider="local"} `, i+1))
	}
	b.awaitPools(whole)
	b.fails("CREATE_DISK failed", "volume", "create", "v", "--size", "16MiB", "--block")
	b.awaitMetrics(`operations_total{operation="create_disk",provider="local",result="finished"} 1`,
		`operations_total{operation="create_disk",provider="local",result="failed"} 1`,
		`csi_rpc_duration_seconds_count{call="DeleteVolume",provider="local"} 1`)
}

func TestAPluginKilledWhileTheAgentIsDownComesBack(t *testing.T) {
	t.Parallel()
	testcluster.NeedMesos(t)
	b := startBench(t)
	b.Stowage("volume", "create", "v", "--size", "16MiB")
	b.Eventually("the last acknowledgement", func() bool { return len(b.operations()) == 0 })
	b.Nodes[0].StopAgent()
	b.killPlugin()
	b.Nodes[0].StartAgent(false)
	b.Eventually("a sound status", func() bool { return b.Try("status").Code == 0 })
	b.Stowage("run", "-v", "v", "touch", "v/f")
}

func TestAStatusStaysUntilItsFrameworkAcknowledgesIt(t *testing.T) {
	t.Parallel()
	b := startBench(t)
	l, host := b.subscribe(), b.host()
	l.createDisk(&mesos.OperationID{Value: new("op")})
	first := l.status()
	if first.GetState() != mesos.OperationState_OPERATION_FINISHED || first.GetOperationId().GetValue() != "op" ||
		!first.GetUuid().Valid() ||
		first.GetAgentId().GetValue() != host.ID.GetValue() ||
		first.GetResourceProviderId().GetValue() != host.Providers[0].Info.GetId().GetValue() {
		t.Fatalf("the status is %v", first)
	}
	b.check(l.ReconcileOperations(t.Context()))
	l.await("a reconciled status without a UUID", func(event *schedulerpb.Event) bool {
		status := event.GetUpdateOperationStatus().GetStatus()
		return status.GetState() == first.GetState() && status.Uuid == nil
	})
	// A new subscription repeats the status at once, which spares the test ten seconds.
	b.Nodes[0].KillProvider()
	again := l.status()
	if again.GetUuid().Text() != first.GetUuid().Text() || len(b.operations()) != 1 {
		t.Fatalf("the status came again as %v, and the master has %v", again, b.operations())
	}
	b.check(l.AcknowledgeOperation(t.Context(), again))
	b.Eventually("the master to forget the operation", func() bool { return len(b.operations()) == 0 })
}

func TestTheMasterAcknowledgesWhenNoFrameworkWill(t *testing.T) {
	t.Parallel()
	b := startBench(t)
	l := b.subscribe()
	l.createDisk(nil)
	b.Eventually("an operation without an ID to be done with", func() bool {
		return len(b.volumes()) == 1 && len(b.operations()) == 0
	})

	l.createDisk(&mesos.OperationID{Value: new("op")})
	l.status()
	b.check(l.Teardown(t.Context()))
	b.Nodes[0].KillProvider()
	b.Eventually("the orphan to be done with", func() bool { return len(b.volumes()) == 2 && len(b.operations()) == 0 })
}

func TestAnOperatorReservesAndPersistsAProvidersDisk(t *testing.T) {
	t.Parallel()
	b := startBench(t)
	l, agent, owner := b.subscribe(), b.host().ID, b.view.Owner
	l.createDisk(&mesos.OperationID{Value: new("op")})
	status := l.status()
	b.check(l.AcknowledgeOperation(t.Context(), status))
	plain := status.GetConvertedResources()[0].Upgraded().Unallocated()
	reserved := owner.Name(plain.AllocatedTo(owner.Role), "v", time.Now()).Converted()[0].Unallocated()
	refined := owner.Name(reserved.AllocatedTo(owner.ChildRole()), "v", time.Now()).Converted()[0].Unallocated()
	volume := owner.Advance(refined, framework.Goal{}).Converted()
	one := func(r *mesos.Resource) []*mesos.Resource { return []*mesos.Resource{r} }
	for _, step := range []struct {
		call   *masterpb.Call
		result *mesos.Resource
	}{
		{&masterpb.Call{Type: masterpb.Call_RESERVE_RESOURCES.Enum(), ReserveResources: &masterpb.Call_ReserveResources{AgentId: agent, Resources: one(reserved)}}, reserved},
		{&masterpb.Call{Type: masterpb.Call_RESERVE_RESOURCES.Enum(), ReserveResources: &masterpb.Call_ReserveResources{AgentId: agent, Resources: one(refined)}}, refined},
		{&masterpb.Call{Type: masterpb.Call_CREATE_VOLUMES.Enum(), CreateVolumes: &masterpb.Call_CreateVolumes{AgentId: agent, Volumes: volume}}, volume[0]},
		{&masterpb.Call{Type: masterpb.Call_DESTROY_VOLUMES.Enum(), DestroyVolumes: &masterpb.Call_DestroyVolumes{AgentId: agent, Volumes: volume}}, refined},
		{&masterpb.Call{Type: masterpb.Call_UNRESERVE_RESOURCES.Enum(), UnreserveResources: &masterpb.Call_UnreserveResources{AgentId: agent, Resources: one(refined)}}, reserved},
	} {
		b.Eventually(step.call.GetType().String(), func() bool {
			_, err := b.view.Call(t.Context(), step.call)
			return err == nil
		})
		b.Eventually("the provider's answer", func() bool { return len(b.operations()) == 0 })
		if total := b.host().Providers[0].Resources; !slices.ContainsFunc(total, step.result.Same) {
			t.Fatalf("after %s the total is %v", step.call.GetType(), total)
		}
	}
	if history := b.Stowage("operation", "ls"); strings.Count(history, "FINISHED") != 6 {
		t.Fatalf("the provider's history is\n%s", history)
	}
	l.offered(reserved.Same)
}

// A real master loses track of the disk if the first command takes its framework with it.
func TestCLIStoppedWithADiskOperationPending(t *testing.T) {
	t.Parallel()
	b := startBench(t)
	whole, plugin := b.pools(), b.pluginPID()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		b.check(syscall.Kill(plugin, syscall.SIGSTOP))
		create := b.Command("volume", "create", "v", "--size", "16MiB")
		b.check(create.Start())
		b.Eventually("a pending CREATE_DISK", func() bool {
			return slices.ContainsFunc(b.operations(), func(op *mesos.Operation) bool {
				return op.GetInfo().GetCreateDisk() != nil && !op.GetLatestStatus().GetState().Terminal()
			})
		})
		b.check(create.Process.Signal(signal))
		if create.Wait() == nil {
			t.Fatal("the command succeeded without its plugin")
		}
		b.fails("waiting for an earlier CREATE_DISK", "volume", "create", "v", "--size", "16MiB", "--timeout", "1500ms")
		b.check(syscall.Kill(plugin, syscall.SIGCONT))
		b.Stowage("volume", "create", "v", "--size", "16MiB")
		b.Stowage("volume", "rm", "--purge", "v")
		b.awaitPools(whole)
	}
	if frameworks, err := b.view.Frameworks(t.Context()); err != nil || len(frameworks) != 1 {
		t.Fatalf("besides the scheduler there are %v: %v", frameworks, err)
	}
}

func TestCLIDoctorFindsADiskThatTheMasterLostTrackOf(t *testing.T) {
	t.Parallel()
	testcluster.NeedMesos(t)
	b := startBench(t)
	l, plugin := b.subscribe(), b.pluginPID()
	b.check(syscall.Kill(plugin, syscall.SIGSTOP))
	l.createDisk(&mesos.OperationID{Value: new("op")})
	b.Eventually("a pending CREATE_DISK", func() bool { return len(b.operations()) == 1 })
	b.check(l.Teardown(t.Context()))
	b.check(syscall.Kill(plugin, syscall.SIGCONT))
	b.Eventually("the operation to end", func() bool { return len(b.operations()) == 0 })
	b.fails("the master's records disagree", "doctor")
	b.Stowage("drain")
	b.Nodes[0].KillProvider()
	b.Stowage("resume")
	b.prints("has no name", "doctor")
}
