package stdio

import (
	"context"
	"errors"
	"fmt"
)

// execScript is task.sh as a guest. It announces the status, and stays until the agent kills all that the command left.
var execScript = `trap : ALRM
(
` + taskScript + `)
stowage_status=$?
tidy
echo "$stowage_tag $stowage_status"
read -r _
`

// Exec runs a command beside the task's own, as its user and in its container, and returns the status. The end of ctx kills it.
func (t Task) Exec(ctx context.Context, argv []string, streams Streams) (status int, err error) {
	g, relay := t.visit(), NewRelay(streams)
	relay.site, relay.tag = g.site, g.tag
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	host, status, err := g.start(ctx, g.site.shell(execScript, relay.arguments(argv)...))
	if err != nil {
		return 0, err
	}
	for _, stream := range []string{"stdin", "stdout", "stderr"} {
		g.sessions = append(g.sessions, g.tag+"-"+stream+"-0")
	}
	defer func() {
		cancel()
		g.leave(ctx, err == nil)
	}()
	if status != 0 {
		return 0, errors.New("the container lacks what the streams need: a writable sandbox and /dev/shm, and the programs dd and mkfifo")
	}
	type end struct {
		status int
		err    error
	}
	ends := make(chan end, 2)
	go func() { ends <- end{err: relay.carryAll(ctx, t, func() {})} }()
	go func() {
		status, err := host.next()
		if err != nil {
			err = fmt.Errorf("the command %w, perhaps by the end of its task or a restart of the agent: %w", ErrCutShort, err)
		} else if !relay.Complete() {
			err = fmt.Errorf("the command's output %w", ErrCutShort)
		}
		ends <- end{status, err}
	}()
	first := <-ends
	return first.status, first.err
}
