package setup

import (
	"context"
	"fmt"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
)

// Join plans a further host.
func Join(ctx context.Context, c *cluster.Cluster, request Request, bundle Bundle) (*Plan, error) {
	root := request.Root
	if exists(root.authorityFile()) {
		return nil, fmt.Errorf("this is a cluster's first host, which stowage init keeps up to date. "+
			"To make it an ordinary one, disable %s and move %s away", schedulerUnit, root.authorityFile())
	}
	authority, pair, err := bundle.certificates()
	if err != nil {
		return nil, err
	}
	if end := pair.Certificate.NotAfter; time.Now().After(end) {
		return nil, fmt.Errorf("the bundle expired on %s: make another with stowage host add", end.Format(time.DateOnly))
	}
	if start := pair.Certificate.NotBefore; time.Now().Before(start) {
		return nil, fmt.Errorf("the bundle is valid only from %s: check the clocks of both hosts", start.Format(time.RFC3339))
	}
	request.Config.Setup.Host, request.Config.Setup.Address = bundle.Host, bundle.Address
	p, err := newPlan(ctx, c, request)
	if err != nil {
		return nil, err
	}
	p.addCA(authority)
	if err := p.addPair(forHost, "this host's certificate", authority, pair, false); err != nil {
		return nil, err
	}
	return p, p.finish(forHost)
}
