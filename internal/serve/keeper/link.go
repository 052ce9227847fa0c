package keeper

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/provider"
)

// Link is the worker's end of the connection to its keeper.
type Link struct {
	// Hello is what the keeper said when it started this worker.
	Hello *Hello

	born time.Time
	out  *queue[*Frame]
	lost chan struct{}

	mu        sync.Mutex
	lastToken uint64
	inboxes   map[uint64]*queue[*Frame]
}

// Inherit takes up the link that a keeper passes to its worker.
func Inherit() (*Link, error) {
	syscall.CloseOnExec(binaryDescriptor)
	conn, err := inheritLink("a worker")
	if err != nil {
		return nil, err
	}
	return newLink(conn)
}

func newLink(conn io.ReadWriter) (*Link, error) {
	l := &Link{born: time.Now(), out: newQueue[*Frame](), lost: make(chan struct{}), inboxes: map[uint64]*queue[*Frame]{}}
	hello := make(chan *Hello, 1)
	go func() {
		defer close(l.lost)
		_ = exchange(conn, l.out, func(frame *Frame) {
			if frame.GetType() == Frame_HELLO {
				hello <- frame.GetHello()
				return
			}
			l.mu.Lock()
			defer l.mu.Unlock()
			if inbox := l.inboxes[frame.GetToken()]; inbox != nil {
				inbox.push(frame)
			}
		})
	}()
	select {
	case l.Hello = <-hello:
		l.lastToken = l.Hello.GetFirstToken()
		return l, nil
	case <-l.lost:
		return nil, errors.New("the keeper has gone")
	}
}

// Lost is closed when the keeper has gone.
func (l *Link) Lost() <-chan struct{} { return l.lost }

// Ready tells the keeper that the worker is up.
func (l *Link) Ready() { l.out.push(&Frame{Type: Frame_READY}) }

// Worker describes this process and the crashes before it.
func (l *Link) Worker() node.Worker {
	worker := l.Hello.worker()
	worker.PID, worker.CrashLoop = os.Getpid(), worker.CrashLoop && time.Since(l.born) < steadyAfter
	return worker
}

func (h *Hello) worker() node.Worker {
	return node.Worker{
		KeeperPID: int(h.GetKeeperPid()),
		Crashes:   int(h.GetCrashes()),
		CrashLoop: h.GetCrashLoop(),
		LastExit:  h.GetLastExit(),
	}
}

// Resume takes up the provider's open subscription. It returns nil if there is none.
func (l *Link) Resume(ctx context.Context, name string) (provider.Subscription, error) {
	return l.open(ctx, &Frame{Type: Frame_RESUME, Provider: name})
}

// Subscribe has the keeper open a subscription.
func (l *Link) Subscribe(
	ctx context.Context,
	name string,
	info *mesos.ResourceProviderInfo,
) (provider.Subscription, error) {
	encoded, err := proto.Marshal(info)
	if err != nil {
		return nil, err
	}
	return l.open(ctx, &Frame{Type: Frame_SUBSCRIBE, Provider: name, Info: encoded})
}

func (l *Link) open(ctx context.Context, request *Frame) (provider.Subscription, error) {
	s := &subscription{link: l, name: request.GetProvider(), inbox: newQueue[*Frame]()}
	l.mu.Lock()
	l.lastToken++
	s.token, request.Token = l.lastToken, l.lastToken
	l.inboxes[s.token] = s.inbox
	l.mu.Unlock()
	l.out.push(request)
	if err := s.awaitOpening(ctx); err != nil || s.opening.Info == nil {
		s.detach()
		return nil, err
	}
	return s, nil
}

type subscription struct {
	link    *Link
	name    string
	token   uint64
	inbox   *queue[*Frame]
	opening provider.Opening
	// unread holds frames that were taken from the inbox, but not yet handed on.
	unread []*Frame
}

func (s *subscription) awaitOpening(ctx context.Context) error {
	frames, err := s.inbox.take(ctx)
	if err != nil {
		return err
	}
	opened := frames[0]
	switch {
	case opened.GetTurnedAway():
		return provider.ErrTurnedAway
	case opened.GetError() != "":
		return errors.New(opened.GetError())
	case len(opened.GetInfo()) == 0:
		return nil
	}
	s.opening = provider.Opening{
		Info:      &mesos.ResourceProviderInfo{},
		Version:   opened.GetVersion(),
		Unsettled: decode(opened),
	}
	s.unread = frames[1:]
	return proto.Unmarshal(opened.GetInfo(), s.opening.Info)
}

// decode makes an event that cannot be read an UNKNOWN one, which is settled and skipped.
func decode(frame *Frame) (deliveries []provider.Delivery) {
	if frame.GetType() == Frame_UNCONFIRMED {
		return []provider.Delivery{{Unconfirmed: frame.GetVersion()}}
	}
	for _, relayed := range frame.GetRelayed() {
		event := &resourceprovider.Event{}
		if (proto.UnmarshalOptions{AllowPartial: true}).Unmarshal(relayed.GetMessage(), event) != nil {
			event.Reset()
		}
		deliveries = append(deliveries, provider.Delivery{Number: relayed.GetNumber(), Event: event})
	}
	return deliveries
}

func (s *subscription) Opening() provider.Opening {
	opening := s.opening
	s.opening.Unsettled = nil
	return opening
}

func (s *subscription) Receive(ctx context.Context) (deliveries []provider.Delivery, err error) {
	if len(s.unread) == 0 {
		s.unread, err = s.inbox.take(ctx)
	}
	for err == nil && len(s.unread) > 0 && s.unread[0].GetType() != Frame_ENDED {
		deliveries, s.unread = append(deliveries, decode(s.unread[0])...), s.unread[1:]
	}
	if err == nil && len(deliveries) == 0 && len(s.unread) > 0 {
		err = errors.New(s.unread[0].GetError())
	}
	if len(s.unread) == 0 {
		s.unread = nil
	}
	if err != nil {
		s.detach()
	}
	return deliveries, err
}

func (s *subscription) Send(ctx context.Context, messages []provider.Message) {
	frame := &Frame{Type: Frame_SEND, Provider: s.name, Token: s.token}
	for _, m := range messages {
		encoded, err := encode(m.Call)
		if err != nil {
			// Later calls may depend on this one, so none may follow it.
			s.inbox.close(err)
			s.Close(ctx)
			return
		}
		if state := m.Call.GetUpdateState(); state != nil {
			frame.Version = state.GetResourceVersionUuid().GetValue()
		}
		frame.Relayed = append(frame.Relayed, &Relayed{Number: m.Settles, Message: encoded})
	}
	s.link.out.push(frame)
}

func (s *subscription) Close(context.Context) {
	s.link.out.push(&Frame{Type: Frame_CLOSE, Provider: s.name, Token: s.token})
	s.detach()
}

func (s *subscription) detach() {
	s.inbox.close(errClosed)
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	delete(s.link.inboxes, s.token)
}

func encode(call *resourceprovider.Call) ([]byte, error) {
	if call == nil {
		return nil, nil
	}
	return proto.Marshal(call)
}
