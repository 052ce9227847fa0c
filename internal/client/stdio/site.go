package stdio

import (
	"time"

	"github.com/stowage/stowage/mesos"
)

// site is where the scripts run: in a task of their own, or as guests in another's.
type site struct {
	// program is the name in the shell's messages.
	program string
	// prologue tells the scripts where the pipes and the sessions' logs are, and how to say that the pipes are there.
	prologue string
	patience patience
}

// patience is how long attempts to reach a task go on.
type patience struct {
	outage time.Duration
	// refusals counts a 400 as an outage. While a task with an image starts, or its check runs, the agent
	// cannot tell which process to join, and answers so.
	refusals bool
}

var ownTask = site{
	program:  "stowage run",
	patience: patience{outage: 2 * time.Minute},
	prologue: `stowage_pipes=` + pipesDir + ` stowage_logs=` + sessionsDir + `
ready() { : >"$stowage_pipes/ready"; }
`,
}

// guestSite keeps its pipes out of the sandbox, where a download would block on them.
func guestSite(tag string) site {
	return site{
		program: "stowage",
		prologue: `stowage_tag=` + tag + ` stowage_pipes=/dev/shm/stowage-` + tag + ` stowage_logs=$MESOS_SANDBOX/` + sessionsDir + `
ready() { echo "$stowage_tag 0"; }
tidy() { PATH=/usr/bin:/bin:$PATH rm -rf "$stowage_pipes" "$stowage_logs/$stowage_tag"-*; }
`,
		// A restart of the agent ends a guest, so there is no use in outlasting one.
		patience: patience{outage: 10 * time.Second, refusals: true},
	}
}

func (s site) shell(script string, args ...string) *mesos.CommandInfo {
	return &mesos.CommandInfo{
		Shell:     new(false),
		Value:     new("/bin/sh"),
		Arguments: append([]string{"sh", "-c", s.prologue + logsScript + script, s.program}, args...),
	}
}
