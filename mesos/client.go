package mesos

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"google.golang.org/protobuf/proto"
)

// Route is one of the v1 APIs.
type Route string

// Masters and agents both serve OperatorAPI, each with its own calls.
const (
	OperatorAPI  Route = "/api/v1"
	SchedulerAPI Route = "/api/v1/scheduler"
	ProviderAPI  Route = "/api/v1/resource_provider"
)

const (
	protobufType   = "application/x-protobuf"
	streamIDHeader = "Mesos-Stream-Id"
	// messageHeader lets stowage standalone tell a master's call from an agent's. Mesos ignores it.
	messageHeader = "Stowage-Message"
	maxRedirects  = 5
	maxReplyBytes = 256 << 20
	maxErrorBytes = 4 << 10
)

// Client calls a master or an agent in protobuf. It follows a redirect to the
// leading master, and is safe for concurrent use.
type Client struct {
	base      url.URL
	transport http.RoundTripper
	// leader is nil unless there are several masters. It then supplies the host of base.
	leader *leader
}

// plainTransport is shared, so that a client made for one call leaves no connections of its own open.
var plainTransport = &http.Transport{DisableCompression: true}

// NewClient returns a client for an address such as http://127.0.0.1:5050, or
// plain HOST:PORT. TLS and credentials are the transport's job; nil means neither.
func NewClient(address string, transport http.RoundTripper) (*Client, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	base, err := url.Parse(address)
	switch {
	case strings.Contains(address, "@"):
		return nil, errors.New("a Mesos address must not hold credentials: put them in a file")
	case err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https":
		return nil, fmt.Errorf("%q is not an address like http://HOST:PORT or https://HOST:PORT", address)
	}
	if transport == nil {
		transport = plainTransport
	}
	base.Path = strings.TrimSuffix(base.Path, "/")
	return &Client{base: *base, transport: transport}, nil
}

// URL is the address that the client was made for. With several masters it is that of the last one seen to lead.
func (c *Client) URL() string {
	current := c.base
	if c.leader != nil {
		if current.Host, _ = c.leader.last(); current.Host == "" {
			return c.leader.name
		}
	}
	return current.String()
}

// Call makes one call to the operator API. For a call without a reply, reply is nil.
func (c *Client) Call(ctx context.Context, call, reply proto.Message) error {
	response, _, err := c.postToLeader(ctx, OperatorAPI, call)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes+1))
	switch {
	case err != nil:
		return &ConnectionError{fmt.Errorf("reading the reply of %s: %w", c.URL(), err)}
	case len(body) > maxReplyBytes:
		return fmt.Errorf("the reply of %s is longer than the limit of %d MiB", c.URL(), maxReplyBytes>>20)
	case reply == nil:
		return nil
	}
	if err := lenient.Unmarshal(body, reply); err != nil {
		return fmt.Errorf("the reply of %s is not from Mesos: %w", c.URL(), err)
	}
	return nil
}

// Mesos itself sends messages that lack a required field.
var lenient = proto.UnmarshalOptions{AllowPartial: true}

// Subscribe opens an event stream, which lasts until ctx ends or it is closed.
func (c *Client) Subscribe(ctx context.Context, route Route, call proto.Message) (*Stream, error) {
	response, leader, err := c.postToLeader(ctx, route, call)
	if err != nil {
		return nil, err
	}
	id := response.Header.Get(streamIDHeader)
	if id == "" {
		_ = response.Body.Close()
		return nil, fmt.Errorf("%s answered a subscription without a %s header", leader, streamIDHeader)
	}
	return &Stream{client: c, target: leader, id: id, body: response.Body, records: bufio.NewReader(response.Body)}, nil
}

func (c *Client) postToLeader(ctx context.Context, route Route, call proto.Message) (*http.Response, string, error) {
	body, err := proto.Marshal(call)
	if err != nil {
		return nil, "", err
	}
	send := func(host string) (*http.Response, url.URL, error) {
		return c.followRedirects(host, route, func(target string) (*http.Response, error) {
			return c.post(ctx, target, messageHeader, string(proto.MessageName(call)), body)
		})
	}
	if c.leader != nil {
		response, target, err := c.leader.call(ctx, send)
		return response, target.String(), err
	}
	response, target, err := send(c.base.Host)
	return response, target.String(), err
}

// followRedirects also returns the address that gave the last answer.
func (c *Client) followRedirects(
	host string, route Route, send func(target string) (*http.Response, error),
) (*http.Response, url.URL, error) {
	target := c.base
	target.Host, target.Path = host, target.Path+string(route)
	for redirects := range maxRedirects {
		response, err := send(target.String())
		if err != nil {
			if redirects > 0 && !errors.Is(err, context.Canceled) {
				err = fmt.Errorf("%w: %w", ErrNoLeader, err)
			}
			return nil, target, err
		}
		if response.StatusCode != http.StatusTemporaryRedirect {
			return response, target, refusal(target.String(), response)
		}
		_ = response.Body.Close()
		leader, err := url.Parse(response.Header.Get("Location"))
		if err != nil || leader.Host == "" {
			return nil, target, fmt.Errorf("%s redirected to %q, which is no address",
				&target, response.Header.Get("Location"))
		}
		// Only the host is taken, so that a redirect cannot turn TLS off.
		target.Host = leader.Host
	}
	// A leader that has just restarted redirects to itself, until its old session with ZooKeeper has ended.
	return nil, target, &ConnectionError{fmt.Errorf("%w after %d redirects from %s", ErrNoLeader, maxRedirects, host)}
}

func (c *Client) post(ctx context.Context, target, header, value string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", protobufType)
	request.Header.Set("Accept", protobufType)
	request.Header.Set(header, value)
	if c.leader != nil {
		return roundTrip(watchful{c.leader, c.transport}, request)
	}
	return roundTrip(c.transport, request)
}

func roundTrip(transport http.RoundTripper, request *http.Request) (*http.Response, error) {
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, &ConnectionError{fmt.Errorf("cannot reach %s: %w", request.URL.Host, err)}
	}
	return response, nil
}

// refusal turns an answer other than 2xx into an error, and then closes its body.
func refusal(target string, response *http.Response) error {
	if response.StatusCode/100 == 2 {
		return nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes))
	return &StatusError{URL: target, Code: response.StatusCode, Body: strings.TrimSpace(string(text))}
}
