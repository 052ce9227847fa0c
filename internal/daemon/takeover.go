package daemon

import "context"

func (i *instance) takeOver(context.Context, *agent) error { return nil }
