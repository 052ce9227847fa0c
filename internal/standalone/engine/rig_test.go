package engine

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/standalone/process"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
	"github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

const (
	role     = "storage"
	patience = time.Minute

	pending  = mesos.OperationState_OPERATION_PENDING
	finished = mesos.OperationState_OPERATION_FINISHED
)

type rig struct {
	*Engine
	t    testing.TB
	logs *logtest.Hook
}

// onFakeClock is for tests that start no process.
func onFakeClock(t *testing.T, test func(t *testing.T, r *rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t)) })
}

func newRig(t testing.TB) *rig {
	dir, err := os.MkdirTemp("", "engine")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, os.Chmod(dir, 0o755))
	store, err := checkpoint.Open(filepath.Join(dir, "state.db"))
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	log := logrus.New()
	log.SetOutput(io.Discard)
	runner, err := process.Recover(store, 0, log)
	must(t, err)
	r := &rig{t: t, logs: logtest.NewLocal(log)}
	r.Engine, err = New(Config{
		WorkDir:   dir,
		Address:   netip.MustParseAddrPort("127.0.0.1:5050"),
		Env:       []string{"PATH=/usr/bin:/bin"},
		Store:     store,
		Runner:    runner,
		Log:       log,
		Resources: []*mesos.Resource{mesos.Scalar("cpus", 4), mesos.Scalar("mem", 4096), ports(31000, 32000)},
	})
	must(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

func (r *rig) restart() {
	r.Close()
	var err error
	r.Engine, err = New(r.Config)
	must(r.t, err)
}

func (r *rig) view(what masterpb.Call_Type) *masterpb.Response {
	response, _, err := r.MasterCall(&masterpb.Call{Type: &what})
	must(r.t, err)
	return response
}

var must = testenv.Must

func wantStatus(t testing.TB, err error, status int) {
	t.Helper()
	if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Status != status {
		t.Fatalf("got %v, want a refusal with status %d", err, status)
	}
}

func ports(first, last uint64) *mesos.Resource {
	return &mesos.Resource{
		Name:   new("ports"),
		Type:   mesos.Value_RANGES.Enum(),
		Ranges: &mesos.Value_Ranges{Range: []*mesos.Value_Range{{Begin: &first, End: &last}}},
	}
}

func reserved(r *mesos.Resource, roles ...string) *mesos.Resource {
	c := r.Clone()
	for _, role := range roles {
		c.Reservations = append(c.Reservations,
			&mesos.Resource_ReservationInfo{Type: mesos.Resource_ReservationInfo_DYNAMIC.Enum(), Role: &role})
	}
	return c
}

func list(resources ...*mesos.Resource) []*mesos.Resource { return resources }

// inbox hands out a stream's events by kind, and keeps the rest for later.
type inbox[E proto.Message] struct {
	t      testing.TB
	stream *Stream
	kept   []E
}

func (in *inbox[E]) within(limit time.Duration, matches func(E) bool) (event E, ok bool) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	for {
		if i := slices.IndexFunc(in.kept, matches); i == 0 {
			event, in.kept = in.kept[0], in.kept[1:]
			return event, true
		} else if i > 0 {
			event = in.kept[i]
			in.kept = slices.Delete(in.kept, i, i+1)
			return event, true
		}
		events := in.stream.Next(ctx)
		if len(events) == 0 {
			return event, false
		}
		for _, event := range events {
			must(in.t, proto.CheckInitialized(event))
			in.kept = append(in.kept, proto.Clone(event).(E))
		}
	}
}

type scheduler struct {
	inbox[*schedulerpb.Event]
	r    *rig
	info *mesos.FrameworkInfo
}

func frameworkInfo(roles ...string) *mesos.FrameworkInfo {
	info := &mesos.FrameworkInfo{User: new(""), Name: new("test"), Roles: roles}
	for _, capability := range []mesos.FrameworkInfo_Capability_Type{
		mesos.FrameworkInfo_Capability_MULTI_ROLE, mesos.FrameworkInfo_Capability_RESERVATION_REFINEMENT, mesos.FrameworkInfo_Capability_PARTITION_AWARE,
	} {
		info.Capabilities = append(info.Capabilities, &mesos.FrameworkInfo_Capability{Type: &capability})
	}
	return info
}

func (r *rig) dial(info *mesos.FrameworkInfo) *scheduler {
	stream, err := r.SubscribeFramework(&schedulerpb.Call{
		Type:        schedulerpb.Call_SUBSCRIBE.Enum(),
		FrameworkId: info.Id,
		Subscribe:   &schedulerpb.Call_Subscribe{FrameworkInfo: proto.CloneOf(info)},
	})
	must(r.t, err)
	return &scheduler{inbox: inbox[*schedulerpb.Event]{t: r.t, stream: stream}, r: r, info: proto.CloneOf(info)}
}

