package provider

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/mountdir"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

const diskBytes = 8 << 20

// instantPlugin makes volumes at no cost, and mounts none.
type instantPlugin struct {
	Plugin
	mu       sync.Mutex
	volumes  []csiclient.Volume
	unlisted bool
	// gate, if set, holds creates until it is closed.
	gate chan struct{}
}

func (p *instantPlugin) Capabilities(context.Context) (csiclient.Capabilities, error) {
	return csiclient.Capabilities{CreateDelete: true, ListVolumes: !p.unlisted, GetCapacity: true}, nil
}

func (p *instantPlugin) CreateVolume(
	_ context.Context,
	name string,
	bytes int64,
	_ csiclient.Class,
) (csiclient.Volume, error) {
	if p.gate != nil {
		<-p.gate
	}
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
	return csiclient.Capacity{Bytes: 1<<40 - int64(len(p.volumes))*diskBytes}, nil
}

func (p *instantPlugin) NodeUnpublish(context.Context, csiclient.Attachment) error {
	return errors.ErrUnsupported
}

// instantAgent acknowledges each status at once.
type instantAgent struct {
	info     *mesos.ResourceProviderInfo
	events   chan []Delivery
	states   chan *resourceprovider.Call_UpdateState
	statuses chan *mesos.OperationStatus
}

func (a *instantAgent) ID(context.Context) (string, error)           { return "agent-0", nil }
func (a *instantAgent) Launches(context.Context) ([]Launch, error)   { return nil, nil }
func (a *instantAgent) Resume(context.Context) (Subscription, error) { return nil, nil }
func (a *instantAgent) Opening() Opening                             { return Opening{Info: a.info} }
func (a *instantAgent) Close(context.Context)                        {}

func (a *instantAgent) Subscribe(_ context.Context, info *mesos.ResourceProviderInfo) (Subscription, error) {
	a.info, info.Id = info, &mesos.ResourceProviderID{Value: new("provider-1")}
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

// rig is the real provider on a real store, between an agent and a plugin that cost nothing.
type rig struct {
	testing.TB
	dir    string
	plugin *instantPlugin
	// wrapped, if set, is the plugin with some calls replaced.
	wrapped  Plugin
	agent    *instantAgent
	runner   *turn.Live
	provider *Provider
	state    *resourceprovider.Call_UpdateState
	stop     func()
}

func (r *rig) must(err error) {
	if err != nil {
		r.Fatal(err)
	}
}

// start returns once the provider has offered its pool.
func (r *rig) start() {
	store, err := checkpoint.Open(filepath.Join(r.dir, "state.db"))
	r.must(err)
	const room = 1 << 15
	r.agent = &instantAgent{
		events:   make(chan []Delivery, room),
		statuses: make(chan *mesos.OperationStatus, room),
		states:   make(chan *resourceprovider.Call_UpdateState, 10),
	}
	r.runner = turn.NewLive(r.Context())
	r.stop = func() {
		r.runner.Stop(nil)
		_ = r.runner.Wait()
		r.must(store.Close())
	}
	class := &record.Class{Capability: &mesos.VolumeCapability{
		AccessMode: &mesos.VolumeCapability_AccessMode{Mode: mesos.VolumeCapability_AccessMode_SINGLE_NODE_WRITER.Enum()},
		AccessType: &mesos.VolumeCapability_Mount{Mount: &mesos.VolumeCapability_MountVolume{}},
	}}
	entered := r.runner.Enter(r.Context(), func() {
		r.provider, err = Start(Parts{
			Runner:   r.runner,
			Store:    store,
			Agent:    r.agent,
			Plugin:   cmp.Or[Plugin](r.wrapped, r.plugin),
			Host:     mountdir.Dir(r.dir),
			BootID:   "boot-0",
			Log:      &logrus.Logger{Out: io.Discard},
			Profiles: map[string]*record.Class{"fast": class},
			Info: &mesos.ResourceProviderInfo{
				DefaultReservations: []*mesos.Resource_ReservationInfo{
					{Type: mesos.Resource_ReservationInfo_DYNAMIC.Enum(), Role: new("storage")},
				},
				Storage: &mesos.ResourceProviderInfo_Storage{
					Plugin:                        &mesos.CSIPluginInfo{Type: new("test.plugin")},
					ReconciliationIntervalSeconds: new(0.0),
				},
			},
		})
	})
	r.must(errors.Join(entered, err))
	for r.state = nil; len(r.state.GetResources()) == 0; {
		r.state = <-r.agent.states
	}
}
