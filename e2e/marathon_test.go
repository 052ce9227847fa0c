package e2e

import (
	"context"
	"os"
	"os/user"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

// marathon treats disks as Marathon does. It has no capabilities, so it sees the old format of reservations. It never
// sends CREATE_DISK, and gives its operations no IDs. It takes a whole, unreserved MOUNT disk of its profile with one
// ACCEPT of RESERVE and CREATE, and hands it back with one of DESTROY and UNRESERVE.
type marathon struct {
	cli
	session *framework.Session
	// app is what an app asks for under "persistent".
	app marathonVolume
	// wish is what the next offer that can fulfil it is used for. All others are declined.
	wish atomic.Pointer[wish]
	// ended gets the last status of each task.
	ended chan *mesos.TaskStatus
}

type wish struct {
	wants func(*mesos.Resource) bool
	build func(*mesos.Offer, *mesos.Resource) []*mesos.Offer_Operation
}

type marathonVolume struct {
	Type, ProfileName string
	Size              float64
}

const marathonRole = "marathon"

func (c cli) startMarathon(app marathonVolume) *marathon {
	master, err := mesos.NewMasterClient(c.Master, nil)
	testenv.Must(c.t, err)
	me, err := user.Current()
	testenv.Must(c.t, err)
	session, err := framework.Subscribe(c.t.Context(), master, &mesos.FrameworkInfo{
		Name: new("marathon"), User: &me.Username, Role: new(marathonRole), Checkpoint: new(true),
	}, marathonRole)
	testenv.Must(c.t, err)
	m := &marathon{cli: c, session: session, app: app, ended: make(chan *mesos.TaskStatus, 100)}
	c.t.Cleanup(session.Close)
	go m.answer(c.t.Context())
	return m
}

// answer ignores the errors of its calls: the test then waits in vain for their effect.
func (m *marathon) answer(ctx context.Context) {
	for event := range m.session.Events() {
		status := event.GetUpdate().GetStatus()
		if _ = m.session.AcknowledgeTask(ctx, status); status != nil && status.GetState().Terminal() {
			m.ended <- status
		}
		for _, offer := range event.GetOffers().GetOffers() {
			ids, resources, w := []*mesos.OfferID{offer.GetId()}, offer.GetResources(), m.wish.Load()
			runnable := slices.ContainsFunc(resources, func(r *mesos.Resource) bool { return r.GetName() == "cpus" })
			if w == nil || !runnable || !slices.ContainsFunc(resources, w.wants) {
				_ = m.session.Decline(ctx, ids, time.Second)
				continue
			}
			_ = m.session.Suppress(ctx)
			_ = m.session.Accept(ctx, ids, 0, w.build(offer, resources[slices.IndexFunc(resources, w.wants)])...)
			m.wish.Store(nil)
		}
	}
}

// accept returns once it has applied the operations to an offer with a disk that it wants.
func (m *marathon) accept(w wish) {
	m.t.Helper()
	m.wish.Store(&w)
	testenv.Must(m.t, m.session.Revive(m.t.Context()))
	m.Eventually("an offer for Marathon", func() bool { return m.wish.Load() == nil })
}

// change is accept until an instance's volume exists, or does not. An offer may be rescinded, and an operation dropped.
func (m *marathon) change(instance string, exists bool, w wish) {
	m.t.Helper()
	var sent time.Time
	m.Eventually("the volume of "+instance, func() bool {
		operations := m.operate(&masterpb.Call{Type: masterpb.Call_GET_OPERATIONS.Enum()}).GetGetOperations()
		if slices.ContainsFunc(operations.GetOperations(), func(op *mesos.Operation) bool {
			return !op.GetLatestStatus().GetState().Terminal()
		}) {
			return false
		}
		done := exists == slices.ContainsFunc(m.disksOnMaster(), func(d string) bool {
			return strings.HasSuffix(d, " "+instance)
		})
		if !done && time.Since(sent) > 2*framework.HoldRetry {
			m.accept(w)
			sent = time.Now()
		}
		return done
	})
}

func (m *marathon) take(instance string) {
	m.t.Helper()
	m.change(instance, true, wish{func(r *mesos.Resource) bool {
		size := r.GetScalar().GetValue()
		return strings.EqualFold(r.Source().GetType().String(), m.app.Type) && r.Upgraded().LastReservation() == nil &&
			r.Source().GetProfile() == m.app.ProfileName && size >= m.app.Size && size == float64(int64(size))
	}, func(_ *mesos.Offer, disk *mesos.Resource) []*mesos.Offer_Operation {
		reserved := disk.Clone()
		reserved.Role, reserved.Reservation = new(marathonRole), &mesos.Resource_ReservationInfo{
			Labels: mesos.LabelsOf(map[string]string{"marathon_task_id": instance}),
		}
		volume := framework.MountedAt(reserved, "data")
		volume.Disk.Persistence = &mesos.Resource_DiskInfo_Persistence{Id: &instance}
		return []*mesos.Offer_Operation{
			{
				Type:    mesos.Offer_Operation_RESERVE.Enum(),
				Reserve: &mesos.Offer_Operation_Reserve{Resources: []*mesos.Resource{reserved}},
			},
			{
				Type:   mesos.Offer_Operation_CREATE.Enum(),
				Create: &mesos.Offer_Operation_Create{Volumes: []*mesos.Resource{volume}},
			},
		}
	}})
}

func volumeOfInstance(instance string) func(*mesos.Resource) bool {
	return func(r *mesos.Resource) bool { return r.GetDisk().GetPersistence().GetId() == instance }
}

// run runs a script on an instance's volume, which it finds at data, and returns what it printed.
func (m *marathon) run(instance, script string) string {
	m.t.Helper()
	output := m.WriteFile("marathon.out", "")
	launch := wish{volumeOfInstance(instance), func(offer *mesos.Offer, volume *mesos.Resource) []*mesos.Offer_Operation {
		return []*mesos.Offer_Operation{{
			Type: mesos.Offer_Operation_LAUNCH.Enum(),
			Launch: &mesos.Offer_Operation_Launch{TaskInfos: []*mesos.TaskInfo{{
				Name: &instance, TaskId: &mesos.TaskID{Value: new(instance + time.Now().Format("150405.000000"))},
				AgentId:   offer.GetAgentId(),
				Resources: []*mesos.Resource{mesos.Scalar("cpus", 0.1), mesos.Scalar("mem", 32), volume},
				Command:   &mesos.CommandInfo{Value: new("(" + script + ") > " + output)},
			}}},
		}}
	}}
	m.Eventually("the task to finish", func() bool {
		m.accept(launch)
		m.Eventually("the task to end", func() bool { return len(m.ended) > 0 })
		status := <-m.ended
		if state := status.GetState(); state == mesos.TaskState_TASK_FAILED || state == mesos.TaskState_TASK_ERROR {
			m.t.Fatalf("the task ended with %v", status)
		}
		return status.GetState() == mesos.TaskState_TASK_FINISHED
	})
	text, err := os.ReadFile(output)
	testenv.Must(m.t, err)
	return string(text)
}

func (m *marathon) handBack(instance string) {
	m.t.Helper()
	release := func(_ *mesos.Offer, volume *mesos.Resource) []*mesos.Offer_Operation {
		reserved := volume.Clone()
		reserved.Disk.Persistence, reserved.Disk.Volume = nil, nil
		return []*mesos.Offer_Operation{framework.Retreat(volume), {
			Type:      mesos.Offer_Operation_UNRESERVE.Enum(),
			Unreserve: &mesos.Offer_Operation_Unreserve{Resources: []*mesos.Resource{reserved}},
		}}
	}
	m.change(instance, false, wish{volumeOfInstance(instance), release})
}
