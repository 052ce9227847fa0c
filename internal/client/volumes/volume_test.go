package volumes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

const (
	dropped = mesos.OperationState_OPERATION_DROPPED
	failed  = mesos.OperationState_OPERATION_FAILED
	pending = mesos.OperationState_OPERATION_PENDING

	createDisk  = mesos.Offer_Operation_CREATE_DISK
	destroyDisk = mesos.Offer_Operation_DESTROY_DISK
)

func pool() *mesos.Resource { return rawDisk(1024, "default", "") }

func TestEveryKindOfPoolIsLeftAsItWasFound(t *testing.T) {
	for name, test := range map[string]struct {
		pool *mesos.Resource
		role string
	}{
		"unreserved": {pool(), "storage"},
		"static":     {rawDisk(1024, "default", "", reservation(mesos.Resource_ReservationInfo_STATIC, "storage")), "storage/volumes"},
		"dynamic":    {rawDisk(1024, "default", "", reservation(mesos.Resource_ReservationInfo_DYNAMIC, "storage")), "storage/volumes"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, test.pool)
			r.hoard("storage")
			disk, changed, err := r.Create(r.ctx, Request{Name: "v", Bytes: 63*mib + 1})
			r.must(err)
			if !changed || disk.Bytes() != 64*mib || disk.GetDisk().GetPersistence().GetId() != "v" ||
				disk.LastReservation().GetRole() != test.role {
				t.Fatalf("changed is %t, and the volume is %s", changed, disk.Describe())
			}
			r.wantNames("v")
			r.must(remove(r.ctx, r.Client, "v"))
			r.wantPristine()
			if left := r.frameworks(); len(left) != 1 {
				t.Fatalf("frameworks besides the hoarder are left: %v", left)
			}
		})
	}
}

// guillotine lets so many calls through, and then acts like the death of the process.
type guillotine struct {
	left atomic.Int64
	drop context.CancelFunc
}

func (g *guillotine) RoundTrip(request *http.Request) (*http.Response, error) {
	if g.left.Add(-1) < 0 {
		g.drop()
		return nil, errors.New("killed")
	}
	return http.DefaultTransport.RoundTrip(request)
}

// killedAfter runs a command that dies at a given call, and reports whether it did.
func (r *rig) killedAfter(calls int, command func(context.Context, *Client) error) bool {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	g := &guillotine{drop: cancel}
	g.left.Store(int64(calls))
	err := command(ctx, r.clientOver(g))
	if g.left.Load() >= 0 {
		r.must(err)
	}
	return g.left.Load() < 0
}

func createV(ctx context.Context, c *Client) error {
	_, _, err := c.Create(ctx, Request{Name: "v", Bytes: 64 * mib})
	return err
}

func removeV(ctx context.Context, c *Client) error {
	if err := remove(ctx, c, "v"); err != nil && !strings.Contains(err.Error(), `no volume "v"`) {
		return err
	}
	return nil
}

func TestACommandKilledAtAnyCallIsFinishedByItsRerun(t *testing.T) {
	r := newRig(t, pool())
	for calls := 0; ; calls++ {
		createDied := r.killedAfter(calls, createV)
		r.must(createV(r.ctx, r.Client))
		r.wantNames("v")
		removeDied := r.killedAfter(calls, removeV)
		r.must(removeV(r.ctx, r.Client))
		r.eventually("the last step of the removal has arrived", func() bool {
			return r.count(mesos.Offer_Operation_UNRESERVE) > calls
		})
		r.wantPristine()
		if made := r.count(createDisk); made != calls+1 {
			t.Fatalf("%d disks were made in %d rounds", made, calls+1)
		}
		if !createDied && !removeDied {
			break
		}
	}
	if left := r.frameworks(); len(left) > 0 {
		t.Fatalf("frameworks are left: %v", left)
	}
}

func TestACreateKilledAtAnyCallIsUndoneByRemove(t *testing.T) {
	r := newRig(t, pool())
	for calls := 0; r.killedAfter(calls, createV); calls++ {
		r.must(removeV(r.ctx, r.Client))
		r.wantPristine()
	}
}

