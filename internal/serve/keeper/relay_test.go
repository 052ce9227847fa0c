package keeper

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/provider"
)

const (
	providerName = "storage.test"
	// noReply makes the agent break the connection after it has taken a call.
	noReply = 0
)

// rig is a relay between real links and an agent whose every answer the test chooses.
type rig struct {
	*testing.T
	relay *relay

	events  chan *resourceprovider.Event
	calls   chan string
	replies chan int
	streams atomic.Int32
	// unknown makes the agent close each new stream without an event.
	unknown atomic.Bool

	link       *Link
	killWorker func()
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, events: make(chan *resourceprovider.Event), calls: make(chan string), replies: make(chan int)}
	server := httptest.NewServer(http.HandlerFunc(r.answer))
	t.Cleanup(server.Close)
	agent, err := mesos.NewClient(server.URL, nil)
	r.must(err)
	r.relay = &relay{agent: agent, lifetime: t.Context(), holds: map[string]*hold{}}
	r.startWorker()
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) answer(w http.ResponseWriter, request *http.Request) {
	var call resourceprovider.Call
	body, err := io.ReadAll(request.Body)
	if err := errors.Join(err, proto.Unmarshal(body, &call)); err != nil {
		r.Error(err)
		return
	}
	if call.GetSubscribe() != nil {
		r.stream(w, request)
		return
	}
	select {
	case r.calls <- label(&call):
	case <-request.Context().Done():
		return
	}
	code := <-r.replies
	if code == noReply {
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(code)
}

func (r *rig) stream(w http.ResponseWriter, request *http.Request) {
	w.Header().Set("Mesos-Stream-Id", fmt.Sprint(r.streams.Add(1)))
	event := &resourceprovider.Event{
		Type:       resourceprovider.Event_SUBSCRIBED.Enum(),
		Subscribed: &resourceprovider.Event_Subscribed{ProviderId: &mesos.ResourceProviderID{Value: new("provider-1")}},
	}
	for event != nil && !r.unknown.Load() {
		encoded, _ := proto.Marshal(event)
		fmt.Fprintf(w, "%d\n%s", len(encoded), encoded)
		_ = http.NewResponseController(w).Flush()
		select {
		case event = <-r.events:
		case <-request.Context().Done():
			return
		}
	}
}

func (r *rig) startWorker() {
	keepers, workers := net.Pipe()
	gone := make(chan struct{})
	go func() {
		r.relay.serve(keepers, &Hello{}, func() {})
		close(gone)
	}()
	r.killWorker = func() {
		_ = workers.Close()
		<-gone
	}
	r.Cleanup(r.killWorker)
	var err error
	r.link, err = newLink(workers)
	r.must(err)
}

func (r *rig) trySubscribe() (provider.Subscription, error) {
	return r.link.Subscribe(r.Context(), providerName, &mesos.ResourceProviderInfo{Type: new("storage"), Name: new("test")})
}

func (r *rig) subscribe() provider.Subscription {
	r.Helper()
	s, err := r.trySubscribe()
	r.must(err)
	return s
}

// crashAndResume returns nil if the next worker finds no subscription.
func (r *rig) crashAndResume() provider.Subscription {
	r.Helper()
	r.killWorker()
	r.startWorker()
	s, err := r.link.Resume(r.Context(), providerName)
	r.must(err)
	return s
}

func (r *rig) send(s provider.Subscription, calls ...*resourceprovider.Call) {
	var messages []provider.Message
	for _, call := range calls {
		messages = append(messages, provider.Message{Call: call})
	}
	s.Send(r.Context(), messages)
}

// expect checks the agent's next call, and replies to it.
func (r *rig) expect(want string, reply int) {
	r.Helper()
	got := <-r.calls
	r.replies <- reply
	if got != want {
		r.Fatalf("the agent got %q, want %q", got, want)
	}
}

// deliver sends an event, and returns its number.
func (r *rig) deliver(s provider.Subscription) uint64 {
	r.Helper()
	r.events <- &resourceprovider.Event{Type: resourceprovider.Event_RECONCILE_OPERATIONS.Enum()}
	deliveries, err := s.Receive(r.Context())
	r.must(err)
	return deliveries[0].Number
}

func state(version string) *resourceprovider.Call {
	return &resourceprovider.Call{
		Type:        resourceprovider.Call_UPDATE_STATE.Enum(),
		UpdateState: &resourceprovider.Call_UpdateState{ResourceVersionUuid: &mesos.UUID{Value: []byte(version)}},
	}
}

func status(operation string) *resourceprovider.Call {
	return &resourceprovider.Call{
		Type: resourceprovider.Call_UPDATE_OPERATION_STATUS.Enum(),
		UpdateOperationStatus: &resourceprovider.Call_UpdateOperationStatus{
			OperationUuid: &mesos.UUID{Value: []byte(operation)},
			Status:        &mesos.OperationStatus{State: mesos.OperationState_OPERATION_FINISHED.Enum()},
		},
	}
}

func published(request string) *resourceprovider.Call {
	return &resourceprovider.Call{
		Type: resourceprovider.Call_UPDATE_PUBLISH_RESOURCES_STATUS.Enum(),
		UpdatePublishResourcesStatus: &resourceprovider.Call_UpdatePublishResourcesStatus{
			Uuid: &mesos.UUID{Value: []byte(request)}, Status: resourceprovider.Call_UpdatePublishResourcesStatus_OK.Enum(),
		},
	}
}

func label(call *resourceprovider.Call) string {
	switch call.GetType() {
	case resourceprovider.Call_UPDATE_STATE:
		return "state " + string(call.GetUpdateState().GetResourceVersionUuid().GetValue())
	case resourceprovider.Call_UPDATE_OPERATION_STATUS:
		return "status " + string(call.GetUpdateOperationStatus().GetOperationUuid().GetValue())
	default:
		return "published " + string(call.GetUpdatePublishResourcesStatus().GetUuid().GetValue())
	}
}

func TestAStateIsNeverRepeatedAndStatusesWaitForTheNextOne(t *testing.T) {
	r := newRig(t)
	s := r.subscribe()
	r.send(s, state("1"), status("a"), published("p"), status("b"))
	r.expect("state 1", noReply)
	r.expect("published p", http.StatusAccepted)

	r.send(s, status("c"), state("2"), state("3"), status("d"))
	r.expect("state 2", http.StatusBadGateway)
	for _, call := range []string{"state 3", "status a", "status b", "status c", "status d"} {
		r.expect(call, http.StatusAccepted)
	}
	if streams := r.streams.Load(); streams != 1 {
		t.Errorf("the keeper subscribed %d times", streams)
	}
}

func TestOtherCallsAreRepeatedInOrder(t *testing.T) {
	r := newRig(t)
	r.send(r.subscribe(), status("a"), published("p"), status("b"))
	r.expect("status a", noReply)
	r.expect("status a", http.StatusServiceUnavailable)
	r.expect("status a", http.StatusAccepted)
	r.expect("published p", noReply)
	r.expect("published p", http.StatusAccepted)
	r.expect("status b", http.StatusAccepted)
}

func TestTheNextWorkerGetsTheVersionAndTheEventsThatWereNotSettled(t *testing.T) {
	r := newRig(t)
	s := r.subscribe()
	first, settled, last := r.deliver(s), r.deliver(s), r.deliver(s)
	s.Send(t.Context(), []provider.Message{{Call: state("1"), Settles: settled}})
	r.expect("state 1", http.StatusAccepted)

	opening := r.crashAndResume().Opening()
	var numbers []uint64
	for _, d := range opening.Unsettled {
		numbers = append(numbers, d.Number)
	}
	if !slices.Equal(numbers, []uint64{first, last}) || string(opening.Version) != "1" {
		t.Errorf("it got the events %v and the version %q", numbers, opening.Version)
	}
	if held := r.link.Hello.GetHeld(); !slices.Equal(held, []string{providerName}) {
		t.Errorf("it was told of the subscriptions %v", held)
	}
}

func TestASecondSubscribeTakesOverTheOpenStream(t *testing.T) {
	r := newRig(t)
	earlier, later := r.subscribe(), r.subscribe()
	r.send(earlier, status("stale"))
	earlier.Close(t.Context())
	r.send(later, status("a"))
	r.expect("status a", http.StatusAccepted)
	if streams := r.streams.Load(); streams != 1 {
		t.Errorf("the keeper subscribed %d times", streams)
	}
}

func TestClosingSendsTheQueuedCallsFirst(t *testing.T) {
	r := newRig(t)
	s := r.subscribe()
	r.send(s, status("a"), status("b"))
	s.Close(t.Context())
	r.expect("status a", http.StatusAccepted)
	r.expect("status b", http.StatusAccepted)
	<-r.relay.hold(providerName).done
	if r.crashAndResume() != nil {
		t.Error("a closed subscription was resumed")
	}
}

func TestTheWorkerLearnsThatItsSubscriptionHasEnded(t *testing.T) {
	for name, end := range map[string]func(*rig, provider.Subscription){
		"the agent closes the stream": func(r *rig, _ provider.Subscription) { r.events <- nil },
		"the agent refuses a call": func(r *rig, s provider.Subscription) {
			r.send(s, state("1"))
			r.expect("state 1", http.StatusBadRequest)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			s := r.subscribe()
			end(r, s)
			if deliveries, err := s.Receive(t.Context()); err == nil {
				t.Fatalf("got %v", deliveries)
			}
			if r.subscribe(); r.streams.Load() != 2 {
				t.Error("the next subscription is no new stream")
			}
		})
	}
}

func TestAProviderThatTheAgentDoesNotKnowIsTurnedAway(t *testing.T) {
	r := newRig(t)
	r.unknown.Store(true)
	if _, err := r.trySubscribe(); !errors.Is(err, provider.ErrTurnedAway) {
		t.Errorf("got %v", err)
	}
}

func TestThisWorkerOrTheNextIsAskedForANewState(t *testing.T) {
	r := newRig(t)
	s := r.subscribe()
	r.send(s, state("1"), status("a"))
	r.expect("state 1", noReply)
	if got, err := s.Receive(t.Context()); err != nil || len(got) != 1 || string(got[0].Unconfirmed) != "1" {
		t.Fatalf("got %v, %v", got, err)
	}

	s = r.crashAndResume()
	if version := s.Opening().Version; string(version) != provider.UnknownVersion {
		t.Errorf("the next worker is told that the agent has version %q", version)
	}
	r.send(s, state("2"))
	r.expect("state 2", http.StatusAccepted)
	r.expect("status a", http.StatusAccepted)
}
