package mesos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
)

const (
	// searchLimit bounds one search for the leader. The next candidate is asked after headStart.
	searchLimit = 5 * time.Second
	headStart   = 200 * time.Millisecond
	// suspicion is how long a call may go unanswered before the client looks whether another master leads.
	suspicion = 3 * time.Second
)

// ErrNoLeader is in the chain of an error if ZooKeeper or a master answered, but no leader did. An election ends that.
var ErrNoLeader = errors.New("no leading master answers")

// NewMasterClient returns a client that follows the leading master. The address is one of these:
//
//	http://HOST:PORT                          one master, as for NewClient
//	http://HOST:PORT,HOST:PORT                several
//	zk://[USER:PASSWORD@]HOST:PORT,.../PATH   the masters' own --zk; zk+https:// if they speak TLS
//
// Neither an error nor the client's URL ever holds the credentials.
func NewMasterClient(address string, transport http.RoundTripper) (*Client, error) {
	if transport == nil {
		transport = plainTransport
	}
	if scheme, rest, _ := strings.Cut(address, "://"); zooKeeperSchemes[scheme] != "" {
		keepers, err := parseEnsemble(rest)
		if err != nil {
			return nil, err
		}
		return &Client{
			base: url.URL{Scheme: zooKeeperSchemes[scheme]}, transport: transport,
			leader: &leader{name: scheme + "://" + keepers.String(), search: keepers.leader},
		}, nil
	}
	if strings.Contains(address, "@") || !strings.Contains(address, ",") {
		return NewClient(address, transport)
	}
	return newListClient(address, transport)
}

func newListClient(list string, transport http.RoundTripper) (*Client, error) {
	c := &Client{transport: transport}
	var hosts []string
	for address := range strings.SplitSeq(list, ",") {
		if address = strings.TrimSpace(address); hosts != nil && !strings.Contains(address, "://") {
			address = c.base.Scheme + "://" + address
		}
		one, err := NewClient(address, transport)
		switch {
		case err != nil:
			return nil, fmt.Errorf("master %d of the list: %w", len(hosts)+1, err)
		case hosts == nil:
			c.base = one.base
		case one.base.Scheme != c.base.Scheme || one.base.Path != c.base.Path:
			return nil, fmt.Errorf("%s and %s differ in more than host and port", &c.base, &one.base)
		}
		hosts = append(hosts, one.base.Host)
	}
	c.leader = &leader{name: list, search: func(ctx context.Context) (string, error) {
		return firstAnswer(ctx, hosts, c.probe)
	}}
	return c, nil
}

// probe returns the leader to which a master redirects, once that has answered. A leader refuses the GET.
func (c *Client) probe(ctx context.Context, host string) (string, error) {
	response, target, err := c.followRedirects(host, OperatorAPI, func(target string) (*http.Response, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
		if err != nil {
			return nil, err
		}
		return roundTrip(c.transport, request)
	})
	switch {
	case err == nil:
		return target.Host, response.Body.Close()
	case StatusOf(err) == http.StatusServiceUnavailable:
		return "", fmt.Errorf("%w: %w", ErrNoLeader, err)
	case StatusOf(err) != 0 && !Transient(err):
		return target.Host, nil
	}
	return "", err
}

// firstAnswer asks the hosts in turn, without waiting for one that hangs.
func firstAnswer(ctx context.Context, hosts []string, ask func(context.Context, string) (string, error)) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, searchLimit)
	defer cancel()
	type answer struct {
		leader string
		err    error
	}
	answers := make(chan answer, len(hosts))
	var failure error
	for asked, failed := 0, 0; failed < len(hosts); {
		var next <-chan time.Time
		if asked < len(hosts) {
			go func(host string) {
				leader, err := ask(ctx, host)
				answers <- answer{leader, err}
			}(hosts[asked])
			asked, next = asked+1, time.After(headStart)
		}
		select {
		case a := <-answers:
			if a.err == nil {
				return a.leader, nil
			}
			// A host that answered says more than one that is down.
			if failed++; failure == nil || errors.Is(a.err, ErrNoLeader) {
				failure = a.err
			}
		case <-next:
		}
	}
	return "", failure
}

// leader remembers which of several masters leads, so that a search is needed only after a failure.
type leader struct {
	// name is the address that the user gave, without credentials.
	name   string
	search func(context.Context) (host string, _ error)

	mu      sync.Mutex
	host    string
	trusted bool
}

func (l *leader) last() (host string, trusted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.host, l.trusted
}

func (l *leader) note(host string, trusted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if trusted || host == l.host {
		l.host, l.trusted = host, trusted
	}
}

// call repeats a call on a new leader only if the old one cannot have acted on it.
func (l *leader) call(
	ctx context.Context, send func(host string) (*http.Response, url.URL, error),
) (response *http.Response, target url.URL, err error) {
	for host, trusted := l.last(); ; trusted = false {
		if !trusted {
			if host, err = l.search(ctx); err != nil {
				return nil, target, fmt.Errorf("finding the leader of %s: %w", l.name, err)
			}
		}
		if response, target, err = send(host); !Transient(err) {
			l.note(target.Host, target.Host != "")
			return response, target, err
		}
		switch l.note(host, false); {
		case ctx.Err() != nil, errors.Is(err, ErrNoLeader) && !trusted:
			return nil, target, err
		case !trusted, !turnedAway(err):
			return nil, target, fmt.Errorf("%w: %w", ErrNoLeader, err)
		}
	}
}

func turnedAway(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial" || StatusOf(err) == http.StatusServiceUnavailable
}

// watchful ends a request once another master leads. One that is frozen or without power breaks no connection.
type watchful struct {
	*leader
	next http.RoundTripper
}

func (w watchful) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, end := context.WithCancelCause(request.Context())
	waiting, answered := context.WithCancel(ctx)
	defer answered()
	go func() {
		for {
			select {
			case <-waiting.Done():
				return
			case <-time.After(suspicion):
			}
			if host, err := w.search(waiting); err == nil && host != request.URL.Host && waiting.Err() == nil {
				w.note(host, true)
				end(fmt.Errorf("it does not answer, and %s has been elected", host))
			}
		}
	}()
	response, err := w.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		end(err)
		return nil, err
	}
	response.Body = &endingBody{response.Body, end}
	return response, nil
}

// endingBody releases its request's context when it is closed.
type endingBody struct {
	io.ReadCloser
	end context.CancelCauseFunc
}

func (b *endingBody) Close() error {
	defer b.end(nil)
	return b.ReadCloser.Close()
}
