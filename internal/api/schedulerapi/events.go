package schedulerapi

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/stowage/stowage/internal/spec"
)

// EventsRoute answers GET with []Event, oldest first. Its query has the fields of an EventFilter, in lower case.
const EventsRoute = "/v1/events"

// Event is something that happened to a service, to one of its members, or to a member's volume.
type Event struct {
	Time    time.Time `json:"time"`
	Service string    `json:"service,omitempty"`
	Member  string    `json:"member,omitempty"`
	Volume  string    `json:"volume,omitempty"`
	Host    string    `json:"host,omitempty"`
	Message string    `json:"message"`
}

// EventFilter selects the events that have each of the names given. The zero value selects all.
type EventFilter struct{ Service, Member, Volume, Host string }

// EventFilterOf reads the query of a request to EventsRoute.
func EventFilterOf(query url.Values) EventFilter {
	return EventFilter{query.Get("service"), query.Get("member"), query.Get("volume"), query.Get("host")}
}

// Selects reports whether an event passes the filter.
func (f EventFilter) Selects(e Event) bool {
	fits := func(wanted, name string) bool { return wanted == "" || wanted == name }
	return fits(f.Service, e.Service) && fits(f.Member, e.Member) && fits(f.Volume, e.Volume) && fits(f.Host, e.Host)
}

// Events returns the newest 100 events that pass a filter, oldest first.
func (c Client) Events(ctx context.Context, f EventFilter) (events []Event, err error) {
	query := url.Values{"service": {f.Service}, "member": {f.Member}, "volume": {f.Volume}, "host": {f.Host}}
	err = c.do(ctx, http.MethodGet, EventsRoute+"?"+query.Encode(), nil, &events)
	return events, err
}

// Exit is the end of a task that nobody asked to stop.
type Exit struct {
	Time    time.Time `json:"time"`
	Message string    `json:"message"`
	TaskID  string    `json:"taskId"`
	Host    string    `json:"host"`
	// Unhealthy is true if the task was killed for failing its health check.
	Unhealthy bool `json:"unhealthy,omitempty"`
}

// FailingCheck is a check that a running member does not pass.
type FailingCheck struct {
	Kind spec.CheckKind `json:"kind"`
	// Detail is what Mesos says of the last run, if anything. A command's output is in the task's sandbox.
	Detail string `json:"detail,omitempty"`
}
