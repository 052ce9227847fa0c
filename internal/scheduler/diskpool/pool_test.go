package diskpool

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
)

// rig is the pool "apps" of 16 MiB disks, and one host, with no master.
type rig struct {
	*pool
	t    *testing.T
	host *cluster.Host
	now  time.Time
}

func newRig(t *testing.T, spare int, role string) *rig {
	store, err := checkpoint.Open(filepath.Join(t.TempDir(), "db"))
	testenv.Must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	log, _ := test.NewNullLogger()
	k, err := Load(&cluster.Cluster{Owner: framework.Owner{Role: "storage"}}, store, log)
	testenv.Must(t, err)
	_, err = k.Apply(schedulerapi.ApplyPools{Specs: []spec.DiskPool{
		{Name: "apps", Profile: "default", Size: 16 << 20, Spare: spare, Role: role},
	}})
	testenv.Must(t, err)
	return &rig{pool: k.pools["apps"], t: t, now: time.Now(), host: &cluster.Host{
		ID: &mesos.AgentID{Value: new("agent")}, Name: "host", Connected: true,
		Providers: []*cluster.Provider{{Info: &mesos.ResourceProviderInfo{}}},
	}}
}

// disk is a MOUNT disk or, without an ID, space in a pool.
func disk(id string, mib float64, reservations ...*mesos.Resource_ReservationInfo) *mesos.Resource {
	r := mesos.Scalar("disk", mib)
	r.ProviderId, r.Reservations = &mesos.ResourceProviderID{Value: new("provider")}, reservations
	source := &mesos.Resource_DiskInfo_Source{Type: mesos.Resource_DiskInfo_Source_RAW.Enum(), Profile: new("default")}
	if r.Disk = (&mesos.Resource_DiskInfo{Source: source}); id != "" {
		source.Type, source.Id = mesos.Resource_DiskInfo_Source_MOUNT.Enum(), &id
	}
	return r
}

func reservation(role, pool string) *mesos.Resource_ReservationInfo {
	return framework.Owner{}.Reservation(role, mesos.LabelsOf(map[string]string{poolLabel: pool}))
}

func (r *rig) made(id string) {
	testenv.Must(r.t, r.ended("agent", &mesos.OperationStatus{
		State: mesos.OperationState_OPERATION_FINISHED.Enum(), ConvertedResources: []*mesos.Resource{disk(id, 16)},
	}, r.now))
}

// restart goes on from what is stored.
func (r *rig) restart() {
	k, err := Load(r.cluster, r.store, r.log)
	testenv.Must(r.t, err)
	r.pool = k.pools["apps"]
}

// want checks the steps for an offer of all that the host has, and returns them.
func (r *rig) want(want string, resources ...*mesos.Resource) (steps []*mesos.Offer_Operation) {
	r.t.Helper()
	r.host.Providers[0].Resources = resources
	work, done, err := r.review(survey{at: r.now, revision: r.revision, hosts: []*cluster.Host{r.host}})
	testenv.Must(r.t, err)
	var got []string
	if s := work["agent"]; s != nil {
		offered := &mesos.ResourceSet{}
		offered.Add(resources...)
		steps = s.steps(offered, r.cluster.Owner, r.role())
	}
	for _, step := range steps {
		from := step.Consumed()[0]
		got = append(got, fmt.Sprint(step.GetType(), " ", from.VolumeID(), from.GetScalar().GetValue()))
	}
	if done {
		got = append(got, "done")
	}
	if strings.Join(got, ", ") != want {
		r.t.Fatalf("got %q, want %q", got, want)
	}
	return steps
}

func TestOnlyThePoolsOwnUntakenDisksAreRemoved(t *testing.T) {
	r := newRig(t, 0, "")
	for _, id := range []string{"spare", "reserved", "volume", "running", "forged"} {
		r.made(id)
	}
	r.restart()
	volume := disk("volume", 16)
	volume.Disk.Persistence = &mesos.Resource_DiskInfo_Persistence{Id: new("v")}
	r.host.Allocated = []*mesos.Resource{disk("running", 16)}
	r.want("DESTROY_DISK spare16", disk("foreign", 16), disk("spare", 16), volume, disk("running", 16),
		disk("reserved", 16, reservation("tenant", "")), disk("forged", 16, reservation("tenant", "apps")))
}

func TestADiskThatWasOnceNotThePoolsIsNeverRemoved(t *testing.T) {
	r := newRig(t, 0, "")
	r.made("a")
	raw := disk("a", 16)
	raw.Source().Type = mesos.Resource_DiskInfo_Source_RAW.Enum()
	r.want("", raw)
	r.restart()
	r.want("", disk("a", 16))

	r.made("b")
	moved := disk("b", 16)
	moved.ProviderId.Value = new("new")
	r.want("", moved)
	r.want("", disk("b", 16))
}

func TestAnOperationIsNotRepeatedUntilItIsKnownToBeLost(t *testing.T) {
	r := newRig(t, 3, "")
	space := disk("", 40)
	testenv.Must(t, r.begin("agent", r.want("CREATE_DISK 16, CREATE_DISK 16", space)))
	r.restart()
	r.want("", space)
	// Time in which the provider is away does not count.
	r.now = r.now.Add(time.Hour)
	r.want("")
	r.want("", space)
	r.now = r.now.Add(lostAfter)
	r.want("", space)
	r.now = r.now.Add(retryAfter + time.Second)
	r.want("CREATE_DISK 16, CREATE_DISK 16", space)
	r.want("CREATE_DISK 16", space, disk("stray", 16), disk("another", 16), disk("larger", 32))
}

func TestARoleIsReservedFirstAndReleasedLast(t *testing.T) {
	r := newRig(t, 2, "team/a")
	ours := reservation("team/a", "apps")
	r.want("", disk("", 99, reservation("team/a", "another")))
	r.want("RESERVE 32", disk("", 99))
	r.want("CREATE_DISK 16, CREATE_DISK 16", disk("", 67), disk("", 32, ours))
	r.want("UNRESERVE 8", disk("", 91), disk("", 8, ours))
	for role, want := range map[string]string{"team": "RESERVE 16", "team/a": "CREATE_DISK 16", "team/b": ""} {
		r.host.Providers[0].Info.DefaultReservations = []*mesos.Resource_ReservationInfo{reservation(role, "")}
		r.want(want, disk("", 20, reservation(role, "")))
	}
}

func TestARemovalWaitsForDisksOutOfSight(t *testing.T) {
	r := newRig(t, 1, "")
	r.made("a")
	remove := func(force bool) {
		_, err := r.Remove(schedulerapi.Target{Name: "apps", Force: force})
		testenv.Must(t, err)
	}
	remove(false)
	r.want("DESTROY_DISK a16", disk("a", 16))
	r.want("")
	r.host.Connected = false
	r.want("", disk("a", 16))
	remove(true)
	r.want("done", disk("a", 16))
}

func TestAHostWhoseLabelsCannotBeReadKeepsItsSpares(t *testing.T) {
	r := newRig(t, 1, "")
	r.Spec.Placement.Label = "ssd"
	r.made("a")
	r.want("", disk("a", 16), disk("", 99))
}
