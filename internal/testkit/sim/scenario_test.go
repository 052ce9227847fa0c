package sim

import (
	"strings"
	"testing"
	"time"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/mesos"
)

const (
	finished = mesos.OperationState_OPERATION_FINISHED
	failed   = mesos.OperationState_OPERATION_FAILED
	dropped  = mesos.OperationState_OPERATION_DROPPED
	pending  = mesos.OperationState_OPERATION_PENDING

	mountDisk = mesos.Resource_DiskInfo_Source_MOUNT
)

// scenario is a scripted history. Every invariant is checked throughout, and a failure prints the trace.
type scenario struct {
	*world
	t testing.TB
}

// usual is a plugin that can do everything, with 1024 MB under the profile "fast".
func usual() setup {
	return setup{
		can: csiclient.Capabilities{
			CreateDelete:      true,
			ControllerPublish: true,
			ListVolumes:       true,
			GetCapacity:       true,
			Stage:             true,
			VolumeStats:       true,
		},
		capacityMB: 1024, interval: 10 * time.Second,
	}
}

// newScenario has not started the provider yet: rest does.
func newScenario(t testing.TB, s setup) scenario {
	w := newWorld(s, 1)
	w.tracing = true
	t.Cleanup(func() {
		w.tracing = false
		w.close()
		if w.violation != "" {
			t.Error(w.violation)
		}
		if t.Failed() {
			t.Log("\n" + strings.Join(w.trace, "\n"))
		}
	})
	return scenario{w, t}
}

// rest waits until all has finished, and Mesos' total agrees with the plugin.
func (s scenario) rest() scenario {
	s.t.Helper()
	if s.settle(); s.violation != "" {
		s.t.FailNow()
	}
	return s
}

// expect waits for an operation to end in the state, and returns its first converted resource, if any.
func (s scenario) expect(op *operation, want mesos.OperationState) *mesos.Resource {
	s.t.Helper()
	for deadline := s.now.Add(settlePatience); op.status == nil && s.violation == "" && s.now.Before(deadline); {
		s.wait(100 * time.Millisecond)
	}
	if op.state() != want {
		s.t.Fatalf("%s is %s (%s), want %s", op, op.state(), op.status.GetMessage(), want)
	}
	return append(op.status.GetConvertedResources(), nil)[0]
}

// pool is a piece of the profile's pool that has only the default reservation.
func (s scenario) pool(profile string, mb float64) *mesos.Resource {
	s.t.Helper()
	for _, r := range s.mesos.offer() {
		if r.IsPool() && r.Source().GetProfile() == profile && len(r.GetReservations()) == 1 {
			return r.WithQuantity(mesos.QuantityOf(mb))
		}
	}
	s.t.Fatalf("no pool %q is on offer", profile)
	return nil
}

// poolMB adds up the profile's pools in Mesos' total.
func (s scenario) poolMB(profile string) (mb float64) {
	for _, r := range s.mesos.total.List() {
		if r.IsPool() && r.Source().GetProfile() == profile {
			mb += r.Quantity().Float()
		}
	}
	return mb
}

// volume is the volume as it is on offer.
func (s scenario) volume(id string) *mesos.Resource {
	s.t.Helper()
	r := s.mesos.offered(id)
	if r == nil {
		s.t.Fatalf("%s is not in the total", id)
	}
	return r.AllocatedTo(role)
}

// newDisk makes a MOUNT disk of 64 MB.
func (s scenario) newDisk() *mesos.Resource {
	s.t.Helper()
	return s.expect(s.mesos.createDisk(s.pool("fast", 64), mountDisk, ""), finished)
}

// runTask reports whether a task could start on the volume. It has written a file and ended by then.
func (s scenario) runTask(volume *mesos.Resource) bool {
	l := s.mesos.launch(volume)
	for deadline := s.now.Add(settlePatience); !l.running && !l.ended && s.violation == "" && s.now.Before(deadline); {
		s.wait(100 * time.Millisecond)
	}
	s.mesos.endTask(l)
	return l.running
}

// withData makes a persistent volume that holds one file.
func (s scenario) withData() *mesos.Resource {
	s.t.Helper()
	volume := s.expect(s.mesos.persist(s.newDisk()), finished)
	if !s.runTask(volume) {
		s.t.Fatal("the task did not start")
	}
	return volume
}

// files counts the files on a volume.
func (s scenario) files(volume *mesos.Resource) int {
	return len(s.plugin.volumes[volume.VolumeID()].data)
}

func (s scenario) inject(f fault) { s.plugin.faults = append(s.plugin.faults, &f) }
