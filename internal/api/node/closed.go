package node

import (
	"context"
	"net/http"
)

// ClosedRoute takes a POST of a Closing.
const ClosedRoute = "/v1/closed"

// Closing closes a host to new volumes, or opens it again. While it is closed, its providers offer no pools.
type Closing struct {
	Closed bool `json:"closed"`
}

func (c *Client) SetClosed(ctx context.Context, closed bool) error {
	return c.Do(ctx, http.MethodPost, ClosedRoute, Closing{Closed: closed}, nil)
}