func TestAnInterruptedCommandKeepsItsFrameworkWhileADiskOperationIsPending(t *testing.T) {
	r := newRig(t, pool())
	r.script(createDisk, pending)
	ctx, interrupt := context.WithCancel(r.ctx)
	result := make(chan error, 1)
	go func() { result <- createV(ctx, r.Client) }()
	r.awaitHeld()
	interrupt()
	r.refused(<-result, "canceled")

	rerun, waiting := r.clientOver(nil), make(chan struct{})
	noticed := sync.OnceFunc(func() { close(waiting) })
	rerun.Progress = func(doing string) {
		if strings.Contains(doing, "earlier CREATE_DISK") {
			noticed()
		}
	}
	go func() { result <- createV(r.ctx, rerun) }()
	<-waiting
	volumes, err := r.Cluster.Volumes(r.ctx, cluster.Disks(r.hosts()))
	r.must(err)
	if len(r.frameworks()) != 2 || len(volumes) != 1 || volumes[0].State != cluster.StateCreating {
		t.Fatalf("the frameworks are %v, and the volumes %v", r.frameworks(), volumes)
	}
	r.release()
	r.must(<-result)
	r.wantNames("v")
	if len(r.frameworks()) != 0 || r.count(createDisk) != 1 {
		t.Fatalf("%d disks were made, and the frameworks are %v", r.count(createDisk), r.frameworks())
	}
}

func TestAProviderThatGoesAwayInMidOperationIsWaitedFor(t *testing.T) {
	r := newRig(t, pool())
	for kind, command := range []func(context.Context, *Client) error{createV, removeV} {
		r.script([]mesos.Offer_Operation_Type{createDisk, destroyDisk}[kind], pending)
		c, waiting, result := r.clientOver(nil), make(chan struct{}), make(chan error, 1)
		noticed := sync.OnceFunc(func() { close(waiting) })
		c.Progress = func(doing string) {
			if strings.Contains(doing, "provider to come back") {
				noticed()
			}
		}
		go func() { result <- command(r.ctx, c) }()
		r.awaitHeld()
		r.disconnect()
		select {
		case <-waiting:
		case err := <-result:
			t.Fatalf("the command ended, with %v, while it could not see its disk", err)
		}
		r.connect()
		r.release()
		r.must(<-result)
	}
	r.wantPristine()
}

func TestDroppedOperationsAreRepeated(t *testing.T) {
	r := newRig(t, pool())
	for kind := range activities {
		r.script(kind, dropped, dropped)
	}
	r.must(r.create("v", 64))
	r.wantNames("v")
	r.must(remove(r.ctx, r.Client, "v"))
	r.wantPristine()
}

func TestAFailedCreateReleasesTheName(t *testing.T) {
	r := newRig(t, pool())
	r.script(createDisk, failed)
	r.refused(r.create("v", 64), "the plugin says no")
	r.wantPristine()
}

func TestAFailedRemoveKeepsTheNameAndCanBeRepeated(t *testing.T) {
	r := newRig(t, pool())
	r.must(r.create("v", 64))
	r.script(mesos.Offer_Operation_DESTROY, failed)
	r.script(destroyDisk, failed)
	r.refused(remove(r.ctx, r.Client, "v"), "DESTROY failed")
	r.wantNames("v")
	r.refused(remove(r.ctx, r.Client, "v"), "DESTROY_DISK failed")
	r.must(remove(r.ctx, r.Client, "v"))
	r.wantPristine()
}

func TestRacingCommandsMakeOneVolumeForEachName(t *testing.T) {
	r := newRig(t, pool())
	var racers sync.WaitGroup
	var refusals atomic.Int32
	for i := range 8 {
		racers.Go(func() {
			// The racers for "same" agree; those for "odd" each want another size.
			err := errors.Join(r.create("same", 8), r.create(fmt.Sprint("own", i), 8), r.create("odd", int64(8+i)))
			if err != nil && strings.HasPrefix(err.Error(), `volume "odd" exists already`) {
				refusals.Add(1)
			} else if err != nil {
				t.Error(err)
			}
		})
	}
	racers.Wait()
	r.wantNames("same", "odd", "own0", "own1", "own2", "own3", "own4", "own5", "own6", "own7")
	if refusals.Load() != 7 || r.count(createDisk) != 10 {
		t.Fatalf("%d refusals and %d disks, want 7 and 10", refusals.Load(), r.count(createDisk))
	}
}

