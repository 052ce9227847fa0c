package mesos

import (
	"bufio"
	"io"
)

// Rejoin continues a subscription that is still open, such as one that another process began.
// events is the rest of the stream's body, from the start of a record.
func (c *Client) Rejoin(route Route, id string, events io.ReadCloser) *Stream {
	return &Stream{client: c, target: c.URL() + string(route), id: id, body: events, records: bufio.NewReader(events)}
}

// ID is the name under which Mesos knows the subscription.
func (s *Stream) ID() string { return s.id }

// Buffered counts the bytes that were read from the body beyond the last event.
// Between two events, all of them come from the body's last Read.
func (s *Stream) Buffered() int { return s.records.Buffered() }
