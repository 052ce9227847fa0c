package move

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/moveapi"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/serve/mirror"
	"github.com/stowage/stowage/provider"
)

const (
	callLimit = 30 * time.Second
	// A target that has never answered is given up soon. One that has may be rebooting, which is worth less of a wait
	// while the volumes are out of service.
	firstPatience, livePatience, heldPatience = 10 * time.Second, 10 * time.Minute, time.Minute
	// Passes over volumes in use are repeated until one is this quick, or saves little on the one before.
	quickPass     = 2 * time.Second
	maxLivePasses = 5
)

// Sender is the source of moves.
type Sender struct {
	providers Providers
	// ownAPI is the address of this host's Receiver.
	ownAPI string
	peers  func() (http.RoundTripper, error)

	mu sync.Mutex
	// mirrors has, by job and volume, what the last pass knew. After a crash, the next pass compares everything.
	mirrors map[string][]*mirror.Sender
}

// details is what a job keeps of its order.
type details struct {
	Target         moveapi.Target `json:"target"`
	BytesPerSecond int64          `json:"bytesPerSecond,omitempty"`
}

// NewSender adds the source's route.
func NewSender(providers Providers, ownAPI string, peers func() (http.RoundTripper, error), mux *http.ServeMux) *Sender {
	s := &Sender{providers: providers, ownAPI: ownAPI, peers: sync.OnceValues(peers), mirrors: map[string][]*mirror.Sender{}}
	mux.Handle("POST "+moveapi.OrdersRoute, node.Command(s.begin))
	return s
}

func (s *Sender) begin(ctx context.Context, order moveapi.Order) (node.Job, error) {
	if _, err := s.clientFor(order.Target); err != nil {
		return node.Job{}, node.Refusal(http.StatusConflict, "%w", err)
	}
	kept, err := json.Marshal(details{Target: order.Target, BytesPerSecond: max(order.BytesPerSecond, 0)})
	if err != nil {
		return node.Job{}, err
	}
	return s.providers.StartJob(ctx, order.ProviderID, &record.Job{
		Id: order.ID, Kind: record.Job_MOVE, Purpose: string(moveapi.MoveJob), VolumeIds: order.VolumeIDs,
		Live: order.Live, Destination: order.Target.Host, Details: kept,
	})
}

func (s *Sender) clientFor(target moveapi.Target) (client *node.Client, err error) {
	var transport http.RoundTripper
	switch address := target.Address; {
	case address == "":
		target.Address = s.ownAPI
	case strings.HasPrefix(address, "https://"):
		transport, err = s.peers()
	case !strings.HasPrefix(address, "unix://"):
		err = fmt.Errorf("data goes to another host only over TLS, and the admin API of %s is at %s: set it up with stowage join",
			target.Host, address)
	}
	if err == nil {
		client, err = node.NewClient(target.Address, transport)
	}
	if err != nil {
		return nil, err
	}
	return client.WithGrant(target.Secret), nil
}

// departure is one step of a move.
type departure struct {
	provider.Transfer
	details
	target  *node.Client
	mirrors []*mirror.Sender
	// patience is how long the target may be out of reach.
	patience time.Duration
}

// Send is the transfer of the source's job, in each of its steps.
func (s *Sender) Send(ctx context.Context, t provider.Transfer) (_ string, err error) {
	d, step := &departure{Transfer: t, patience: livePatience}, t.Job.GetStep()
	if step == record.Job_SWITCH || step == record.Job_RECALL {
		s.forget(t.Job.GetId())
	}
	if err := json.Unmarshal(t.Job.GetDetails(), &d.details); err != nil {
		return "", err
	}
	if d.target, err = s.clientFor(d.Target); err != nil {
		return "", err
	}
	if step == record.Job_LAST_PASS || !t.Job.GetLive() {
		d.patience = heldPatience
	}
	switch step {
	case record.Job_SWITCH:
		return "moved to " + d.Target.Host, d.seal(ctx)
	case record.Job_RECALL:
		return "", d.persist(ctx, firstPatience, func() error {
			_, err := d.call(ctx, http.MethodDelete, "", nil)
			return err
		})
	case record.Job_LAST_PASS:
		d.mirrors = s.mirrorsOf(d)
		return "", d.pass(ctx, true)
	default:
		d.mirrors = s.mirrorsOf(d)
		return "", d.firstPasses(ctx)
	}
}

func (s *Sender) mirrorsOf(d *departure) []*mirror.Sender {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := d.Job.GetId()
	if s.mirrors[id] == nil {
		for _, subject := range d.Job.GetSubjects() {
			s.mirrors[id] = append(s.mirrors[id],
				&mirror.Sender{Device: subject.GetClass().IsBlock(), BytesPerSecond: d.BytesPerSecond})
		}
	}
	return s.mirrors[id]
}

func (s *Sender) forget(jobID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.mirrors[jobID] {
		m.Close()
	}
	delete(s.mirrors, jobID)
}

