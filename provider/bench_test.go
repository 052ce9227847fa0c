package provider

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/mountdir"
	"github.com/stowage/stowage/internal/record"
	"github.com/stowage/stowage/internal/turn"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

const benchDiskBytes = 8 << 20

// instantPlugin makes volumes at no cost. The calls that mount are never reached.
type instantPlugin struct {
	Plugin
	mu      sync.Mutex
	volumes []csiclient.Volume
}

func (p *instantPlugin) Capabilities(context.Context) (csiclient.Capabilities, error) {
	return csiclient.Capabilities{CreateDelete: true, ListVolumes: true, GetCapacity: true}, nil
}

func (p *instantPlugin) CreateVolume(_ context.Context, name string, bytes int64, _ csiclient.Class) (csiclient.Volume, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.volumes = append(p.volumes, csiclient.Volume{ID: name, Bytes: bytes, Context: map[string]string{"slot": name}})
	return p.volumes[len(p.volumes)-1], nil
}

func (p *instantPlugin) ListVolumes(context.Context) ([]csiclient.Volume, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.volumes), nil
}

func (p *instantPlugin) GetCapacity(context.Context, csiclient.Class) (csiclient.Capacity, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return csiclient.Capacity{Bytes: 1<<40 - int64(len(p.volumes))*benchDiskBytes}, nil
}

// instantAgent acknowledges each status at once.
type instantAgent struct {
	info     *mesos.ResourceProviderInfo
	events   chan []Delivery
	states   chan *resourceprovider.Call_UpdateState
	statuses chan *mesos.OperationStatus
}

func (a *instantAgent) ID(context.Context) (string, error)           { return "agent", nil }
func (a *instantAgent) Resume(context.Context) (Subscription, error) { return nil, nil }
func (a *instantAgent) Opening() Opening                             { return Opening{Info: a.info} }
func (a *instantAgent) Close(context.Context)                        {}

func (a *instantAgent) Subscribe(_ context.Context, info *mesos.ResourceProviderInfo) (Subscription, error) {
	a.info, info.Id = info, &mesos.ResourceProviderID{Value: new("provider")}
	return a, nil
}

