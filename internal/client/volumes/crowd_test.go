package volumes

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// tap sees the type of each call, and may answer it with a status code in the master's place.
type tap func(call string) (code int)

func (t tap) RoundTrip(request *http.Request) (*http.Response, error) {
	body, _ := request.GetBody()
	encoded, _ := io.ReadAll(body)
	var call string
	if operator, scheduler := (&masterpb.Call{}), (&schedulerpb.Call{}); request.URL.Path == string(mesos.OperatorAPI) {
		_ = proto.Unmarshal(encoded, operator)
		call = operator.GetType().String()
	} else if proto.Unmarshal(encoded, scheduler) == nil {
		call = scheduler.GetType().String()
	}
	if code := t(call); code != 0 {
		return &http.Response{StatusCode: code, Body: http.NoBody, Request: request}, nil
	}
	return http.DefaultTransport.RoundTrip(request)
}

func (r *rig) counting(wanted string, count *atomic.Int64) *Client {
	return r.clientOver(tap(func(call string) int {
		if call == wanted {
			count.Add(1)
		}
		return 0
	}))
}

// crowd lines the requests up for the pool, in order, and only then lets the first go on.
func (r *rig) crowd(c *Client, requests ...Request) (results []chan error) {
	queue := diskQueue(cluster.VolumeKey{ProviderID: r.id.GetValue()})
	gate, err := r.join(r.ctx, queue, 0)
	r.must(err)
	defer gate.Close()
	for i, request := range requests {
		result := make(chan error, 1)
		results = append(results, result)
		go func() {
			_, changed, err := c.Create(r.ctx, request)
			if err == nil && !changed {
				err = fmt.Errorf("%s is said to have existed", request.Name)
			}
			result <- err
		}()
		r.eventually("the command is in the queue", func() bool {
			waiting, _ := r.queued(r.ctx, queue)
			return len(waiting) == i+2
		})
	}
	r.must(gate.Teardown(r.ctx))
	return results
}

func requests(names ...string) (all []Request) {
	for i, name := range names {
		all = append(all, Request{Name: name, Bytes: int64(1+i) * mib})
	}
	return all
}

func TestWaitingCreatesShareThreeAccepts(t *testing.T) {
	r := newRig(t, pool())
	var accepts atomic.Int64
	all := append(requests("a", "b", "c", "d"), Request{Name: "raw", Bytes: mib, Block: true})
	for _, result := range r.crowd(r.counting("ACCEPT", &accepts), all...) {
		r.must(<-result)
	}
	r.wantNames("a", "b", "c", "d", "raw")
	for _, request := range all {
		if d := Named(owner, r.hosts(), request.Name)[0]; d.Bytes() != request.Bytes || d.IsPersistent() == request.Block {
			t.Errorf("%+v became %s", request, d.Describe())
		}
	}
	if accepts.Load() != 3 || len(r.frameworks()) > 0 {
		t.Errorf("there were %d ACCEPTs, and these frameworks are left: %v", accepts.Load(), r.frameworks())
	}
}

func TestTroubleWithOneOfABatchIsItsOwnCommands(t *testing.T) {
	r := newRig(t, pool())
	finished := mesos.OperationState_OPERATION_FINISHED
	r.script(createDisk, finished, pending, failed, finished, failed)
	r.script(mesos.Offer_Operation_CREATE, finished, dropped)
	results := r.crowd(
		r.Client,
		append(requests("head", "slow", "bad", "last"), Request{Name: "large", Bytes: 1020 * mib})...)
	r.must(<-results[0])
	r.refused(<-results[2], "the plugin says no")
	r.must(<-results[3])
	r.refused(<-results[4], "no pool")
	if !slices.ContainsFunc(r.frameworks(), func(f *cluster.Framework) bool { return queueOf(f) == "head" }) {
		t.Fatal("the head's framework was removed while one of its disk operations was pending")
	}
	r.release()
	r.must(<-results[1])
	r.wantNames("head", "slow", "last")
	if left := r.frameworks(); len(left) > 0 {
		t.Errorf("frameworks are left: %v", left)
	}
}

func TestNothingIsMadeForACommandThatIsGoneOrHasOtherRights(t *testing.T) {
	r := newRig(t, pool())
	queue := diskQueue(cluster.VolumeKey{ProviderID: r.id.GetValue()})
	stranger, err := cluster.New(
		cluster.Options{Master: r.url, Owner: framework.Owner{Role: owner.Role, Principal: "stranger"}})
	r.must(err)
	enqueue := sync.OnceFunc(func() {
		for name, c := range map[string]*Client{"killed": r.Client, "foreign": {Cluster: stranger}} {
			labels := mesos.LabelsOf(map[string]string{orderName: name, orderProfile: "default", orderSize: "1000"})
			b, err := c.join(r.ctx, queue, time.Hour, labels.GetLabels()...)
			r.must(err)
			if t.Cleanup(b.Close); name == "killed" {
				b.Close()
			}
		}
		r.eventually("the master to miss the killed command", func() bool {
			return slices.ContainsFunc(r.frameworks(), func(f *cluster.Framework) bool { return !f.GetConnected() })
		})
	})
	r.must(createV(r.ctx, r.clientOver(tap(func(call string) int {
		if call == "REVIVE" {
			enqueue()
		}
		return 0
	}))))
	r.wantNames("v")
}

