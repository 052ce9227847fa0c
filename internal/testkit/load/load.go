// Package load is a framework that keeps disks going round: CREATE_DISK, CREATE, DESTROY, DESTROY_DISK.
package load

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// DiskMB is the size of each disk.
const DiskMB = 16

// Options say where the load goes, and how many operations a second it sends at most.
type Options struct {
	Master, Role string
	PerSecond    int
	// Patience is how long the last operations may take.
	Patience time.Duration
}

// Report counts the operations by their last state.
type Report struct {
	States    map[mesos.OperationState]int
	PerSecond float64
}

type load struct {
	Options
	session *framework.Session
	offers  map[string]*mesos.Offer
	// outcomes maps each operation sent to its state.
	outcomes map[string]mesos.OperationState
	open     int
	began    time.Time
	// winding means that no new disk is made.
	winding bool
}

// Start returns a function that winds the load down. The framework stays connected until ctx ends.
func Start(ctx context.Context, options Options) (finish func() (Report, error), err error) {
	master, err := mesos.NewClient(options.Master, nil)
	if err != nil {
		return nil, err
	}
	session, err := framework.Subscribe(ctx, master, framework.Owner{Role: options.Role}.Info("load", "root", options.Role))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, session.Close)
	l := &load{
		Options:  options,
		session:  session,
		offers:   map[string]*mesos.Offer{},
		outcomes: map[string]mesos.OperationState{},
		began:    time.Now(),
	}
	stop, done := make(chan struct{}), make(chan error, 1)
	report := Report{States: map[mesos.OperationState]int{}}
	go func() { done <- l.run(ctx, stop, &report.PerSecond) }()
	return func() (Report, error) {
		close(stop)
		err := <-done
		for _, state := range l.outcomes {
			report.States[state]++
		}
		return report, err
	}, nil
}

func (l *load) run(ctx context.Context, stop <-chan struct{}, rate *float64) (err error) {
	var giveUp <-chan time.Time
	for tick := time.Tick(2 * time.Second / time.Duration(l.PerSecond)); err == nil && (!l.winding || l.open > 0); {
		select {
		case event, ok := <-l.session.Events():
			if !ok {
				return l.session.Err()
			}
			err = l.handle(ctx, event)
		case <-tick:
			err = l.act(ctx)
		case <-stop:
			*rate = float64(len(l.outcomes)) / time.Since(l.began).Seconds()
			stop, l.winding, giveUp = nil, true, time.After(l.Patience)
		case <-giveUp:
			return fmt.Errorf("%d operations never got a status", l.open)
		}
	}
	return err
}

func (l *load) handle(ctx context.Context, event *schedulerpb.Event) error {
	for _, offer := range event.GetOffers().GetOffers() {
		l.offers[offer.GetId().GetValue()] = offer
	}
	delete(l.offers, event.GetRescind().GetOfferId().GetValue())
	status := event.GetUpdateOperationStatus().GetStatus()
	if !status.GetState().Terminal() {
		return nil
	}
	id := status.GetOperationId().GetValue()
	switch was := l.outcomes[id]; {
	case !was.Terminal():
		l.open--
	case was != status.GetState():
		return fmt.Errorf("operation %s was %s, and is now %s", id, was, status.GetState())
	}
	if l.outcomes[id] = status.GetState(); status.GetState() == mesos.OperationState_OPERATION_FAILED {
		return errors.New(status.GetMessage())
	}
	return l.session.AcknowledgeOperation(ctx, status)
}

func (l *load) act(ctx context.Context) error {
	if l.winding {
		return nil
	}
	due := int(time.Since(l.began).Seconds()*float64(l.PerSecond)) - len(l.outcomes)
	var ids []*mesos.OfferID
	var ops []*mesos.Offer_Operation
	for _, offer := range l.offers {
		ids = append(ids, offer.GetId())
		for _, r := range offer.GetResources() {
			if r.ProviderId != nil && len(ops) < due {
				ops = append(ops, l.nextSteps(r, due-len(ops))...)
			}
		}
	}
	if len(ops) > 0 {
		for _, op := range ops {
			l.outcomes[framework.WithID(op).GetId().GetValue()] = mesos.OperationState_OPERATION_PENDING
		}
		l.open += len(ops)
		clear(l.offers)
		if err := l.session.Accept(ctx, ids, 0, ops...); err != nil {
			return err
		}
	}
	return l.session.Revive(ctx, l.Role)
}

func (l *load) nextSteps(r *mesos.Resource, wanted int) (ops []*mesos.Offer_Operation) {
	switch {
	case r.IsPool() && r.LastReservation() == nil:
		r = r.Clone()
		r.Reservations = []*mesos.Resource_ReservationInfo{
			{Type: mesos.Resource_ReservationInfo_DYNAMIC.Enum(), Role: new(l.Role)},
		}
		ops = append(
			ops,
			&mesos.Offer_Operation{
				Type:    mesos.Offer_Operation_RESERVE.Enum(),
				Reserve: &mesos.Offer_Operation_Reserve{Resources: []*mesos.Resource{r}},
			},
		)
	case r.IsPool():
		size := mesos.QuantityOf(DiskMB)
		for range min(int(r.Quantity()/size), (wanted+3)/4) {
			ops = append(ops, CreateDisk(r.WithQuantity(size)))
		}
	case r.IsPersistent():
		ops = append(
			ops,
			&mesos.Offer_Operation{
				Type:    mesos.Offer_Operation_DESTROY.Enum(),
				Destroy: &mesos.Offer_Operation_Destroy{Volumes: []*mesos.Resource{r}},
			},
		)
	case rand.N(2) == 0:
		r = r.Clone()
		r.Disk.Persistence = &mesos.Resource_DiskInfo_Persistence{Id: new(mesos.NewUUID().Text())}
		r.Disk.Volume = &mesos.Volume{ContainerPath: new("data"), Mode: mesos.Volume_RW.Enum()}
		ops = append(
			ops,
			&mesos.Offer_Operation{
				Type:   mesos.Offer_Operation_CREATE.Enum(),
				Create: &mesos.Offer_Operation_Create{Volumes: []*mesos.Resource{r}},
			},
		)
	default:
		ops = append(
			ops,
			&mesos.Offer_Operation{
				Type:        mesos.Offer_Operation_DESTROY_DISK.Enum(),
				DestroyDisk: &mesos.Offer_Operation_DestroyDisk{Source: r},
			},
		)
	}
	return ops
}

// CreateDisk returns the operation that makes a MOUNT disk of a part of a pool.
func CreateDisk(source *mesos.Resource) *mesos.Offer_Operation {
	return &mesos.Offer_Operation{
		Type: mesos.Offer_Operation_CREATE_DISK.Enum(),
		CreateDisk: &mesos.Offer_Operation_CreateDisk{
			Source:     source,
			TargetType: mesos.Resource_DiskInfo_Source_MOUNT.Enum(),
		},
	}
}
