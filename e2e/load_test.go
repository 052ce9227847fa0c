package e2e

import (
	"testing"

	"github.com/stowage/stowage/internal/testkit/load"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
)

const loadRole = "load"

// startLoad returns a function that winds the load down, and counts its operations by state.
func startLoad(t *testing.T, c *testcluster.Cluster) (finish func() (map[mesos.OperationState]int, float64)) {
	stop, err := load.Start(t.Context(),
		load.Options{Master: c.Master, Role: loadRole, PerSecond: 50, Patience: testenv.Patience})
	testenv.Must(t, err)
	return func() (map[mesos.OperationState]int, float64) {
		report, err := stop()
		if err != nil {
			t.Error(err)
		}
		return report.States, report.PerSecond
	}
}
