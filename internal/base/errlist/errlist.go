// Package errlist reports several independent failures at once.
package errlist

import (
	"context"
	"strings"

	"github.com/hashicorp/go-multierror"
)

// Of returns nil if every error is nil, a lone failure as it is, and several as a list for a person to read.
func Of(errs ...error) error {
	list := multierror.Append(nil, errs...)
	switch list.Len() {
	case 0:
		return nil
	case 1:
		return list.Errors[0]
	}
	list.ErrorFormat = func(errs []error) string { return strings.TrimSpace(multierror.ListFormatFunc(errs)) }
	return list
}

// Together runs tasks side by side until all have returned. The first failure ends the others' context.
func Together(ctx context.Context, tasks ...func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var group multierror.Group
	for _, task := range tasks {
		group.Go(func() error {
			err := task(ctx)
			if err != nil {
				cancel()
			}
			return err
		})
	}
	return Of(group.Wait().WrappedErrors()...)
}
