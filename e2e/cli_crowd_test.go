package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

var crowdedVolumes = flag.Int("volumes", 1000, "volumes on the full host of BenchmarkManyCreates")

// neighbour is a framework that declines each offer after a while, and counts those that it loses before.
type neighbour struct {
	offers, lost atomic.Int64
}

func (h host) newNeighbour(role string, answerAfter, refuse time.Duration) *neighbour {
	master, err := mesos.NewClient(h.Master, nil)
	h.check(err)
	session, err := framework.Subscribe(h.t.Context(), master, framework.Owner{}.Info("neighbour", "root", role))
	h.check(err)
	h.t.Cleanup(session.Close)
	n := &neighbour{}
	go func() {
		for event := range session.Events() {
			if event.GetRescind() != nil {
				n.lost.Add(1)
			}
			for _, offer := range event.GetOffers().GetOffers() {
				n.offers.Add(1)
				// An answer that is lost shows as a rescind.
				time.AfterFunc(answerAfter, func() {
					_ = session.Decline(h.t.Context(), []*mesos.OfferID{offer.GetId()}, refuse)
				})
			}
		}
	}()
	h.Eventually("the neighbour's first offer", func() bool { return n.offers.Load() > 0 })
	return n
}

// createMany runs volume create so many times, and returns how long that took.
func (h host) createMany(count int, atOnce bool) time.Duration {
	var commands sync.WaitGroup
	began := time.Now()
	for i := range count {
		commands.Go(func() {
			if output, err := h.Command("volume", "create", fmt.Sprint("v", i), "--size", "16MiB").
				CombinedOutput(); err != nil {
				h.t.Errorf("%v: %s", err, output)
			}
		})
		if !atOnce {
			commands.Wait()
		}
	}
	commands.Wait()
	return time.Since(began)
}

// makeNamed makes volumes that are reserved to the commands' role, and so are in each offer that a command gets.
func (h host) makeNamed(volumes int) {
	owner := framework.Owner{Role: framework.DefaultRole}
	m := h.newMakerIn(owner.Role)
	piece := m.awaitEverything().WithQuantity(mesos.QuantityOf(makerDiskMB))
	var ops []*mesos.Offer_Operation
	for i := range volumes {
		ops = append(ops, owner.Name(piece, fmt.Sprint("old", i), time.Now()))
	}
	for range 2 {
		m.apply(ops)
		var named []*mesos.Resource
		m.await(func() bool {
			named = nil
			for _, offer := range m.offers {
				for _, r := range offer.GetResources() {
					if owner.Owns(r) {
						named = append(named, r)
					}
				}
			}
			return len(named) == volumes
		})
		for i, r := range named {
			ops[i] = owner.Advance(r, framework.Goal{})
		}
	}
	m.apply(ops)
	h.check(m.session.Teardown(h.t.Context()))
}

// The test does not run beside others, whose load could keep the neighbour from answering.
func TestCLIACrowdOfCreatesTakesNoOfferFromAFrameworkThatAnswers(t *testing.T) {
	const commands = 8
	for _, role := range []string{"other", framework.DefaultRole} {
		t.Run(role, func(t *testing.T) {
			h := startHost(t, "1GiB")
			// Each change of a pool makes Mesos rescind all offers, and no command asks for that.
			n, asked := h.newNeighbour(role, 300*time.Millisecond, 5*time.Second), h.spyOnRescinds()
			h.createMany(commands, true)
			if made := (cli{h.Cluster, t}).volumes(); len(made) != commands || asked.Load() > 0 {
				t.Fatalf("%d volumes were made with %d calls that rescind; the neighbour lost %d offers",
					len(made), asked.Load(), n.lost.Load())
			}
		})
	}
}

// spyOnRescinds has later commands reach the master through a proxy, which counts the operator calls that rescind offers.
func (h host) spyOnRescinds() *atomic.Int64 {
	master, err := url.Parse(h.Master)
	h.check(err)
	proxy := &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(master) },
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
	}
	count := &atomic.Int64{}
	spy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		call := &masterpb.Call{}
		if r.URL.Path == string(mesos.OperatorAPI) && proto.Unmarshal(body, call) == nil &&
			(call.ReserveResources != nil || call.CreateVolumes != nil) {
			count.Add(1)
		}
		proxy.ServeHTTP(w, r)
	}))
	h.Master = spy.URL
	h.t.Cleanup(func() {
		h.Master = master.String()
		spy.CloseClientConnections()
		spy.Close()
	})
	return count
}

// BenchmarkManyCreates takes one sample, whatever -benchtime says.
func BenchmarkManyCreates(outer *testing.B) {
	testcluster.NeedMesos(outer)
	const commands, answerAfter = 40, 450 * time.Millisecond
	for _, test := range []struct {
		name, role string
		volumes    int
		refuse     time.Duration
	}{
		{name: "empty"},
		{name: "full", volumes: *crowdedVolumes},
		{name: "neighbour", role: "other", refuse: 5 * time.Second},
		{name: "neighbour-without-filter", role: "other"},
		{name: "neighbour-in-the-role", role: framework.DefaultRole, refuse: 5 * time.Second},
	} {
		for _, how := range []string{"in-turn", "at-once"} {
			outer.Run(test.name+"/"+how, func(b *testing.B) {
				h := hostOf(b, testcluster.StartWithIdlePlugin(b))
				if test.volumes > 0 {
					h.makeNamed(test.volumes)
				}
				n := &neighbour{}
				if test.role != "" {
					n = h.newNeighbour(test.role, answerAfter, test.refuse)
				}
				b.ReportMetric(h.createMany(commands, how == "at-once").Seconds(), "s")
				b.ReportMetric(float64(n.offers.Load()), "neighbour-offers")
				b.ReportMetric(float64(n.lost.Load()), "neighbour-offers-lost")
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}
