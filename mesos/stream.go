package mesos

import (
	"bufio"
	"context"
	"io"

	"google.golang.org/protobuf/proto"
)

// Stream is an open subscription. One goroutine may receive while others send.
type Stream struct {
	client  *Client
	target  string
	id      string
	body    io.Closer
	records *bufio.Reader
}

// Receive waits for the next event. It returns io.EOF if Mesos ended the stream in good order.
func (s *Stream) Receive(event proto.Message) error {
	record, err := s.ReceiveEncoded()
	if err != nil {
		return err
	}
	return lenient.Unmarshal(record, event)
}

// ReceiveEncoded is Receive for a relay, which has no need to decode.
func (s *Stream) ReceiveEncoded() ([]byte, error) { return ReadRecord(s.records) }

// Send makes a call under the subscription, and waits until Mesos has queued it.
func (s *Stream) Send(ctx context.Context, call proto.Message) error {
	body, err := proto.Marshal(call)
	if err != nil {
		return err
	}
	return s.SendEncoded(ctx, body)
}

// SendEncoded is Send for a call that is in protobuf already.
func (s *Stream) SendEncoded(ctx context.Context, call []byte) error {
	response, err := s.client.post(ctx, s.target, streamIDHeader, s.id, call)
	if err != nil {
		return err
	}
	if err := refusal(s.target, response); err != nil {
		return err
	}
	return response.Body.Close()
}

// Close ends the subscription.
func (s *Stream) Close() error { return s.body.Close() }
