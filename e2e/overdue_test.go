package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
)

// Only real Mesos can show that its agent takes the keeper's answer, and goes on afterwards.
func TestALaunchFailsWhileItsProviderCannotRun(t *testing.T) {
	t.Parallel()
	testcluster.NeedMesos(t)
	h := startHostWithData(t)
	store, sound := h.loseStore()

	result := h.Try("run", "--volume", "v:data", "--", "true")
	if result.Code == 0 || !strings.Contains(result.Stderr, "publish") {
		t.Errorf("run gave %+v, want a failed publish", result)
	}
	h.check(os.Rename(sound, store))
	h.expectData("v", "precious")
	if h.subscribedAgain() {
		t.Error("the subscription was closed")
	}
}