func (r *rig) scheduler(info *mesos.FrameworkInfo) *scheduler {
	s := r.dial(info)
	s.info.Id = s.next(schedulerpb.Event_SUBSCRIBED).GetSubscribed().GetFrameworkId()
	return s
}

func (s *scheduler) next(kind schedulerpb.Event_Type) *schedulerpb.Event {
	s.t.Helper()
	event, ok := s.within(patience, func(e *schedulerpb.Event) bool { return e.GetType() == kind })
	if !ok {
		s.t.Fatalf("no %s event came, only %v", kind, s.kept)
	}
	return event
}

func (s *scheduler) none(kind schedulerpb.Event_Type, lasting time.Duration) {
	s.t.Helper()
	if event, ok := s.within(lasting, func(e *schedulerpb.Event) bool { return e.GetType() == kind }); ok {
		s.t.Fatalf("unexpected event: %v", event)
	}
}

func (s *scheduler) offer() *mesos.Offer {
	s.t.Helper()
	return s.next(schedulerpb.Event_OFFERS).GetOffers().GetOffers()[0]
}

func (s *scheduler) operationStatus(want mesos.OperationState) *mesos.OperationStatus {
	s.t.Helper()
	status := s.next(schedulerpb.Event_UPDATE_OPERATION_STATUS).GetUpdateOperationStatus().GetStatus()
	if status.GetState() != want {
		s.t.Fatalf("got %v, want %s", status, want)
	}
	return status
}

func (s *scheduler) try(kind schedulerpb.Call_Type, call *schedulerpb.Call) error {
	call.Type, call.FrameworkId = &kind, s.info.Id
	return s.r.SchedulerCall(s.stream.ID, proto.CloneOf(call))
}

func (s *scheduler) call(kind schedulerpb.Call_Type, call *schedulerpb.Call) {
	s.t.Helper()
	must(s.t, s.try(kind, call))
}

func (s *scheduler) accept(o *mesos.Offer, ops ...*mesos.Offer_Operation) {
	s.call(schedulerpb.Call_ACCEPT, &schedulerpb.Call{Accept: &schedulerpb.Call_Accept{
		OfferIds: []*mesos.OfferID{o.Id}, Operations: ops, Filters: &mesos.Filters{RefuseSeconds: new(0.0)},
	}})
}

func (s *scheduler) decline(o *mesos.Offer, filters *mesos.Filters) {
	s.call(schedulerpb.Call_DECLINE,
		&schedulerpb.Call{Decline: &schedulerpb.Call_Decline{OfferIds: []*mesos.OfferID{o.Id}, Filters: filters}})
}

func (s *scheduler) acknowledge(status *mesos.OperationStatus) error {
	return s.try(
		schedulerpb.Call_ACKNOWLEDGE_OPERATION_STATUS,
		&schedulerpb.Call{AcknowledgeOperationStatus: &schedulerpb.Call_AcknowledgeOperationStatus{
			AgentId:            status.AgentId,
			ResourceProviderId: status.ResourceProviderId,
			Uuid:               status.GetUuid().GetValue(),
			OperationId:        status.OperationId,
		}},
	)
}

func has(o *mesos.Offer, resources ...*mesos.Resource) bool {
	return bagOf(o.GetResources()).contains(resources...)
}

type testProvider struct {
	inbox[*resourceprovider.Event]
	r    *rig
	info *mesos.ResourceProviderInfo
}

func (r *rig) dialProvider(info *mesos.ResourceProviderInfo) (*testProvider, error) {
	stream, err := r.SubscribeProvider(
		&resourceprovider.Call{Subscribe: &resourceprovider.Call_Subscribe{ResourceProviderInfo: proto.CloneOf(info)}})
	return &testProvider{
		inbox: inbox[*resourceprovider.Event]{t: r.t, stream: stream},
		r:     r,
		info:  proto.CloneOf(info),
	}, err
}

// provider subscribes anew or, given an earlier subscription's info, again.
func (r *rig) provider(earlier ...*mesos.ResourceProviderInfo) *testProvider {
	p, err := r.dialProvider(append(earlier, &mesos.ResourceProviderInfo{Type: new("test"), Name: new("one")})[0])
	must(r.t, err)
	p.info.Id = p.next(resourceprovider.Event_SUBSCRIBED).GetSubscribed().GetProviderId()
	return p
}

func (p *testProvider) next(kind resourceprovider.Event_Type) *resourceprovider.Event {
	p.t.Helper()
	event, ok := p.within(patience, func(e *resourceprovider.Event) bool { return e.GetType() == kind })
	if !ok {
		p.t.Fatalf("no %s event came, only %v", kind, p.kept)
	}
	return event
}

func (p *testProvider) applied() *resourceprovider.Event_ApplyOperation {
	p.t.Helper()
	return p.next(resourceprovider.Event_APPLY_OPERATION).GetApplyOperation()
}