// slowNeighbour starts a framework that keeps its first offer until the command has asked who has it, and then leaves.
func (r *rig) slowNeighbour() (c *Client, lost func() bool) {
	session, err := framework.Subscribe(r.ctx, r.Cluster.Master, owner.Info("neighbour", "root", owner.Role))
	r.must(err)
	r.Cleanup(session.Close)
	<-session.Events()
	var revived, rescinded atomic.Bool
	var inquiries atomic.Int64
	c = r.clientOver(tap(func(call string) int {
		if revived.CompareAndSwap(false, call == "REVIVE"); call == "GET_FRAMEWORKS" && revived.Load() &&
			inquiries.Add(1) == 1 {
			time.AfterFunc(100*time.Millisecond, func() { _ = session.Teardown(r.ctx) })
		}
		return 0
	}))
	c.testSitLimit = time.Hour
	return c, func() bool {
		for event := range session.Events() {
			rescinded.CompareAndSwap(false, event.GetRescind() != nil)
		}
		return rescinded.Load()
	}
}

func TestAHoldWaitsForAnotherFrameworkToAnswerItsOffer(t *testing.T) {
	r := newRig(t, pool())
	volume := r.volumeV()
	c, lost := r.slowNeighbour()
	done := make(chan error, 1)
	go func() {
		_, err := c.request(r.ctx, volume, naming.Hold{Reason: naming.Delete})
		done <- err
	}()
	r.eventually("the hold has arrived", func() bool { return r.count(reserve) == 2 })
	r.hold(naming.Trash, time.Now().Add(time.Hour))
	if r.must(<-done); lost() {
		t.Error("the hold rescinded the neighbour's offer")
	}
}

func TestAFrameworkThatIsAlwaysOfferedThePoolAgainLosesItInTheEnd(t *testing.T) {
	r := newRig(t, pool())
	disk := cluster.Disks(r.hosts())[0]
	r.hoard(owner.Role)
	var reclaims atomic.Int64
	c := r.counting("RESERVE_RESOURCES", &reclaims)
	c.testSitLimit = time.Hour
	b, err := c.join(r.ctx, "v", 0)
	r.must(err)
	defer b.Close()
	for want := range int64(2) {
		_, _, err := b.inquire(r.ctx, &bid{host: disk.Host, lacking: []*mesos.Resource{disk.Resource}})
		if r.must(err); reclaims.Load() != want {
			t.Fatalf("%d reclaims, want %d", reclaims.Load(), want)
		}
		// The offer is still fresh, but its framework has had the pool all along.
		for claim := range b.rivals.claims {
			b.rivals.claims[claim] = time.Now().Add(-starvationFactor * time.Hour)
		}
	}
}

func TestACommandOutlastsATransientRefusalOfAnyCall(t *testing.T) {
	r := newRig(t, pool())
	codes := []int{http.StatusInternalServerError, http.StatusNotFound, http.StatusServiceUnavailable}
	for victim, hit := int64(1), true; hit; victim++ {
		var calls atomic.Int64
		flaky, err := cluster.New(
			cluster.Options{Master: r.url, Owner: owner, StartPatience: time.Second, MesosTransport: tap(func(string) int {
				if calls.Add(1) == victim {
					return codes[victim%3]
				}
				return 0
			})},
		)
		r.must(err)
		c := r.clientOver(nil)
		c.Cluster = flaky
		r.must(createV(r.ctx, c))
		hit = calls.Load() >= victim
		r.wantNames("v")
		r.must(removeV(r.ctx, r.Client))
	}
}

func TestARerunOfRemoveThatFindsNoVolumeStillRemovesTheKilledFramework(t *testing.T) {
	r := newRig(t, pool())
	r.volumeV()
	ctx, kill := context.WithCancel(r.ctx)
	defer kill()
	_ = remove(ctx, r.clientOver(tap(func(call string) int {
		if call == "TEARDOWN" {
			kill()
			return http.StatusBadGateway
		}
		return 0
	})), "v")
	r.eventually("a disconnected framework", func() bool {
		left := r.frameworks()
		return len(left) == 1 && !left[0].GetConnected()
	})
	r.refused(remove(r.ctx, r.Client, "v"), `there is no volume "v"`)
	if left := r.frameworks(); len(left) > 0 {
		t.Errorf("frameworks are left: %v", left)
	}
}

func TestCreateWaitsForAProviderThatHasYetToReportItsPool(t *testing.T) {
	r := newRig(t, pool())
	r.disconnect()
	c, start := r.clientOver(nil), sync.OnceFunc(r.connect)
	c.Progress = func(doing string) {
		if strings.Contains(doing, "a provider to report") {
			start()
		}
	}
	r.must(createV(r.ctx, c))
}
