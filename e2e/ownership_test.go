package e2e

import (
	"testing"

	"github.com/stowage/stowage/internal/testkit/testenv"
)

// An NFS server runs as root, and docs/nfs.md has users rely on this.
func TestRootsTasksLeaveTheOwnerOfAVolumesTopDirectory(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	h := startHost(t, "64MiB")
	h.Stowage("volume", "create", "media", "--size", "16MiB")
	h.Stowage("run", "--volume", "media:v", "--", "chown", "1000:1000", "v/")
	if owner := h.Stowage("run", "--volume", "media:v", "--", "stat", "-c", "%u:%g", "v/"); owner != "1000:1000\n" {
		t.Errorf("the next task of root finds the owner %s", owner)
	}
}