func TestRemoveSparesAVolumeThatTookTheNameAfterTheQuestion(t *testing.T) {
	r := newRig(t, pool())
	r.must(r.create("v", 64))
	agreed, err := r.Removable(r.ctx, []string{"v"}, Removal{Purge: true})
	r.must(err)
	r.must(remove(r.ctx, r.Client, "v"))
	r.must(r.create("v", 64))
	_, err = r.Remove(r.ctx, agreed[0], Removal{Purge: true})
	r.must(err)
	r.wantNames("v")
}

func TestRequestsThatCannotBeMetSayWhyAndChangeNothing(t *testing.T) {
	r := newRig(t, rawDisk(100, "fast", ""), rawDisk(200, "slow", ""), rawDisk(50, "", "old"),
		rawDisk(100, "theirs", "", reservation(mesos.Resource_ReservationInfo_STATIC, "other")))
	for want, request := range map[string]Request{
		"name one of these: fast, slow, theirs": {Name: "v", Bytes: mib},
		"the profiles are fast, slow, theirs":   {Name: "v", Bytes: mib, Profile: "fsat"},
		"the most is 100":                       {Name: "v", Bytes: 101 * mib, Profile: "fast"},
		"reserved for role other":               {Name: "v", Bytes: mib, Profile: "theirs"},
		`there is no host "nowhere"`:            {Name: "v", Bytes: mib, Host: "nowhere"},
		"must start with a letter":              {Name: "../v", Bytes: mib},
		`a volume with the ID "new"`:            {Name: "v", VolumeID: "new"},
		"cannot choose a --profile":             {Name: "v", VolumeID: "old"},
	} {
		_, _, err := r.Create(r.ctx, request)
		r.refused(err, want)
	}
	r.refused(remove(r.ctx, r.Client, "v"), `there is no volume "v"`)
	if r.wantPristine(); r.count(mesos.Offer_Operation_RESERVE) > 0 {
		t.Fatal("something was reserved")
	}
}

func TestImportNeverDeletesWhatItCouldNotFinish(t *testing.T) {
	r := newRig(t, pool(), rawDisk(50, "", "old"))
	request := Request{Name: "v", VolumeID: "old"}
	r.script(createDisk, failed)
	_, _, err := r.Create(r.ctx, request)
	r.refused(err, "the plugin says no")
	r.wantPristine()

	for calls := 0; r.count(mesos.Offer_Operation_RESERVE) < 2; calls++ {
		r.killedAfter(calls, func(ctx context.Context, c *Client) error {
			_, _, err := c.Create(ctx, request)
			return err
		})
		r.eventually("no operation is pending", func() bool {
			v, err := r.look(r.ctx, "v")
			return err == nil && v.pending == nil
		})
	}
	r.must(remove(r.ctx, r.Client, "v"))
	r.wantPristine()

	disk, _, err := r.Create(r.ctx, request)
	r.must(err)
	if disk.VolumeID() != "old" || disk.Source().GetProfile() != "default" || !disk.IsPersistent() {
		t.Fatalf("imported as %s", disk.Describe())
	}
	request.Name = "w"
	_, _, err = r.Create(r.ctx, request)
	r.refused(err, `is called "v" already`)
}

func TestABlockVolumeIsCompleteWithoutPersistence(t *testing.T) {
	r := newRig(t, pool())
	disk, _, err := r.Create(r.ctx, Request{Name: "v", Bytes: mib, Block: true})
	r.must(err)
	if disk.Source().GetType() != mesos.Resource_DiskInfo_Source_BLOCK {
		t.Fatalf("made %s", disk.Describe())
	}
	_, err = r.Client.Run(r.ctx, r.ctx, Program{Argv: []string{"true"}, Mounts: []Mount{{"v", "data"}}})
	r.refused(err, "block device")
	r.must(remove(r.ctx, r.Client, "v"))
	r.wantPristine()
}

