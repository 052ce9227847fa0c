package cluster

import (
	"context"
	"errors"

	"github.com/stowage/stowage/mesos"
)

// LearnPrincipal sets the owner's principal, where a token hides it, to the one that the master has given a framework
// which this client has just subscribed. Mesos wants it repeated in each reservation and volume.
// It changes Owner at most once, so call it before Owner is shared among goroutines.
func (c *Cluster) LearnPrincipal(ctx context.Context, own *mesos.FrameworkID) error {
	c.learning.Lock()
	defer c.learning.Unlock()
	if !c.options.HiddenPrincipal {
		return nil
	}
	frameworks, err := c.Frameworks(ctx)
	if err != nil {
		return err
	}
	for _, f := range frameworks {
		if info := f.GetFrameworkInfo(); info.GetId().GetValue() == own.GetValue() {
			c.Owner.Principal, c.options.HiddenPrincipal = info.GetPrincipal(), false
			return nil
		}
	}
	return errors.New("cannot learn the token's principal, because the master does not show this client's own framework: " +
		"allow it in the ACL view_frameworks, or give --principal")
}
