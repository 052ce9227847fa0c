package errlist

import (
	"context"
	"errors"
	"testing"
)

var errA, errB, errC = errors.New("a"), errors.New("b"), errors.New("c")

func TestOnlySeveralFailuresMakeAList(t *testing.T) {
	if err := Of(nil, nil); err != nil {
		t.Errorf("no failure gives %q", err)
	}
	if err := Of(nil, errA); err.Error() != "a" {
		t.Errorf("one failure gives %q", err)
	}
	err := Of(Of(errA, errB), nil, errC)
	if err.Error() != "3 errors occurred:\n\t* a\n\t* b\n\t* c" || !errors.Is(err, errB) {
		t.Errorf("three failures give %q", err)
	}
}

func TestAFailureEndsTheOtherTasksAndNoneIsLost(t *testing.T) {
	err := Together(t.Context(),
		func(context.Context) error { return errA },
		func(ctx context.Context) error { <-ctx.Done(); return errB },
	)
	if !errors.Is(err, errA) || !errors.Is(err, errB) {
		t.Errorf("got %q", err)
	}
	if err := Together(t.Context(), func(context.Context) error { return nil }); err != nil {
		t.Errorf("got %q", err)
	}
}