func TestAnotherFrameworksVolumeKeepsItsNameUntilItIsGone(t *testing.T) {
	theirs := reservation(mesos.Resource_ReservationInfo_DYNAMIC, "storage")
	volume := framework.MountedAt(rawDisk(50, "", "theirs", theirs), "data")
	volume.Disk.Persistence = &mesos.Resource_DiskInfo_Persistence{Id: new("v")}
	volume.Source().Type, volume.Source().Profile = mesos.Resource_DiskInfo_Source_MOUNT.Enum(), new("default")
	volume.Source().Mount = &mesos.Resource_DiskInfo_Source_Mount{Root: new("./csi/mounts")}
	r := newRig(t, volume)
	r.script(destroyDisk, failed)
	r.refused(remove(r.ctx, r.Client, "v"), "DESTROY_DISK failed")
	r.must(remove(r.ctx, r.Client, "v"))
	r.initial = []*mesos.Resource{rawDisk(50, "default", "", theirs)}
	r.initial[0].ProviderId = r.id
	r.wantPristine()
}

func TestDrainWaitsForAPendingOperation(t *testing.T) {
	r := newRig(t, pool())
	r.script(createDisk, pending)
	created := make(chan error, 1)
	go func() { created <- r.create("v", 1) }()
	r.awaitHeld()
	host, waited := r.hosts()[0], ""
	r.must(r.Cluster.Drain(r.ctx, host, func(doing string) {
		if waited == "" {
			waited = doing
			r.release()
		}
	}))
	if waited != "waiting for a CREATE_DISK to finish" || r.count(mesos.Offer_Operation_CREATE) > 0 {
		t.Fatalf("drain was %q, and %d volumes were made after it", waited, r.count(mesos.Offer_Operation_CREATE))
	}
	r.refused(r.create("w", 1), "is drained")
	r.must(r.Cluster.Resume(r.ctx, host))
	r.must(<-created)
}

func TestACommandWaitsForAnEarlierOneOnItsNameAlone(t *testing.T) {
	r := newRig(t, pool())
	info := r.frameworkInfo("earlier", "root", volumeFailover)
	info.Labels = mesos.LabelsOf(map[string]string{naming.NameLabel: "v"})
	earlier, err := r.subscribe(r.ctx, info)
	r.must(err)
	r.must(r.create("w", 1))

	later, waited := r.clientOver(nil), false
	later.Progress = func(doing string) {
		if strings.Contains(doing, "another command") && !waited {
			waited = r.count(mesos.Offer_Operation_RESERVE) == 1
			earlier.Close()
		}
	}
	if r.must(createV(r.ctx, later)); !waited {
		t.Fatal("the later command did not wait for its turn")
	}
}

// secondLook calls then just before the second GET_AGENTS.
type secondLook struct {
	looks atomic.Int64
	then  func()
}

func (s *secondLook) RoundTrip(request *http.Request) (*http.Response, error) {
	body, _ := request.GetBody()
	encoded, _ := io.ReadAll(body)
	call := &masterpb.Call{}
	if request.URL.Path == string(mesos.OperatorAPI) && proto.Unmarshal(encoded, call) == nil &&
		call.GetType() == masterpb.Call_GET_AGENTS &&
		s.looks.Add(1) == 2 {
		s.then()
	}
	return http.DefaultTransport.RoundTrip(request)
}

func TestImportWaitsForAVolumeThatIsAboutToBeListed(t *testing.T) {
	r := newRig(t, pool(), rawDisk(50, "", "late"))
	r.disconnect()
	c := r.clientOver(&secondLook{then: r.connect})
	_, _, err := c.Create(r.ctx, Request{Name: "v", VolumeID: "late"})
	r.must(err)
}
