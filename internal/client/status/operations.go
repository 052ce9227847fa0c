package status

import (
	"context"
	"errors"
	"slices"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
)

// Operation is one row of stowage operation ls.
type Operation struct {
	Host string `json:"host"`
	node.Operation
}

// Operations returns the pending and recent operations of the named host, or of all hosts, oldest first.
func Operations(
	ctx context.Context,
	c *cluster.Cluster,
	host string,
	onlyFailed bool,
	warn cluster.Warn,
) ([]Operation, error) {
	hosts, err := c.HostsNamed(ctx, host)
	if err != nil {
		return nil, err
	}
	ask := func(ctx context.Context, client *node.Client) ([]node.Operation, error) {
		return client.Operations(ctx)
	}
	answers := cluster.Answered(cluster.Ask(ctx, c, hosts, ask), warn)
	if len(answers) == 0 {
		return nil, errors.New(
			"only admin APIs know the history of operations, and none could be reached; name one with --admin")
	}
	var items []Operation
	for _, answer := range answers {
		for _, op := range answer.Value {
			if !onlyFailed || op.State != "PENDING" && op.State != "FINISHED" {
				items = append(items, Operation{Host: answer.Host.Name, Operation: op})
			}
		}
	}
	slices.SortStableFunc(items, func(a, b Operation) int { return a.Started.Compare(b.Started) })
	return items, nil
}
