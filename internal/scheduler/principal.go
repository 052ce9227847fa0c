package scheduler

import (
	"context"
	"fmt"

	"github.com/stowage/stowage/internal/framework"
)

// learnPrincipal gives the core the principal behind a token, before it has anything to reserve.
func (s *scheduler) learnPrincipal(ctx context.Context, session *framework.Session) error {
	if err := s.Cluster.LearnPrincipal(ctx, session.ID()); err != nil {
		return err
	}
	return s.do(ctx, func() { s.core.Owner = s.Cluster.Owner })
}

// principalChanged explains a refusal that no retry can end. The only way on restarts every member, so it is the user's.
func (s *scheduler) principalChanged(ctx context.Context, id string) error {
	had := "has another principal"
	if earlier, _ := s.roleFramework(ctx, id); earlier != nil {
		id, had = earlier.GetFrameworkInfo().GetId().GetValue(), "has no principal"
		if principal := earlier.GetFrameworkInfo().GetPrincipal(); principal != "" {
			had = fmt.Sprintf("has the principal %q", principal)
		}
	}
	return fmt.Errorf("the scheduler's framework %s, and Mesos does not let that change; its tasks run on\n"+
		"Go back to the earlier credentials, or tear the framework down with an operator's, and start the scheduler again. "+
		"Every member then restarts, with its volumes:\n  curl -L %s/master/teardown -d frameworkId=%s",
		had, s.Cluster.Master.URL(), id)
}
