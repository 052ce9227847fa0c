package schedulerapi

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/stowage/stowage/internal/spec"
)

const (
	// HistoryRoute answers GET, with a set's name as ?service=, with []Revision, oldest first.
	HistoryRoute = "/v1/history"
	// RollbackRoute answers a POST of a Rollback with RolledBack.
	RollbackRoute = "/v1/rollback"
)

// Revision is one entry of a set's history.
type Revision struct {
	// Number grows with each new revision, and with each return to an old one.
	Number int `json:"number"`
	// Version is what stowage ps shows for a member that runs it.
	Version string    `json:"version"`
	Applied time.Time `json:"applied,omitzero"`
	// Complete is true once every member has been ready with it.
	Complete bool `json:"complete"`
	Current  bool `json:"current"`
	// Members counts those that run it now.
	Members int `json:"members"`
	// Changed lists the keys of the spec that differ from the revision before.
	Changed []string `json:"changed,omitempty"`
	// RollbackTo is the number of the revision that a rollback made this one from.
	RollbackTo int          `json:"rollbackTo,omitempty"`
	Spec       spec.Service `json:"spec"`
}

// Rollback gives a set an earlier revision.
type Rollback struct {
	Name string `json:"name"`
	// To is a revision's number or version. Without it, the last complete revision is meant.
	To     string `json:"to,omitempty"`
	DryRun bool   `json:"dryRun,omitempty"`
}

// RolledBack answers Rollback.
type RolledBack struct {
	Change
	// To is the number of the revision that was chosen.
	To int `json:"to"`
	// Before and After are the set's specs.
	Before spec.Service `json:"before"`
	After  spec.Service `json:"after"`
}

func (c Client) History(ctx context.Context, name string) (revisions []Revision, err error) {
	err = c.do(ctx, http.MethodGet, HistoryRoute+"?"+url.Values{"service": {name}}.Encode(), nil, &revisions)
	return revisions, err
}

func (c Client) Rollback(ctx context.Context, request Rollback) (reply RolledBack, err error) {
	err = c.do(ctx, http.MethodPost, RollbackRoute, request, &reply)
	return reply, err
}