func (a *instantAgent) Receive(ctx context.Context) ([]Delivery, error) {
	select {
	case deliveries := <-a.events:
		return deliveries, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (a *instantAgent) Send(_ context.Context, messages []Message) {
	for _, m := range messages {
		if state := m.Call.GetUpdateState(); state != nil {
			a.states <- state
		} else if update := m.Call.GetUpdateOperationStatus(); update != nil {
			a.events <- []Delivery{{Number: 1, Event: &resourceprovider.Event{
				Type: resourceprovider.Event_ACKNOWLEDGE_OPERATION_STATUS.Enum(),
				AcknowledgeOperationStatus: &resourceprovider.Event_AcknowledgeOperationStatus{
					OperationUuid: update.GetOperationUuid(), StatusUuid: update.GetStatus().GetUuid(),
				},
			}}}
			a.statuses <- update.GetStatus()
		}
	}
}

// bench is the real provider on a real store, between an agent and a plugin that cost nothing.
type bench struct {
	*testing.B
	dir      string
	plugin   *instantPlugin
	agent    *instantAgent
	runner   *turn.Live
	provider *Provider
	state    *resourceprovider.Call_UpdateState
	stop     func()
}

func (b *bench) must(err error) {
	if err != nil {
		b.Fatal(err)
	}
}

// start returns once the provider has offered its pool.
func (b *bench) start() {
	store, err := checkpoint.Open(filepath.Join(b.dir, "state.db"))
	b.must(err)
	const room = 1 << 15
	b.agent = &instantAgent{
		events: make(chan []Delivery, room), statuses: make(chan *mesos.OperationStatus, room), states: make(chan *resourceprovider.Call_UpdateState, 10),
	}
	b.runner = turn.NewLive(b.Context())
	b.stop = func() {
		b.runner.Stop(nil)
		_ = b.runner.Wait()
		b.must(store.Close())
	}
	class := &record.Class{Capability: &mesos.VolumeCapability{
		AccessMode: &mesos.VolumeCapability_AccessMode{Mode: mesos.VolumeCapability_AccessMode_SINGLE_NODE_WRITER.Enum()},
		AccessType: &mesos.VolumeCapability_Mount{Mount: &mesos.VolumeCapability_MountVolume{}},
	}}
	entered := b.runner.Enter(b.Context(), func() {
		b.provider, err = Start(Config{
			Runner: b.runner, Store: store, Agent: b.agent, Plugin: b.plugin, Host: mountdir.Dir(b.dir),
			Log: &logrus.Logger{Out: io.Discard}, Profiles: map[string]*record.Class{"fast": class},
			Info: &mesos.ResourceProviderInfo{Storage: &mesos.ResourceProviderInfo_Storage{ReconciliationIntervalSeconds: new(0.0)}},
		})
	})
	b.must(errors.Join(entered, err))
	for b.state = nil; len(b.state.GetResources()) == 0; {
		b.state = <-b.agent.states
	}
}

func (b *bench) create(disks int) {
	pool := b.state.GetResources()[0].WithQuantity(mesos.QuantityOfBytes(benchDiskBytes)).AllocatedTo("role")
	for range disks {
		b.agent.events <- []Delivery{{Number: 1, Event: &resourceprovider.Event{
			Type: resourceprovider.Event_APPLY_OPERATION.Enum(),
			ApplyOperation: &resourceprovider.Event_ApplyOperation{
				FrameworkId: &mesos.FrameworkID{Value: new("framework")}, OperationUuid: mesos.NewUUID(), ResourceVersionUuid: b.state.GetResourceVersionUuid(),
				Info: &mesos.Offer_Operation{
					Type:       mesos.Offer_Operation_CREATE_DISK.Enum(),
					CreateDisk: &mesos.Offer_Operation_CreateDisk{Source: pool, TargetType: mesos.Resource_DiskInfo_Source_MOUNT.Enum()},
				},
			},
		}}}
	}
	for range disks {
		if status := <-b.agent.statuses; status.GetState() != mesos.OperationState_OPERATION_FINISHED {
			b.Fatal(status)
		}
	}
}

// reconcile returns once a listing has been used.
func (b *bench) reconcile() {
	b.must(b.runner.Enter(b.Context(), func() {
		q := &b.provider.survey.listing
		q.request()
		for q.requested || q.asking || q.answered {
			q.wake.Wait(b.runner, b.runner.Now().Add(time.Millisecond))
		}
	}))
}

func (b *bench) acknowledged() {
	b.must(b.runner.Enter(b.Context(), func() {
		for len(b.provider.ledger.Unacknowledged()) > 0 {
			turn.Sleep(b.runner, 10*time.Millisecond)
		}
		turn.Sleep(b.runner, 300*time.Millisecond)
	}))
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func BenchmarkCostByVolumeCount(outer *testing.B) {
	for _, volumes := range []int{10, 100, 1000, 10000} {
		each := func(name string, unit int, work func(*bench)) {
			outer.Run(fmt.Sprint(name, "/", volumes), func(inner *testing.B) {
				b := &bench{B: inner, dir: inner.TempDir(), plugin: &instantPlugin{}}
				b.start()
				b.create(volumes)
				b.acknowledged()
				before := cpuTime()
				for b.Loop() {
					work(b)
				}
				b.ReportMetric(float64((cpuTime()-before).Nanoseconds())/float64(b.N*unit), "cpu-ns/volume")
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*unit), "ns/volume")
				b.stop()
			})
		}
		each("burst", volumes, func(b *bench) {
			b.stop()
			b.dir, b.plugin = b.TempDir(), &instantPlugin{}
			b.start()
			b.create(volumes)
		})
		each("one more", 1, func(b *bench) { b.create(1) })
		each("reconcile", volumes, (*bench).reconcile)
		each("restart", volumes, func(b *bench) {
			b.stop()
			b.start()
		})
	}
}
