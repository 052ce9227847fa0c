package setup

import (
	"context"
	"fmt"

	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/base/pki"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/scheduler/state"
)

// Init plans the first host of a cluster, which also has the authority and the scheduler.
func Init(ctx context.Context, c *cluster.Cluster, request Request) (*Plan, error) {
	p, err := newPlan(ctx, c, request)
	if err != nil {
		return nil, err
	}
	if p.port() == p.schedulerPort() {
		return nil, fmt.Errorf("--port and --scheduler-port are both %d", p.port())
	}
	authority, err := p.addAuthority(ctx, c)
	if err != nil {
		return nil, err
	}
	p.addCA(authority.Certificate)
	addresses := addressesOf(p.address, p.Host.Info.GetHostname())
	for _, wanted := range []struct {
		holder    holder
		identity  pki.Identity
		addresses []string
		purpose   string
	}{
		{forHost, pki.Identity{Role: pki.Host, Name: p.Host.Name}, addresses, "this host's certificate"},
		{forScheduler, pki.Identity{Role: pki.Administrator, Name: "scheduler"}, addresses, "the scheduler's certificate"},
		{forAdmin, pki.Identity{Role: pki.Administrator, Name: "admin"}, nil, "the administrator's certificate"},
	} {
		pair, err := authority.Issue(wanted.identity, wanted.addresses, request.Lifetime)
		if err == nil {
			err = p.addPair(wanted.holder, wanted.purpose, authority.Certificate, pair, true)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := p.finish(forAdmin); err != nil {
		return nil, err
	}
	err = p.addUnit(schedulerUnit, p.schedulerSettings())
	return p, errlist.Of(append(p.failures, err)...)
}

func (p *Plan) addAuthority(ctx context.Context, c *cluster.Cluster) (pki.Authority, error) {
	const purpose = "the authority's key, which signs every certificate"
	root := p.request.Root
	if exists(root.authorityFile()) {
		p.keep(root.authorityFile(), purpose)
		return root.Authority()
	}
	if err := p.checkFirst(ctx, c); err != nil && !p.request.Force {
		return pki.Authority{}, fmt.Errorf("%w\nTo add this host, use stowage host add and stowage join. "+
			"With --force, init makes a new authority and scheduler, and every other host must join again", err)
	}
	authority, err := pki.NewAuthority()
	if err != nil {
		return authority, err
	}
	key, err := authority.KeyPEM()
	p.add(File{
		Path: root.authorityFile(), Purpose: purpose, content: append(key, pki.Encode(authority.Certificate)...), mode: secret,
	}, never)
	return authority, err
}

// checkFirst keeps a second init from splitting the cluster between two authorities and two schedulers.
func (p *Plan) checkFirst(ctx context.Context, c *cluster.Cluster) error {
	root := p.request.Root
	if exists(root.caFile()) {
		return fmt.Errorf("this host is in a cluster already, and lacks its %s", root.authorityFile())
	}
	scheduler, err := c.SchedulerFramework(ctx)
	switch {
	case err != nil:
		return fmt.Errorf("cannot tell whether the cluster has a scheduler: %w", err)
	case scheduler != nil && !state.Dir(root.schedulerDir()).Used():
		return fmt.Errorf("the cluster has a scheduler already, on %s, whose state is not in %s",
			scheduler.GetFrameworkInfo().GetHostname(), root.schedulerDir())
	}
	return nil
}
