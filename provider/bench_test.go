package provider

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

func (r *rig) create(disks int) {
	pool := r.state.GetResources()[0].WithQuantity(mesos.QuantityOfBytes(diskBytes)).AllocatedTo("role")
	for range disks {
		r.agent.events <- []Delivery{{Number: 1, Event: &resourceprovider.Event{
			Type: resourceprovider.Event_APPLY_OPERATION.Enum(),
			ApplyOperation: &resourceprovider.Event_ApplyOperation{
				FrameworkId: &mesos.FrameworkID{Value: new("framework")}, OperationUuid: mesos.NewUUID(), ResourceVersionUuid: r.state.GetResourceVersionUuid(),
				Info: &mesos.Offer_Operation{
					Type:       mesos.Offer_Operation_CREATE_DISK.Enum(),
					CreateDisk: &mesos.Offer_Operation_CreateDisk{Source: pool, TargetType: mesos.Resource_DiskInfo_Source_MOUNT.Enum()},
				},
			},
		}}}
	}
	for range disks {
		if status := <-r.agent.statuses; status.GetState() != mesos.OperationState_OPERATION_FINISHED {
			r.Fatal(status)
		}
	}
}

// reconcile returns once a listing has been used.
func (r *rig) reconcile() {
	r.must(r.runner.Enter(r.Context(), func() {
		q := &r.provider.survey.listing
		q.request()
		for q.requested || q.asking || q.answered {
			q.wake.Wait(r.runner, r.runner.Now().Add(time.Millisecond))
		}
	}))
}

func (r *rig) acknowledged() {
	r.must(r.runner.Enter(r.Context(), func() {
		for len(r.provider.ledger.Unacknowledged()) > 0 {
			turn.Sleep(r.runner, 10*time.Millisecond)
		}
		turn.Sleep(r.runner, 300*time.Millisecond)
	}))
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func BenchmarkCostByVolumeCount(outer *testing.B) {
	for _, volumes := range []int{10, 100, 1000, 10000} {
		each := func(name string, unit int, work func(*rig)) {
			outer.Run(fmt.Sprint(name, "/", volumes), func(inner *testing.B) {
				r := &rig{TB: inner, dir: inner.TempDir(), plugin: &instantPlugin{}}
				r.start()
				r.create(volumes)
				r.acknowledged()
				before := cpuTime()
				for inner.Loop() {
					work(r)
				}
				inner.ReportMetric(float64((cpuTime()-before).Nanoseconds())/float64(inner.N*unit), "cpu-ns/volume")
				inner.ReportMetric(float64(inner.Elapsed().Nanoseconds())/float64(inner.N*unit), "ns/volume")
				r.stop()
			})
		}
		each("burst", volumes, func(r *rig) {
			r.stop()
			r.dir, r.plugin = r.TempDir(), &instantPlugin{}
			r.start()
			r.create(volumes)
		})
		each("one more", 1, func(r *rig) { r.create(1) })
		each("reconcile", volumes, (*rig).reconcile)
		each("restart", volumes, func(r *rig) {
			r.stop()
			r.start()
		})
	}
}
