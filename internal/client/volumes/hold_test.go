package volumes

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
)

const reserve = mesos.Offer_Operation_RESERVE

// volumeV makes a volume, and returns it as the master has it.
func (r *rig) volumeV() cluster.Disk {
	disk, _, err := r.Create(r.ctx, Request{Name: "v", Bytes: mib})
	r.must(err)
	return disk
}

// change replaces the volume in the provider's total, as a real provider does when it acts on a hold.
func (r *rig) change(to func(*mesos.Resource) *mesos.Resource) cluster.Disk {
	r.mu.Lock()
	total := r.total.List()
	old := total[slices.IndexFunc(total, (*mesos.Resource).IsPersistent)]
	fresh := to(naming.Unheld(old))
	r.must(r.total.Subtract(old))
	r.total.Add(fresh)
	r.updateState()
	r.mu.Unlock()
	var shown cluster.Disk
	r.eventually("the master shows the change", func() bool {
		v, err := r.look(r.ctx, "")
		r.must(err)
		shown, _ = v.disk(cluster.KeyOf(fresh))
		return shown.Same(fresh)
	})
	return shown
}

func (r *rig) hold(reason naming.Reason, until time.Time) cluster.Disk {
	return r.change(func(v *mesos.Resource) *mesos.Resource { return naming.Hold{Reason: reason, Until: until}.On(v, 1) })
}

// requestUntil starts a request, and returns once its progress says something. The function ends the request.
func (r *rig) requestUntil(progress string, volume cluster.Disk, reason naming.Reason) (interrupt func()) {
	ctx, cancel := context.WithCancel(r.ctx)
	c, reached, result := r.clientOver(nil), make(chan struct{}), make(chan error, 1)
	noticed := sync.OnceFunc(func() { close(reached) })
	c.Progress = func(doing string) {
		if strings.Contains(doing, progress) {
			noticed()
		}
	}
	go func() {
		_, err := c.request(ctx, volume, naming.Hold{Reason: reason})
		result <- err
	}()
	select {
	case <-reached:
	case err := <-result:
		r.Fatalf("the request ended with %v before it was %q", err, progress)
	}
	return func() { cancel(); <-result }
}

func TestALostHoldIsNotRepeatedTooSoonEvenByTheNextCommand(t *testing.T) {
	r := newRig(t, pool())
	volume := r.volumeV()
	r.script(reserve, dropped, dropped)
	start := time.Now()
	r.requestUntil("the master to show the request", volume, naming.Delete)()
	done := make(chan error, 1)
	go func() {
		_, err := r.request(r.ctx, volume, naming.Hold{Reason: naming.Delete})
		done <- err
	}()
	r.eventually("the third hold has arrived", func() bool { return r.count(reserve) == 2 })
	if taken := time.Since(start); taken < 2*quarantine {
		t.Errorf("three holds were sent within %s", taken)
	}
	r.hold(naming.Trash, time.Now().Add(time.Hour))
	r.must(<-done)
}

func TestAPoolIsLeftAloneAfterAReservationCrossedAnUpdate(t *testing.T) {
	r := newRig(t, pool())
	r.script(reserve, crossed)
	var racers sync.WaitGroup
	for _, name := range []string{"a", "b", "c"} {
		racers.Go(func() {
			if err := r.create(name, 1); err != nil {
				t.Error(err)
			}
		})
	}
	racers.Wait()
	r.wantNames("a", "b", "c")
	// Those that were sent with the first are dropped with it. Then come three steps for each volume.
	if gap := r.arrived[len(r.arrived)-9].Sub(r.arrived[0]); gap < quarantine {
		t.Errorf("the next operation came after %s", gap)
	}
}

func TestNoHoldIsSentOnAVolumeThatItsProviderIsAboutToChange(t *testing.T) {
	r := newRig(t, pool())
	r.volumeV()
	for reason, progress := range map[naming.Reason]string{
		naming.Withheld: "is withheld", naming.Delete: "to delete", naming.Undelete: "to undelete", naming.Purge: "to purge", naming.Trash: "time in the trash is up",
	} {
		r.requestUntil(progress, r.hold(reason, time.Now().Add(-time.Second)), naming.Purge)()
	}
	if holds := r.count(reserve) - 1; holds > 0 {
		t.Errorf("%d holds were sent", holds)
	}
}

func TestAPurgeSparesAVolumeThatWasUndeletedAfterItWasChosen(t *testing.T) {
	r := newRig(t, pool())
	r.volumeV()
	chosen := r.hold(naming.Trash, time.Now().Add(time.Hour))
	r.change(func(v *mesos.Resource) *mesos.Resource { return v })
	_, err := r.request(r.ctx, chosen, naming.Hold{Reason: naming.Purge})
	r.refused(err, "left alone")
	r.wantNames("v")
}

func TestAProviderWithoutATrashErasesOnlyWithPurge(t *testing.T) {
	r := newRig(t, pool())
	r.volumeV()
	_, err := removeAs(r.ctx, r.Client, "v", Removal{})
	r.refused(err, "add --purge")
	r.wantNames("v")
}

func TestTheOldestTrashThatSufficesIsChosen(t *testing.T) {
	var trash []cluster.Disk
	for i, megabytes := range []float64{10, 20, 100, 5} {
		hold := naming.Hold{Reason: naming.Trash, Since: time.Unix(int64(1+i), 0), Until: time.Now().Add(time.Hour)}
		trash = slices.Insert(trash, 0, cluster.Disk{Resource: hold.On(rawDisk(megabytes, "", "id"), 1)})
	}
	for lacking, want := range map[float64][]float64{5: {10}, 15: {20}, 30: {10, 20}, 100: {100}, 105: {10, 100}, 135: {10, 20, 100, 5}, 136: nil} {
		var got []float64
		for _, d := range oldestThatSuffice(trash, mesos.QuantityOf(lacking)) {
			got = append(got, d.Quantity().Float())
		}
		if !slices.Equal(got, want) {
			t.Errorf("for %v MB: got %v, want %v", lacking, got, want)
		}
	}
}
