package services

import (
	"context"
	"fmt"

	"github.com/stowage/stowage/internal/api/schedulerapi"
)

// Stop stops a member, or all members of a service, and waits until their tasks have ended.
func (c Client) Stop(ctx context.Context, name string) (schedulerapi.Outcome, error) {
	outcome, err := c.Command(ctx, schedulerapi.StopRoute, schedulerapi.Target{Name: name})
	if err != nil {
		return outcome, err
	}
	outcome.Message = fmt.Sprintf("stopped %s; its volumes are kept, and stowage start %[1]s brings it back", name)
	return outcome, c.await(ctx, func() (string, error) {
		services, err := c.Scheduled(ctx)
		for _, m := range membersOf(services, []string{name}) {
			if m.TaskID != "" {
				return waitingFor(m), err
			}
		}
		return "", err
	})
}