func (d *departure) firstPasses(ctx context.Context) error {
	if err := checkPrograms(d.Job); err != nil {
		return err
	}
	patience := d.patience
	if d.Job.GetStep() == record.Job_FIRST_PASSES && !d.Resumed {
		patience = firstPatience
	}
	if err := d.persist(ctx, patience, func() error { _, err := d.open(ctx); return err }); err != nil || !d.Job.GetLive() {
		return err
	}
	var before time.Duration
	for n := range maxLivePasses {
		began := time.Now()
		if err := d.pass(ctx, false); err != nil {
			return err
		}
		took := time.Since(began)
		if took < quickPass || n > 0 && took > before*3/4 {
			break
		}
		before = took
	}
	return nil
}

// pass copies each volume once. A device cannot be copied while it is in use.
func (d *departure) pass(ctx context.Context, idle bool) error {
	var earlier int64
	for i, m := range d.mirrors {
		if m.Device && !idle {
			continue
		}
		var own int64
		m.Progress = func(done, total int64) { own = total; d.Progress(earlier+done, earlier+total) }
		err := d.persist(ctx, d.patience, func() error {
			conn, err := d.connect(ctx, i)
			if err != nil {
				return err
			}
			defer conn.Close()
			return m.Send(ctx, conn, d.Paths[i], idle)
		})
		if err != nil {
			return fmt.Errorf("copying volume %s to %s: %w", d.Job.GetSubjects()[i].GetName(), d.Target.Host, err)
		}
		earlier += own
		d.Progress(earlier, earlier)
	}
	return nil
}

func polling() *backoff.Delays {
	return &backoff.Delays{First: 10 * time.Millisecond, Limit: 100 * time.Millisecond}
}

// connect waits until the target takes passes, and begins one.
func (d *departure) connect(ctx context.Context, index int) (io.ReadWriteCloser, error) {
	for pause := polling(); ; {
		switch state, err := d.open(ctx); {
		case err != nil:
			return nil, err
		case state == moveapi.Receiving:
			// The limit ends with the answer, and does not apply to the connection.
			ctx, cancel := context.WithTimeout(ctx, callLimit)
			defer cancel()
			conn, err := d.target.Connect(ctx, d.route(moveapi.PassRoute+strconv.Itoa(index)), moveapi.PassProtocol)
			return conn, d.judge(err)
		}
		if err := pause.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

func (d *departure) open(ctx context.Context) (moveapi.ArrivalState, error) {
	var sources []moveapi.Source
	for i, s := range d.Job.GetSubjects() {
		sources = append(sources, moveapi.Source{
			ID: d.Job.GetVolumeIds()[i], Lineage: s.GetLineage(), Named: time.Unix(0, s.GetNamedUnixNanos()).UTC(),
			Block: s.GetClass().IsBlock(),
		})
	}
	state, err := d.call(ctx, http.MethodPut, "", sources)
	if state == moveapi.Sealed {
		err = errors.New("its grant has been used already")
	}
	return state, err
}

// seal is repeated by the provider until it has worked, or the target has failed.
func (d *departure) seal(ctx context.Context) error {
	for pause, began := polling(), time.Now(); time.Since(began) < callLimit; {
		if state, err := d.call(ctx, http.MethodPost, moveapi.SealRoute, nil); err != nil || state == moveapi.Sealed {
			return err
		}
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
	return fmt.Errorf("%s has not put the copy in service yet: stowage doctor may say why", d.Target.Host)
}

func (d *departure) route(suffix string) string {
	return moveapi.ArrivalsRoute + d.Target.InvitationID + suffix
}

func (d *departure) call(ctx context.Context, method, suffix string, request any) (moveapi.ArrivalState, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	var arrival moveapi.Arrival
	if err := d.target.Do(ctx, method, d.route(suffix), request, &arrival); err != nil {
		return "", d.judge(err)
	}
	if arrival.State == moveapi.Failed {
		return arrival.State, fmt.Errorf("%w on %s: %s", provider.ErrTargetFailed, d.Target.Host, arrival.Message)
	}
	return arrival.State, nil
}

// awayError is a call that may work if it is repeated.
type awayError struct{ error }

func (d *departure) judge(err error) error {
	switch refusal, answered := errors.AsType[*node.StatusError](err); {
	case err == nil:
		return nil
	case !answered || refusal.Code >= http.StatusInternalServerError:
		return awayError{err}
	case refusal.Code == http.StatusNotFound:
		return fmt.Errorf("%s does not know of the move, so its stowage serve may have restarted: %w", d.Target.Host, err)
	default:
		return fmt.Errorf("%s refuses: %w", d.Target.Host, err)
	}
}

// persist repeats an attempt that fails for want of a connection. One that lasted a while renews the patience.
func (d *departure) persist(ctx context.Context, patience time.Duration, attempt func() error) error {
	var failingSince time.Time
	for pause := (backoff.Delays{First: 100 * time.Millisecond, Limit: 2 * time.Second}); ; {
		began := time.Now()
		err := attempt()
		cut := errors.Is(err, mirror.ErrCut)
		if _, away := errors.AsType[awayError](err); !away && !cut {
			return err
		}
		if failingSince.IsZero() || cut && time.Since(began) > livePatience {
			failingSince = time.Now()
		}
		if time.Since(failingSince) > patience || pause.Wait(ctx) != nil {
			return err
		}
	}
}
