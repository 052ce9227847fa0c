package mesos

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net/http"

	"google.golang.org/protobuf/proto"
)

// CallForRecords makes an operator call whose reply is a stream of records. The stream only receives.
func (c *Client) CallForRecords(ctx context.Context, call proto.Message) (*Stream, error) {
	response, target, err := c.postToLeader(ctx, OperatorAPI, call) //nolint:bodyclose // The stream closes it.
	if err != nil {
		return nil, err
	}
	return &Stream{client: c, target: target, body: response.Body, records: bufio.NewReader(response.Body)}, nil
}

// CallWithRecords makes a call to an agent that consists of several records, and has no reply.
func (c *Client) CallWithRecords(ctx context.Context, records ...proto.Message) error {
	var body []byte
	for _, record := range records {
		encoded, err := proto.Marshal(record)
		if err != nil {
			return err
		}
		body = AppendRecord(body, encoded)
	}
	target := c.URL() + string(OperatorAPI)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/recordio")
	request.Header.Set("Message-Content-Type", protobufType)
	request.Header.Set("Accept", protobufType)
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("cannot reach %s: %w", request.URL.Host, err)
	}
	if err := refusal(target, response); err != nil {
		return err
	}
	return response.Body.Close()
}
