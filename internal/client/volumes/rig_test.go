package volumes

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/standalone"
	"github.com/stowage/stowage/mesos"
	rp "github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

const (
	mib        = 1 << 20
	patience   = time.Minute
	quarantine = 500 * time.Millisecond
)

var owner = framework.Owner{Role: "storage"}

// rig is a standalone master with one scripted provider, whose total says what has really happened.
type rig struct {
	*testing.T
	*Client
	ctx     context.Context
	url     string
	initial []*mesos.Resource

	mu       sync.Mutex
	stream   *mesos.Stream
	id       *mesos.ResourceProviderID
	version  *mesos.UUID
	total    mesos.ResourceSet
	verdicts map[mesos.Offer_Operation_Type][]mesos.OperationState
	held     []*rp.Event_ApplyOperation
	finished map[mesos.Offer_Operation_Type]int
	arrived  []time.Time
}

func rawDisk(megabytes float64, profile, id string, reservations ...*mesos.Resource_ReservationInfo) *mesos.Resource {
	r := mesos.Scalar("disk", megabytes)
	source := &mesos.Resource_DiskInfo_Source{Type: mesos.Resource_DiskInfo_Source_RAW.Enum(), Vendor: new("test.plugin")}
	if id == "" {
		source.Profile = &profile
	} else {
		source.Id = &id
	}
	r.Disk, r.Reservations = &mesos.Resource_DiskInfo{Source: source}, reservations
	return r
}

func reservation(kind mesos.Resource_ReservationInfo_Type, role string) *mesos.Resource_ReservationInfo {
	return &mesos.Resource_ReservationInfo{Type: &kind, Role: &role}
}

func newRig(t *testing.T, total ...*mesos.Resource) *rig {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	log := logrus.New()
	log.SetOutput(io.Discard)
	dir := t.TempDir()
	var running sync.WaitGroup
	t.Cleanup(func() { cancel(); running.Wait() })
	running.Go(func() {
		if err := standalone.Run(ctx,
			standalone.Options{Listen: "127.0.0.1:0", WorkDir: dir, NoProvider: true, Log: log}); err != nil {
			t.Error(err)
		}
	})
	r := &rig{
		T:        t,
		ctx:      ctx,
		initial:  total,
		verdicts: map[mesos.Offer_Operation_Type][]mesos.OperationState{},
		finished: map[mesos.Offer_Operation_Type]int{},
	}
	r.eventually("standalone listens", func() bool {
		url, err := os.ReadFile(standalone.URLFile(dir))
		r.url = strings.TrimSpace(string(url))
		return err == nil
	})
	r.Client = r.clientOver(nil)
	r.connect()
	return r
}

func (r *rig) clientOver(transport http.RoundTripper) *Client {
	c, err := cluster.New(cluster.Options{Master: r.url, Owner: owner, MesosTransport: transport})
	r.must(err)
	return &Client{
		Cluster:        c,
		Progress:       func(string) {},
		Notice:         func(string) {},
		testQuarantine: quarantine,
		testSitLimit:   quarantine,
	}
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) refused(err error, want string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		r.Fatalf("got the error %v, want one with %q", err, want)
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("timed out waiting until %s", what)
		}
	}
}

func (r *rig) hosts() []*cluster.Host {
	hosts, err := r.Cluster.Hosts(r.ctx)
	r.must(err)
	return hosts
}

// connect subscribes the provider, under its old ID if it has one.
func (r *rig) connect() {
	stream, err := r.Cluster.Master.Subscribe(r.ctx, mesos.ProviderAPI, &rp.Call{
		Type: rp.Call_SUBSCRIBE.Enum(),
		Subscribe: &rp.Call_Subscribe{
			ResourceProviderInfo: &mesos.ResourceProviderInfo{Id: r.id, Type: new("test"), Name: new("scripted")},
		},
	})
	r.must(err)
	first := &rp.Event{}
	r.must(stream.Receive(first))
	agent := r.hosts()[0].ID
	r.mu.Lock()
	if r.stream = stream; r.id == nil {
		r.id = first.GetSubscribed().GetProviderId()
		for _, resource := range r.initial {
			resource.ProviderId = r.id
		}
		r.total.Add(r.initial...)
	}
	var pending []*mesos.Operation
	for _, op := range r.held {
		pending = append(pending, &mesos.Operation{
			FrameworkId: op.FrameworkId,
			AgentId:     agent,
			Info:        op.Info,
			Uuid:        op.OperationUuid,
			LatestStatus: &mesos.OperationStatus{
				State:              mesos.OperationState_OPERATION_PENDING.Enum(),
				ResourceProviderId: r.id,
			},
		})
	}
	r.updateState(pending...)
	r.mu.Unlock()
	go func() {
		for event := (&rp.Event{}); stream.Receive(event) == nil; event = (&rp.Event{}) {
			if op := event.GetApplyOperation(); op != nil {
				r.apply(op)
			}
		}
	}()
	r.eventually("the provider is listed", func() bool { return len(r.hosts()[0].Providers) == 1 })
}

func (r *rig) disconnect() {
	r.must(r.stream.Close())
	r.eventually("the provider is gone", func() bool { return len(r.hosts()[0].Providers) == 0 })
}

func (r *rig) send(call *rp.Call) {
	call.ResourceProviderId = r.id
	// A call that is lost shows as a command that never ends.
	_ = r.stream.Send(r.ctx, call)
}

func (r *rig) updateState(pending ...*mesos.Operation) {
	r.version = mesos.NewUUID()
	r.send(&rp.Call{Type: rp.Call_UPDATE_STATE.Enum(), UpdateState: &rp.Call_UpdateState{
		Operations: pending, Resources: r.total.List(), ResourceVersionUuid: r.version,
	}})
}

