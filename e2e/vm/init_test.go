package vm

import (
	"testing"

	"github.com/stowage/stowage/internal/testkit/vm"
)

// startInitialised returns a host that stowage init has set up.
func startInitialised(t *testing.T) host {
	t.Helper()
	return startWith(t, mesosStage(t), vm.Stage{
		Name:   "init",
		Files:  map[string]string{"/tmp/stowage.deb": vm.Package(t, version)},
		Script: "dpkg --install /tmp/stowage.deb; stowage init --master http://127.0.0.1:5050 --capacity 1GiB --timeout 4m",
	})
}

func TestInitSetsUpAHostAndCanBeRunAgain(t *testing.T) {
	h := startInitialised(t)
	h.Expect("systemctl is-enabled stowage stowage-scheduler; systemctl is-active stowage stowage-scheduler",
		"enabled\nenabled\nactive\nactive")
	// A reload can remove the cgroups of a container that is being launched, which Mesos then never lets go of.
	h.Expect("journalctl --output cat _PID=1 | grep -o '^Reloading\\|^Starting stowage.service' | tail -n 1", "Starting stowage.service")
	pid := h.pid("stowage")
	h.Run("stowage init --timeout 4m")
	if h.pid("stowage") != pid {
		t.Error("an init that changes nothing restarted the service")
	}
	h.Run("stowage init --port 5057 --timeout 4m; ss --listening --tcp --numeric | grep :5057")
	h.Run("stowage host renew")
	h.Run("stowage volume create first --size 16MiB")
	h.expectHealthy()
}