func (p *testProvider) send(kind resourceprovider.Call_Type, call *resourceprovider.Call) error {
	call.Type, call.ResourceProviderId = &kind, p.info.Id
	return p.r.ProviderCall(p.stream.ID, proto.CloneOf(call))
}

func (p *testProvider) state(total []*mesos.Resource, ops ...*mesos.Operation) error {
	return p.send(
		resourceprovider.Call_UPDATE_STATE,
		&resourceprovider.Call{UpdateState: &resourceprovider.Call_UpdateState{
			Resources: total, Operations: ops, ResourceVersionUuid: mesos.NewUUID(),
		}},
	)
}

func (p *testProvider) outcome(
	apply *resourceprovider.Event_ApplyOperation,
	state mesos.OperationState,
	converted ...*mesos.Resource,
) *resourceprovider.Call_UpdateOperationStatus {
	status := &mesos.OperationStatus{
		State:              &state,
		Uuid:               mesos.NewUUID(),
		ResourceProviderId: p.info.Id,
		ConvertedResources: converted,
	}
	return &resourceprovider.Call_UpdateOperationStatus{
		FrameworkId:   apply.FrameworkId,
		OperationUuid: apply.OperationUuid,
		Status:        status,
		LatestStatus:  proto.CloneOf(status),
	}
}

func (p *testProvider) update(update *resourceprovider.Call_UpdateOperationStatus) error {
	return p.send(resourceprovider.Call_UPDATE_OPERATION_STATUS, &resourceprovider.Call{UpdateOperationStatus: update})
}

func (p *testProvider) listed(apply *resourceprovider.Event_ApplyOperation) *mesos.Operation {
	return proto.CloneOf(&mesos.Operation{
		FrameworkId:  apply.FrameworkId,
		AgentId:      p.r.agentID,
		Info:         apply.Info,
		Uuid:         apply.OperationUuid,
		LatestStatus: &mesos.OperationStatus{State: pending.Enum()},
	})
}

// answerPublish returns the resources that were asked for.
func (p *testProvider) answerPublish(
	status resourceprovider.Call_UpdatePublishResourcesStatus_Status,
) ([]*mesos.Resource, error) {
	request := p.next(resourceprovider.Event_PUBLISH_RESOURCES).GetPublishResources()
	return request.GetResources(), p.send(resourceprovider.Call_UPDATE_PUBLISH_RESOURCES_STATUS, &resourceprovider.Call{
		UpdatePublishResourcesStatus: &resourceprovider.Call_UpdatePublishResourcesStatus{
			Uuid:   request.Uuid,
			Status: &status,
		},
	})
}

func (p *testProvider) pool(mb float64) *mesos.Resource {
	r := reserved(mesos.Scalar("disk", mb), role)
	r.ProviderId = p.info.Id
	r.Disk = &mesos.Resource_DiskInfo{
		Source: &mesos.Resource_DiskInfo_Source{Type: mesos.Resource_DiskInfo_Source_RAW.Enum(), Profile: new("fast")},
	}
	return r
}

func (p *testProvider) disk(id string, mb float64) *mesos.Resource {
	r := p.pool(mb)
	source := r.Source()
	source.Type, source.Id, source.Mount = mesos.Resource_DiskInfo_Source_MOUNT.Enum(), &id, &mesos.Resource_DiskInfo_Source_Mount{
		Root: new("./mounts"),
	}
	return r
}

func (p *testProvider) volume(id string) *mesos.Resource {
	r := p.disk(id, 64)
	r.Disk.Persistence = &mesos.Resource_DiskInfo_Persistence{Id: new("name")}
	r.Disk.Volume = &mesos.Volume{ContainerPath: new("data"), Mode: mesos.Volume_RW.Enum()}
	return r
}

func createDisk(id string, source *mesos.Resource) *mesos.Offer_Operation {
	return &mesos.Offer_Operation{
		Type: mesos.Offer_Operation_CREATE_DISK.Enum(),
		Id:   &mesos.OperationID{Value: &id},
		CreateDisk: &mesos.Offer_Operation_CreateDisk{
			Source: source, TargetType: mesos.Resource_DiskInfo_Source_MOUNT.Enum(),
		},
	}
}

// creating is a provider with a pool of 1024 MB, of which a framework's pending CREATE_DISK takes 64.
type creating struct {
	*rig
	p     *testProvider
	s     *scheduler
	apply *resourceprovider.Event_ApplyOperation
	made  *mesos.Resource
}

func (r *rig) creating() creating {
	p := r.provider()
	must(r.t, p.state(list(p.pool(1024))))
	s := r.scheduler(frameworkInfo(role))
	s.accept(s.offer(), createDisk("op", p.pool(64)))
	return creating{rig: r, p: p, s: s, apply: p.applied(), made: p.disk("v", 64).AllocatedTo(role)}
}

func (c *creating) resubscribe() {
	c.p.stream.Close()
	c.p = c.provider(c.p.info)
}
