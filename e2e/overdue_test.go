package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/testcluster"
)

// Only real Mesos can show that its agent takes the keeper's answer, and goes on afterwards.
func TestALaunchFailsWhileItsProviderCannotRun(t *testing.T) {
	testcluster.NeedMesos(t)
	h := startHostWithData(t)
	store := h.dir.ProviderStore(localProvider)
	pid := h.workerAfter(0)
	h.check(os.Rename(store, store+".sound"))
	h.check(syscall.Kill(pid, syscall.SIGKILL))
	h.awaitReason("is missing")

	result := h.Try("run", "--volume", "v:data", "--", "true")
	if result.Code == 0 || !strings.Contains(result.Stderr, "publish") {
		t.Errorf("run gave %+v, want a failed publish", result)
	}
	h.check(os.Rename(store+".sound", store))
	h.expectData("v", "precious")
	if h.subscribedAgain() {
		t.Error("the subscription was closed")
	}
}
