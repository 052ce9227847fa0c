package launcher

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/mesos/agentpb"
)

const flagsTimeout = 2 * time.Second

// DeviceAdvice names the agent's limit on devices as a likely cause of a plugin's failure. It is "" if the
// plugin is in no container, or the agent has no such limit, or does not show its flags.
func (l *Launcher) DeviceAdvice(ctx context.Context) string {
	if len(l.containers) == 0 {
		return ""
	}
	reply, _ := l.agent.call(ctx, flagsTimeout, &agentpb.Call{Type: agentpb.Call_GET_FLAGS.Enum()})
	for _, flag := range reply.GetGetFlags().GetFlags() {
		isolators := strings.Split(flag.GetValue(), ",")
		for _, limit := range []string{"cgroups/all", "cgroups/devices"} {
			if flag.GetName() == "isolation" && slices.Contains(isolators, limit) {
				return "the agent's isolator " + limit + " allows the plugin's container no disk, loop, device-mapper " +
					"or FUSE device: if the plugin needs one, run it as a service of its own, and name its socket under endpoints"
			}
		}
	}
	return ""
}
