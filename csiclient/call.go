package csiclient

import (
	"context"
	"path"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// lane is a kind of call that has its own bound on concurrency.
type lane int

const (
	provisioning lane = iota
	attaching
	asking
	measuring
	// maintaining has no deadline, since a large disk may take hours.
	maintaining
	laneCount
)

// service is an endpoint, with the version of CSI that it was found to speak.
type service struct {
	*connection
	v0 bool
	// These are the promises in its manifest.
	keepsIdentity, deleteErases, maintains bool
}

func (s *service) invoke(ctx context.Context, method string, request, reply proto.Message) error {
	if s.v0 {
		return invokeV0(ctx, s.connection, method, request, reply)
	}
	return s.connection.invoke(ctx, method, request, reply)
}

// call describes one request, in the terms of v1.
type call struct {
	method string
	lane   lane
	// volume is the ID or name that an error should mention.
	volume string
	// secrets, if the request has them, is filled from secretFile.
	secrets    *map[string]string
	secretFile string
}

func (c *Client) send(ctx context.Context, to *service, call call, request, reply proto.Message) error {
	return c.attempt(ctx, call, func(ctx context.Context) error { return to.invoke(ctx, call.method, request, reply) })
}

// attempt runs invoke within its lane and deadline, and explains its failure.
func (c *Client) attempt(ctx context.Context, call call, invoke func(context.Context) error) (err error) {
	select {
	case c.lanes[call.lane] <- struct{}{}:
		defer func() { <-c.lanes[call.lane] }()
	case <-ctx.Done():
		return call.failure(status.FromContextError(ctx.Err()).Code(), "gave up while other calls took every turn",
			ctx.Err())
	}
	var secrets map[string]string
	if call.secrets != nil {
		// Report Unavailable, so that the caller repeats the call. A final failure would orphan what an earlier attempt
		// made.
		if secrets, err = c.options.Secrets.read(call.secretFile); err != nil {
			return call.failure(codes.Unavailable, err.Error(), nil)
		}
		*call.secrets = secrets
	}
	if c.options.Observe != nil {
		done := c.options.Observe(path.Base(call.method))
		defer func() { done(err) }()
	}
	limited, cancel := context.WithTimeout(ctx, c.options.Timeout)
	defer cancel()
	if call.lane == maintaining {
		limited = ctx
	}
	if err = invoke(limited); err == nil {
		return nil
	}
	answer := status.Convert(err)
	code := answer.Code()
	if code == codes.Canceled && ctx.Err() == nil {
		// A plugin that is stopping, or a connection that was replaced, leaves the outcome unknown.
		code = codes.Unavailable
	}
	return call.explained(code, c.pluginText(answer.Message(), secrets), ctx.Err())
}

// pluginText makes a plugin's words fit to be logged, stored and sent to Mesos.
func (c *Client) pluginText(text string, sent map[string]string) string {
	return clip(c.options.Secrets.redact(text, sent))
}
