package keeper

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sirupsen/logrus"
	"pgregory.net/rapid"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/testkit/fdstore"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/provider"
)

// service is a rig whose keepers have a descriptor store.
type service struct {
	*rig
	store *fdstore.Store
	owner string
	die   context.CancelFunc
}

func newService(t *testing.T) *service {
	s := &service{rig: newRig(t), store: fdstore.New(t), owner: "/state", die: func() {}}
	s.restart(func() {})
	return s
}

// restart returns nil if the next keeper's worker finds no subscription.
func (s *service) restart(meanwhile func()) provider.Subscription {
	s.Helper()
	s.killWorker()
	if s.die(); s.relay.hold(providerName) != nil {
		<-s.relay.hold(providerName).done
	}
	meanwhile()
	var lifetime context.Context
	lifetime, s.die = context.WithCancel(s.Context())
	s.relay = newRelay(lifetime, Config{Agent: s.relay.agent, Log: &logrus.Logger{Out: io.Discard}, Handover: Handover{
		NotifySocket: s.store.Socket, Inherited: s.store.Files(), Owner: s.owner, Dial: access.Files{}.DialMesos,
	}})
	s.startWorker()
	resumed, err := s.link.Resume(s.Context(), providerName)
	s.must(err)
	return resumed
}

// expectEvents checks the first events that a new worker gets.
func (s *service) expectEvents(resumed provider.Subscription, want ...uint64) {
	s.Helper()
	deliveries := resumed.Opening().Unsettled
	for len(deliveries) < len(want) {
		more, err := resumed.Receive(s.Context())
		s.must(err)
		deliveries = append(deliveries, more...)
	}
	if !slices.EqualFunc(deliveries, want, func(d provider.Delivery, n uint64) bool { return d.Number == n }) {
		s.Fatalf("got %v, want the events %v", deliveries, want)
	}
}

func TestTheNextKeeperGetsTheEventsWhoseAnswersHadNotArrived(t *testing.T) {
	s := newService(t)
	sub := s.subscribe()
	unsettled, settled, answered := s.deliver(sub), s.deliver(sub), s.deliver(sub)
	sub.Send(t.Context(), []provider.Message{{Call: state("1"), Settles: settled}, {Call: published("p"), Settles: answered}})
	s.expect("state 1", http.StatusAccepted)
	<-s.calls
	sub = s.restart(func() {
		s.replies <- noReply
		s.events <- &resourceprovider.Event{Type: resourceprovider.Event_APPLY_OPERATION.Enum()}
	})
	if held := s.link.Hello.GetHeld(); sub == nil || !slices.Equal(held, []string{providerName}) {
		t.Fatalf("the next keeper holds %v", held)
	}
	s.expectEvents(sub, unsettled, answered, answered+1)
	if opening := sub.Opening(); string(opening.Version) != "1" || opening.Info.GetId().GetValue() != "provider-1" {
		t.Errorf("it opens with %+v", opening)
	}
	s.send(sub, status("a"))
	if s.expect("status a", http.StatusAccepted); s.streams.Load() != 1 {
		t.Error("the keeper subscribed again")
	}
}

func TestAStateInFlightMakesTheNextKeeperWithholdStatuses(t *testing.T) {
	s := newService(t)
	s.send(s.subscribe(), state("1"))
	<-s.calls
	sub := s.restart(func() { s.replies <- noReply })
	if version := sub.Opening().Version; string(version) != provider.UnknownVersion {
		t.Errorf("the worker is told that the agent has version %q", version)
	}
	s.send(sub, status("a"), state("2"))
	s.expect("state 2", http.StatusAccepted)
	s.expect("status a", http.StatusAccepted)
}

