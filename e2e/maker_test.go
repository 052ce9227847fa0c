package e2e

import (
	"time"

	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/testkit/load"
	"github.com/stowage/stowage/mesos"
)

const (
	makerDiskMB = 2
	// makerPatience is for one event.
	makerPatience = 10 * time.Minute
)

// maker is a framework that holds on to its offers, and makes disks from them on request.
type maker struct {
	h       host
	session *framework.Session
	offers  map[string]*mesos.Offer
	// finished holds the ID of each operation that has made a disk.
	finished map[string]bool
}

func (h host) newMaker() *maker { return h.newMakerIn(loadRole) }

func (h host) newMakerIn(role string) *maker {
	master, err := mesos.NewClient(h.Master, nil)
	h.check(err)
	session, err := framework.Subscribe(h.t.Context(), master, framework.Owner{Role: role}.Info("maker", "root", role))
	h.check(err)
	h.t.Cleanup(session.Close)
	return &maker{h: h, session: session, offers: map[string]*mesos.Offer{}, finished: map[string]bool{}}
}

// await handles events until a condition holds. It returns the statuses that came meanwhile.
func (m *maker) await(holds func() bool) (statuses []*mesos.OperationStatus) {
	for !holds() {
		select {
		case <-time.After(makerPatience):
			m.h.t.Fatalf("no event for %v", makerPatience)
		case event, open := <-m.session.Events():
			if !open {
				m.h.t.Fatal(m.session.Err())
			}
			for _, offer := range event.GetOffers().GetOffers() {
				m.offers[offer.GetId().GetValue()] = offer
			}
			delete(m.offers, event.GetRescind().GetOfferId().GetValue())
			if status := event.GetUpdateOperationStatus().GetStatus(); status != nil {
				if status.GetState() != mesos.OperationState_OPERATION_FINISHED {
					m.h.t.Fatal(status)
				}
				m.finished[status.GetOperationId().GetValue()], statuses = true, append(statuses, status)
			}
		}
	}
	return statuses
}

func (m *maker) offered() (pool *mesos.Resource, disks int) {
	for _, offer := range m.offers {
		for _, r := range offer.GetResources() {
			if r.IsPool() {
				pool = r
			} else if r.VolumeID() != "" {
				disks++
			}
		}
	}
	return pool, disks
}

// awaitEverything returns the pool, once it and all the disks are on offer.
func (m *maker) awaitEverything() (pool *mesos.Resource) {
	m.await(func() bool {
		var disks int
		pool, disks = m.offered()
		return pool != nil && disks == len(m.finished)
	})
	return pool
}

// awaitNothing waits until the provider's offers are rescinded.
func (m *maker) awaitNothing() {
	m.await(func() bool {
		pool, disks := m.offered()
		return pool == nil && disks == 0
	})
}

func (m *maker) create(disks int) time.Duration {
	piece := m.awaitEverything().WithQuantity(mesos.QuantityOf(makerDiskMB))
	var ops []*mesos.Offer_Operation
	for range disks {
		ops = append(ops, load.CreateDisk(piece))
	}
	return m.apply(ops)
}

// apply returns the time from the one ACCEPT to the last status. Acknowledgements come after that.
func (m *maker) apply(ops []*mesos.Offer_Operation) time.Duration {
	want := len(m.finished) + len(ops)
	for _, op := range ops {
		framework.WithID(op)
	}
	var ids []*mesos.OfferID
	for _, offer := range m.offers {
		ids = append(ids, offer.GetId())
	}
	clear(m.offers)
	began := time.Now()
	m.h.check(m.session.Accept(m.h.t.Context(), ids, 0, ops...))
	statuses := m.await(func() bool { return len(m.finished) == want })
	took := time.Since(began)
	for _, status := range statuses {
		m.h.check(m.session.AcknowledgeOperation(m.h.t.Context(), status))
	}
	return took
}
