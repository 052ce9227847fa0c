package worker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stowage/stowage/internal/api/node"
)

// unexplainedFailures holds the CSI calls whose last answer was an error that a denied device could have caused.
type unexplainedFailures struct {
	mu    sync.Mutex
	calls map[string]bool
}

// observe adds to a csiclient.Options.Observe.
func (u *unexplainedFailures) observe(next func(string) func(error)) func(string) func(error) {
	u.calls = map[string]bool{}
	return func(call string) func(error) {
		done := next(call)
		return func(err error) {
			done(err)
			u.mu.Lock()
			defer u.mu.Unlock()
			switch status.Code(err) {
			case codes.Internal, codes.Unknown, codes.PermissionDenied, codes.FailedPrecondition:
				u.calls[call] = true
			default:
				delete(u.calls, call)
			}
		}
	}
}

func (u *unexplainedFailures) list() []string {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Sorted(maps.Keys(u.calls))
}

// adviseOnDevices adds the agent's limit on devices to the reason of a plugin that is down, or returns it as a warning
// if calls fail. A plugin that works needs no advice.
func adviseOnDevices(
	ctx context.Context, plugin *node.Plugin, failing []string, advice func(context.Context) string,
) (warnings []string) {
	if plugin.Ready && len(failing) == 0 {
		return nil
	}
	switch text := advice(ctx); {
	case text == "":
	case plugin.Ready:
		warnings = []string{fmt.Sprintf("the plugin fails %s; %s", strings.Join(failing, " and "), text)}
	default:
		plugin.Reason += "; " + text
	}
	return warnings
}
