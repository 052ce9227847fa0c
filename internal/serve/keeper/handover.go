package keeper

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/provider"
)

// Handover lets subscriptions outlive the keeper too. Their spools wait in systemd's descriptor store, so the agent
// never sees the provider go, and the next keeper reads on from the first event that was not settled.
type Handover struct {
	// NotifySocket is systemd's, and Inherited is what it kept from the last keeper.
	NotifySocket string
	Inherited    []*os.File
	// Owner names the state that the subscriptions belong to. Those of another owner are closed.
	Owner string
	// Dial returns a TCP or Unix connection on which the agent can be called in plain HTTP.
	Dial func(context.Context, *url.URL) (net.Conn, error)
	// Transport is that of the agent's client, whose credential a subscription also carries.
	Transport http.RoundTripper
}

// handover is a Handover at work.
type handover struct {
	Handover
	agent *mesos.Client
	log   logrus.FieldLogger
}

func (h *handover) store() descriptorStore { return descriptorStore(h.NotifySocket) }

// storedName fits systemd's rules for names, whatever the provider is called.
func storedName(provider string) string {
	return fmt.Sprintf("stream-%.16x", sha256.Sum256([]byte(provider)))
}

func (h *handover) unstore(name string) {
	if err := h.store().drop(name); err != nil {
		h.log.WithError(err).Warn("Cannot take a closed subscription out of systemd's store")
	}
}

// subscribe stores the subscription before any resource is announced under it. Until then its end is harmless.
func (h *handover) subscribe(ctx context.Context, key string, info *mesos.ResourceProviderInfo) (opened, error) {
	transport := &spoolingTransport{dial: h.Dial}
	header, err := h.admit(ctx, transport, info)
	if err != nil {
		if transport.spool != nil {
			transport.spool.close()
		}
		return opened{}, err
	}
	s := transport.spool
	header.Provider = key
	// Event 1 is SUBSCRIBED, which has been dealt with.
	if err := errors.Join(s.setHeader(header), s.setCursor(cursor{Number: 1, At: transport.start}), s.settle(1)); err != nil {
		s.close()
		return opened{}, err
	}
	if err := s.storeIn(h.store(), storedName(key)); err != nil {
		h.log.WithError(err).Warn("The subscription will end with this process, so drain the host before a restart")
	}
	return h.resume(ctx, s, header)
}

func (h *handover) admit(
	ctx context.Context, transport *spoolingTransport, info *mesos.ResourceProviderInfo,
) (header spoolHeader, err error) {
	client, err := mesos.NewClient(h.agent.URL(), access.Over(h.Transport, transport))
	if err != nil {
		return header, err
	}
	stream, err := provider.AgentAPI{Client: client}.OpenStream(ctx, info)
	if err != nil {
		return header, err
	}
	header = spoolHeader{Format: spoolFormat, Owner: h.Owner, StreamID: stream.ID()}
	header.Info, err = proto.Marshal(info)
	return header, err
}

// resume owns the spool. Reading it fails once ctx has ended.
func (h *handover) resume(ctx context.Context, s *spool, header spoolHeader) (opened, error) {
	feed := &spooledFeed{spool: s, unstore: func() { h.unstore(storedName(header.Provider)) }}
	info := &mesos.ResourceProviderInfo{}
	start, cursorErr := s.cursor()
	version, versionErr := s.version()
	if err := errors.Join(cursorErr, versionErr, proto.Unmarshal(header.Info, info)); err != nil {
		feed.end()
		return opened{}, err
	}
	feed.starts, feed.saved, feed.body = []cursor{start}, start, newBody(s, start.At)
	feed.stream = h.agent.Rejoin(mesos.ProviderAPI, header.StreamID, io.NopCloser(feed.body))
	interruptWhenDone(ctx, s.socket)
	return opened{info: info, stream: feed.stream, feed: feed, first: start.Number, version: version}, nil
}

// interruptWhenDone leaves the socket open, so that it can still be hung up.
func interruptWhenDone(ctx context.Context, conn net.Conn) {
	context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
}

// inherited returns a way to open each subscription that the last keeper left, by provider. It closes the rest.
func (h *handover) inherited() map[string]opener {
	byName := map[string][]*os.File{}
	for _, file := range h.Inherited {
		byName[file.Name()] = append(byName[file.Name()], file)
	}
	openers := map[string]opener{}
	for name, files := range byName {
		s, header, err := h.inspect(files)
		if err != nil {
			h.log.WithError(err).Warn("Cannot take over a subscription of the last keeper")
			h.unstore(name)
			continue
		}
		h.log.WithField("provider", header.Provider).Info("Took over the subscription of the last keeper")
		openers[header.Provider] = func(ctx context.Context) (opened, error) { return h.resume(ctx, s, header) }
	}
	return openers
}

func (h *handover) inspect(files []*os.File) (s *spool, header spoolHeader, err error) {
	if s, err = spoolOf(files); err != nil {
		return nil, header, err
	}
	switch header, err = s.header(); {
	case err != nil:
	case header.Format != spoolFormat:
		err = fmt.Errorf("it is in format %d, and this version reads format %d", header.Format, spoolFormat)
	case header.Owner != h.Owner:
		err = fmt.Errorf("it belongs to the state in %s, not to that in %s", header.Owner, h.Owner)
	}
	if err != nil {
		s.hangUp()
		s.close()
	}
	return s, header, err
}

// spoolingTransport makes one request, and reads the answer through a spool.
type spoolingTransport struct {
	dial  func(context.Context, *url.URL) (net.Conn, error)
	spool *spool
	// start is that of the answer's body.
	start position
}

func (t *spoolingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if t.spool != nil {
		return nil, errors.New("it redirected a subscription, which no agent does: check --agent")
	}
	conn, err := t.dial(request.Context(), request.URL)
	if err != nil {
		return nil, err
	}
	if t.spool, err = newSpool(conn.(socket)); err != nil {
		return nil, err
	}
	interruptWhenDone(request.Context(), conn)
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	source := &received{spool: t.spool}
	head := bufio.NewReader(source)
	response, err := http.ReadResponse(head, request)
	if err != nil {
		return nil, err
	}
	t.start = position{Offset: source.offset - int64(head.Buffered())}
	if len(response.TransferEncoding) == 0 {
		// A proxy may send the stream as it is, which is one endless chunk.
		t.start.Left = math.MaxInt64 / 2
	}
	// net/http's own Close would read an endless body to its end.
	response.Body = io.NopCloser(response.Body)
	return response, nil
}
