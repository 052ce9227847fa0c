package e2e

import (
	"context"
	"os"
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// marathon treats disks as Marathon does. It has no capabilities, so it sees the old format of reservations. It never
// sends CREATE_DISK, and gives its operations no IDs. It takes a whole, unreserved MOUNT disk of its profile with one
// ACCEPT of RESERVE and CREATE, and hands it back with one of DESTROY and UNRESERVE.
type marathon struct {
	cli
	session *framework.Session
	// app is what an app asks for under "persistent".
	app marathonVolume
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
	c.t.Cleanup(session.Close)
	return &marathon{cli: c, session: session, app: app}
}

// accept declines offers until one has a disk that it wants, and applies the operations for that disk.
func (m *marathon) accept(
	wants func(*mesos.Resource) bool, build func(*mesos.Offer, *mesos.Resource) []*mesos.Offer_Operation,
) (disk *mesos.Resource) {
	m.t.Helper()
	ctx := m.t.Context()
	testenv.Must(m.t, m.session.Revive(ctx))
	m.until("an offer", func(event *schedulerpb.Event) bool {
		for _, offer := range event.GetOffers().GetOffers() {
			ids := []*mesos.OfferID{offer.GetId()}
			runnable := slices.ContainsFunc(offer.GetResources(), func(r *mesos.Resource) bool { return r.GetName() == "cpus" })
			if i := slices.IndexFunc(offer.GetResources(), wants); i >= 0 && runnable && disk == nil {
				disk = offer.GetResources()[i]
				testenv.Must(m.t, m.session.Suppress(ctx))
				testenv.Must(m.t, m.session.Accept(ctx, ids, 0, build(offer, disk)...))
			} else {
				testenv.Must(m.t, m.session.Decline(ctx, ids, time.Second))
			}
		}
		return disk != nil
	})
	return disk
}

func (m *marathon) until(what string, enough func(*schedulerpb.Event) bool) {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), testenv.Patience)
	defer cancel()
	for {
		select {
		case event, open := <-m.session.Events():
			if !open {
				m.t.Fatal(m.session.Err())
			}
			if testenv.Must(m.t, m.session.AcknowledgeTask(ctx, event.GetUpdate().GetStatus())); enough(event) {
				return
			}
		case <-ctx.Done():
			m.t.Fatal("Marathon waited in vain for ", what)
		}
	}
}

// take makes a persistent volume, and returns the ID of its disk.
func (m *marathon) take(instance string) string {
	m.t.Helper()
	return m.accept(func(r *mesos.Resource) bool {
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
	}).VolumeID()
}

func volumeOfInstance(instance string) func(*mesos.Resource) bool {
	return func(r *mesos.Resource) bool { return r.GetDisk().GetPersistence().GetId() == instance }
}

// run runs a script on an instance's volume, which it finds at data, and returns what it printed.
func (m *marathon) run(instance, script string) string {
	m.t.Helper()
	output := m.WriteFile("marathon.out", "")
	m.accept(volumeOfInstance(instance), func(offer *mesos.Offer, volume *mesos.Resource) []*mesos.Offer_Operation {
		return []*mesos.Offer_Operation{{
			Type: mesos.Offer_Operation_LAUNCH.Enum(),
			Launch: &mesos.Offer_Operation_Launch{TaskInfos: []*mesos.TaskInfo{{
				Name: &instance, TaskId: &mesos.TaskID{Value: new(instance + time.Now().Format("150405.000000"))},
				AgentId:   offer.GetAgentId(),
				Resources: []*mesos.Resource{mesos.Scalar("cpus", 0.1), mesos.Scalar("mem", 32), volume},
				Command:   &mesos.CommandInfo{Value: new("(" + script + ") > " + output)},
			}}},
		}}
	})
	m.until("its task", func(event *schedulerpb.Event) bool {
		status := event.GetUpdate().GetStatus()
		if status != nil && status.GetState().Terminal() && status.GetState() != mesos.TaskState_TASK_FINISHED {
			m.t.Fatalf("the task ended with %v", status)
		}
		for _, offer := range event.GetOffers().GetOffers() {
			testenv.Must(m.t, m.session.Decline(m.t.Context(), []*mesos.OfferID{offer.GetId()}, time.Second))
		}
		return status.GetState() == mesos.TaskState_TASK_FINISHED
	})
	text, err := os.ReadFile(output)
	testenv.Must(m.t, err)
	return string(text)
}

func (m *marathon) handBack(instance string) {
	m.t.Helper()
	m.accept(volumeOfInstance(instance), func(_ *mesos.Offer, volume *mesos.Resource) []*mesos.Offer_Operation {
		reserved := volume.Clone()
		reserved.Disk.Persistence, reserved.Disk.Volume = nil, nil
		return []*mesos.Offer_Operation{framework.Retreat(volume), {
			Type:      mesos.Offer_Operation_UNRESERVE.Enum(),
			Unreserve: &mesos.Offer_Operation_Unreserve{Resources: []*mesos.Resource{reserved}},
		}}
	})
}
