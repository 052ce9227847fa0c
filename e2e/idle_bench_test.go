package e2e

import (
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/stowage/stowage/internal/admin"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// usageOf adds up the keeper and the worker.
func (h host) usageOf(worker admin.Worker) (cpuSeconds, residentMiB, writtenBytes float64) {
	for _, pid := range []int{worker.KeeperPID, worker.PID} {
		proc, err := procfs.NewProc(pid)
		h.check(err)
		stat, err := proc.Stat()
		h.check(err)
		traffic, err := proc.IO()
		h.check(err)
		cpuSeconds += stat.CPUTime()
		residentMiB += float64(stat.ResidentMemory()) / (1 << 20)
		writtenBytes += float64(traffic.WriteBytes)
	}
	return cpuSeconds, residentMiB, writtenBytes
}

func BenchmarkIdleWith1000Volumes(b *testing.B) {
	const volumes, megabytesEach, window = 1000, 2, 30 * time.Second
	h := startHost(b, "2GiB")
	master, err := mesos.NewClient(h.Master, nil)
	h.check(err)
	session, err := framework.Subscribe(b.Context(), master, framework.Owner{Role: loadRole}.Info("load", "root", loadRole))
	h.check(err)
	defer session.Close()
	for made, asked := 0, false; made < volumes; {
		event := <-session.Events()
		if status := event.GetUpdateOperationStatus().GetStatus(); status != nil {
			if made++; status.GetState() != mesos.OperationState_OPERATION_FINISHED {
				b.Fatal(status)
			}
			h.check(session.AcknowledgeOperation(b.Context(), status))
		}
		for _, offer := range event.GetOffers().GetOffers() {
			for _, r := range offer.GetResources() {
				if !r.IsPool() || asked {
					continue
				}
				var ops []*mesos.Offer_Operation
				for range volumes {
					ops = append(ops, framework.WithID(createDisk(r.WithQuantity(mesos.QuantityOf(megabytesEach)))))
				}
				h.check(session.Accept(b.Context(), []*mesos.OfferID{offer.GetId()}, 0, ops...))
				asked = true
			}
		}
	}
	worker := h.awaitStatus("the worker", func(s admin.Status) bool { return s.Worker.PID != 0 }).Worker
	time.Sleep(3 * time.Second) // The last acknowledgements are written, and the burst's memory is handed back.
	cpuBefore, _, writtenBefore := h.usageOf(worker)
	for b.Loop() {
		time.Sleep(window)
	}
	cpu, resident, written := h.usageOf(worker)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*(cpu-cpuBefore)/b.Elapsed().Seconds(), "%-of-a-core")
	b.ReportMetric(resident, "resident-MiB")
	b.ReportMetric(written-writtenBefore, "bytes-written")
}