// crossed is a verdict that drops an operation just after an update, as when the two cross.
const crossed = mesos.OperationState_OPERATION_UNKNOWN

// script sets the outcomes of the next operations of a type. PENDING holds one until release.
func (r *rig) script(kind mesos.Offer_Operation_Type, verdicts ...mesos.OperationState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.verdicts[kind] = verdicts
}

func (r *rig) apply(op *rp.Event_ApplyOperation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	kind, verdict := op.GetInfo().GetType(), mesos.OperationState_OPERATION_FINISHED
	if script := r.verdicts[kind]; op.GetResourceVersionUuid().Text() != r.version.Text() {
		verdict = mesos.OperationState_OPERATION_DROPPED
	} else if len(script) > 0 {
		verdict, r.verdicts[kind] = script[0], script[1:]
	}
	if r.arrived = append(r.arrived, time.Now()); verdict == crossed {
		r.updateState()
		verdict = mesos.OperationState_OPERATION_DROPPED
	}
	if verdict == mesos.OperationState_OPERATION_PENDING {
		r.held = append(r.held, op)
		return
	}
	r.conclude(op, verdict)
}

func (r *rig) awaitHeld() {
	r.eventually("an operation is held", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.held) > 0
	})
}

func (r *rig) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, op := range r.held {
		r.conclude(op, mesos.OperationState_OPERATION_FINISHED)
	}
	r.held = nil
}

func (r *rig) conclude(op *rp.Event_ApplyOperation, verdict mesos.OperationState) {
	info := op.GetInfo()
	status := &mesos.OperationStatus{
		OperationId:        info.Id,
		State:              &verdict,
		Uuid:               mesos.NewUUID(),
		ResourceProviderId: r.id,
		Message:            new("the plugin says no"),
	}
	if verdict == mesos.OperationState_OPERATION_FINISHED {
		if err := r.total.Subtract(info.Consumed()...); err != nil {
			r.Errorf("%s builds on something that never happened: %v", info.GetType(), err)
		}
		r.finished[info.GetType()]++
		status.ConvertedResources = r.converted(info)
		r.total.Add(status.ConvertedResources...)
	}
	r.send(&rp.Call{Type: rp.Call_UPDATE_OPERATION_STATUS.Enum(), UpdateOperationStatus: &rp.Call_UpdateOperationStatus{
		FrameworkId: op.FrameworkId, Status: status, LatestStatus: status, OperationUuid: op.OperationUuid,
	}})
	if verdict != mesos.OperationState_OPERATION_FINISHED && info.Speculative() {
		// A real provider waits for quiet before it corrects the master.
		time.AfterFunc(50*time.Millisecond, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.updateState()
		})
	}
}

func (r *rig) converted(op *mesos.Offer_Operation) []*mesos.Resource {
	if op.Speculative() {
		return op.Converted()
	}
	disk := op.Consumed()[0].Clone()
	source := disk.Source()
	if create := op.GetCreateDisk(); create == nil {
		source.Type, source.Id, source.Mount = mesos.Resource_DiskInfo_Source_RAW.Enum(), nil, nil
	} else {
		if source.Type = create.TargetType; source.Id == nil {
			source.Id = new(fmt.Sprint("disk-", r.finished[op.GetType()]))
		} else {
			source.Profile = create.TargetProfile
		}
		if source.GetType() == mesos.Resource_DiskInfo_Source_MOUNT {
			source.Mount = &mesos.Resource_DiskInfo_Source_Mount{Root: new("./csi/mounts")}
		}
	}
	return []*mesos.Resource{disk}
}

func (r *rig) count(kind mesos.Offer_Operation_Type) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.finished[kind]
}

// wantNames checks that the provider itself has exactly these names, each a complete volume.
func (r *rig) wantNames(names ...string) {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	left := map[string]bool{}
	for _, name := range names {
		left[name] = true
	}
	for _, disk := range r.total.List() {
		name := framework.NameOf(disk)
		if name != "" && (!left[name] || framework.StageOf(disk) != framework.Complete) {
			r.Fatalf("the provider has a stray %s", disk.Describe())
		}
		delete(left, name)
	}
	if len(left) > 0 {
		r.Fatalf("the provider lacks %v", left)
	}
}

// wantPristine checks that the provider has just what it began with.
func (r *rig) wantPristine() {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.total.Len() != len(r.initial) || !r.total.Contains(r.initial...) {
		r.Fatalf("something leaked: the provider has %v", r.total.List())
	}
}

func (r *rig) frameworks() []*cluster.Framework {
	frameworks, err := r.Cluster.Frameworks(r.ctx)
	r.must(err)
	return frameworks
}

func (r *rig) create(name string, megabytes int64) error {
	_, _, err := r.Create(r.ctx, Request{Name: name, Bytes: megabytes * mib})
	return err
}

func remove(ctx context.Context, c *Client, name string) error {
	_, err := removeAs(ctx, c, name, Removal{Purge: true})
	return err
}

func removeAs(ctx context.Context, c *Client, word string, how Removal) (cluster.Disk, error) {
	disks, err := c.Removable(ctx, []string{word}, how)
	if err != nil {
		return cluster.Disk{}, err
	}
	return c.Remove(ctx, disks[0], how)
}

// hoard starts a framework that keeps every offer that it gets, and waits until it has one.
func (r *rig) hoard(role string) {
	session, err := framework.Subscribe(r.ctx, r.Cluster.Master, owner.Info("hoarder", "root", role))
	r.must(err)
	r.Cleanup(session.Close)
	for event := range session.Events() {
		if event.GetType() == schedulerpb.Event_OFFERS {
			break
		}
	}
	go func() {
		for range session.Events() { //nolint:revive // Hoarding is doing nothing.
		}
	}()
}
