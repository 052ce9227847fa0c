package statebackup

import (
	"context"

	"github.com/stowage/stowage/internal/base/errlist"
)

// Verdict is the result of checking one store.
type Verdict struct {
	Store   string `json:"store"`
	Path    string `json:"path"`
	Records int    `json:"records"`
	Problem string `json:"problem,omitempty"`
}

// Verify checks every record of every store.
func (h Host) Verify(ctx context.Context) (verdicts []Verdict, err error) {
	stores, err := h.Stores()
	for _, store := range stores {
		verdict := Verdict{Store: store.Name, Path: store.Path}
		if err := store.Walk(ctx, func(Record) { verdict.Records++ }); err != nil {
			verdict.Problem = err.Error()
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts, err
}

// Records returns every record that can be read, and with them an error that names each store that cannot.
func (h Host) Records(ctx context.Context) (records []Record, err error) {
	stores, err := h.Stores()
	for _, store := range stores {
		err = errlist.Of(err, store.Walk(ctx, func(r Record) { records = append(records, r) }))
	}
	return records, err
}