func TestSettledEventsTakeNoMemory(t *testing.T) {
	s := newService(t)
	sub := s.subscribe()
	large := &resourceprovider.Event{
		Type:                resourceprovider.Event_RECONCILE_OPERATIONS.Enum(),
		ReconcileOperations: &resourceprovider.Event_ReconcileOperations{OperationUuids: []*mesos.UUID{{Value: make([]byte, 50_000)}}},
	}
	for range 100 {
		s.events <- large
		deliveries, err := sub.Receive(t.Context())
		s.must(err)
		sub.Send(t.Context(), []provider.Message{{Settles: deliveries[0].Number}, {Call: status("a")}})
		s.expect("status a", http.StatusAccepted)
	}
	last := s.deliver(sub)
	for _, file := range s.store.Files() {
		info, err := file.Stat()
		s.must(errors.Join(err, file.Close()))
		if used := info.Sys().(*syscall.Stat_t).Blocks * 512; used > 2*trimBytes {
			t.Errorf("the spool takes %d bytes", used)
		}
	}
	s.expectEvents(s.restart(func() {}), last)
}

func TestASubscriptionThatCannotGoOnLeavesTheStore(t *testing.T) {
	for name, end := range map[string]func(*service, provider.Subscription){
		"the worker closes it": func(s *service, sub provider.Subscription) { sub.Close(s.Context()) },
		"the agent closes it while no keeper runs": func(s *service, _ provider.Subscription) {
			s.restart(func() { s.events <- nil })
		},
		"the state directory is another": func(s *service, _ provider.Subscription) {
			s.restart(func() { s.owner = "/other" })
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newService(t)
			if end(s, s.subscribe()); s.relay.hold(providerName) != nil {
				<-s.relay.hold(providerName).done
			}
			if kept := s.store.Files(); len(kept) > 0 {
				t.Errorf("the store has %d descriptors", len(kept))
			}
			if s.subscribe(); s.streams.Load() != 2 {
				t.Error("the next subscription is no new stream")
			}
		})
	}
}

func TestAnUnknownProviderIsTurnedAwayUnderSystemdToo(t *testing.T) {
	s := newService(t)
	s.unknown.Store(true)
	if _, err := s.trySubscribe(); !errors.Is(err, provider.ErrTurnedAway) || len(s.store.Files()) > 0 {
		t.Errorf("got %v", err)
	}
}

// The first keeper may have died with any byte in the file, in the pipe or in the socket.
func TestReadingGoesOnAfterAnyEventInAnyChunks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		events := rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 1, 40), 1, 8).Draw(t, "events")
		var records, wire []byte
		for _, event := range events {
			records = mesos.AppendRecord(records, event)
		}
		for len(records) > 0 {
			n := rapid.IntRange(1, len(records)).Draw(t, "chunk")
			wire, records = fmt.Appendf(wire, "%x\r\n%s\r\n", n, records[:n]), records[n:]
		}
		conn, agent, err := socketPair()
		if err != nil {
			t.Fatal(err)
		}
		s, err := newSpool(conn.(socket))
		if err != nil {
			t.Fatal(err)
		}
		defer s.close()
		inFile := rapid.IntRange(0, len(wire)).Draw(t, "in the file")
		inPipe := rapid.IntRange(inFile, len(wire)).Draw(t, "in the pipe")
		write := func(to *os.File, data []byte) error { _, err := to.Write(data); return err }
		if err := errors.Join(s.write(receivedAt, wire[:inFile]), write(s.pipe, wire[inFile:inPipe]),
			write(agent, wire[inPipe:]), agent.Close()); err != nil {
			t.Fatal(err)
		}
		client, _ := mesos.NewClient("agent.invalid", nil)
		var at position
		for _, want := range events {
			b := newBody(s, at)
			stream := client.Rejoin(mesos.ProviderAPI, "", io.NopCloser(b))
			if got, err := stream.ReceiveEncoded(); err != nil || !bytes.Equal(got, want) {
				t.Fatalf("at %+v: got %q, %v; want %q", at, got, err, want)
			}
			at = b.before(stream.Buffered())
		}
	})
}

func TestATunnelThatCannotConnectSaysWhy(t *testing.T) {
	if _, err := StartTunnel(t.Context(), []string{tunnelArg}); err == nil || !strings.Contains(err.Error(), "bad certificate") {
		t.Errorf("got %v", err)
	}
}
