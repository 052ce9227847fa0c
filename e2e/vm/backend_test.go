package vm

import (
	"testing"

	"github.com/stowage/stowage/internal/testkit/vm"
)

// Root has CAP_SYS_RESOURCE here, so a mounted ext4 grows. The kernel also leaves a loop device's sectors small.
func TestBackendsOnDebiansKernel(t *testing.T) {
	vm.Start(t).GoTest("./internal/storage/plugin",
		"-test.run=^Test(BackendGrowsInUse|BackendCloneIs|GrownImage|SectorSizes|Sanity)/(copied-ext4|shared-xfs)")
}
