package backoff

import (
	"context"
	"errors"
	"time"
)

// moment is how long While goes on.
const moment = 2 * time.Second

// While repeats a call for a moment while it fails with an error that passes by itself. It returns the last error.
func While(ctx context.Context, passing error, call func() error) error {
	ctx, cancel := context.WithTimeout(ctx, moment)
	defer cancel()
	delays := Delays{First: 2 * time.Millisecond, Limit: 100 * time.Millisecond}
	for {
		if err := call(); !errors.Is(err, passing) || delays.Wait(ctx) != nil {
			return err
		}
	}
}
