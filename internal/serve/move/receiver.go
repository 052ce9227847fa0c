package move

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/moveapi"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/serve/mirror"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/provider"
)

const (
	// silenceLimit lets the source reboot. After that its copies are erased, and an invitation is forgotten.
	silenceLimit    = 15 * time.Minute
	minSecretLength = 26
)

// Providers are those of this host. Their errors are ready for the API.
type Providers interface {
	StartJob(ctx context.Context, providerID string, job *record.Job) (node.Job, error)
	// Job returns what is on disk of a job, and whether Mesos has been told of all that its provider has done.
	Job(ctx context.Context, id string) (job *record.Job, announced bool, err error)
	CancelJob(ctx context.Context, id string) error
}

// Receiver is the target of moves.
type Receiver struct {
	providers Providers

	mu sync.Mutex
	// Both maps are by the job's ID.
	invitations map[string]invitation
	arrivals    map[string]*arrival
}

// invitation is a job that has not begun. Its details are the digest of the secret.
type invitation struct {
	providerID string
	job        *record.Job
	given      time.Time
}

// arrival is a job whose volumes are mounted, and take passes.
type arrival struct {
	provider.Transfer
	// ctx ends once no pass may begin.
	ctx context.Context
	// sealed ends the transfer, with success.
	sealed  func()
	silence *time.Timer

	// turn is held by the one pass that may write. stopPass, under the Receiver's lock, ends the latest.
	turn     sync.Mutex
	stopPass func()
}

// NewReceiver adds the target's routes.
func NewReceiver(providers Providers, mux *http.ServeMux) *Receiver {
	r := &Receiver{providers: providers, invitations: map[string]invitation{}, arrivals: map[string]*arrival{}}
	const route = moveapi.ArrivalsRoute + "{id}"
	mux.Handle("POST "+moveapi.InvitationsRoute, node.Command(r.invite))
	mux.Handle("PUT "+route, node.Answer(r.open))
	mux.Handle("DELETE "+route, node.Answer(r.recall))
	mux.Handle("POST "+route+moveapi.SealRoute, node.Answer(r.seal))
	mux.HandleFunc("POST "+route+moveapi.PassRoute+"{index}", r.takePass)
	return r
}

func digest(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

func (r *Receiver) invite(_ context.Context, given moveapi.Invitation) (none struct{}, _ error) {
	if id, err := uuid.Parse(given.ID); err != nil || id.String() != given.ID || len(given.Secret) < minSecretLength {
		return none, node.Refusal(http.StatusBadRequest,
			"an invitation needs a UUID in lower case, and a secret of at least %d characters", minSecretLength)
	}
	job := &record.Job{
		Id: given.ID, Kind: record.Job_FILL, Purpose: string(moveapi.ReceiveJob), Unnamed: true, Details: digest(given.Secret),
	}
	for _, v := range given.Volumes {
		job.Subjects = append(job.Subjects,
			&record.Subject{Name: v.Name, Role: v.Role, Principal: v.Principal, Profile: v.Profile, Bytes: v.Bytes})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.invitations, func(_ string, old invitation) bool { return time.Since(old.given) > silenceLimit })
	r.invitations[given.ID] = invitation{providerID: given.ProviderID, job: job, given: time.Now()}
	return none, nil
}

func grants(request *http.Request, job *record.Job) bool {
	return job.GetPurpose() == string(moveapi.ReceiveJob) &&
		subtle.ConstantTimeCompare(job.GetDetails(), digest(node.GrantOf(request))) == 1
}

// open begins the job of an invitation, unless that has been done.
func (r *Receiver) open(request *http.Request) (none moveapi.Arrival, _ error) {
	id := request.PathValue("id")
	r.mu.Lock()
	invited := r.invitations[id]
	r.mu.Unlock()
	if grants(request, invited.job) {
		job, err := invited.jobFor(request)
		if err == nil {
			_, err = r.providers.StartJob(request.Context(), invited.providerID, job)
		}
		if err != nil {
			return none, err
		}
		r.mu.Lock()
		delete(r.invitations, id)
		r.mu.Unlock()
	}
	state, _, err := r.look(request)
	return state, err
}

func (i invitation) jobFor(request *http.Request) (*record.Job, error) {
	var sources []moveapi.Source
	if err := node.ReadJSON(request, &sources); err != nil {
		return nil, err
	}
	job := proto.CloneOf(i.job)
	if len(sources) != len(job.GetSubjects()) {
		return nil, node.Refusal(http.StatusBadRequest, "the invitation is for %d volumes, not %d", len(job.GetSubjects()), len(sources))
	}
	for n, s := range job.GetSubjects() {
		s.MovedFrom, s.Lineage, s.NamedUnixNanos = sources[n].ID, sources[n].Lineage, sources[n].Named.UnixNano()
		// The provider compares this with the profile's class, and then puts that in its place.
		if s.Class = (&record.Class{Capability: &mesos.VolumeCapability{}}); sources[n].Block {
			s.Class.Capability.AccessType = &mesos.VolumeCapability_Block{Block: &mesos.VolumeCapability_BlockVolume{}}
		}
	}
	return job, nil
}

// look checks a request's grant, and says how far its job is. The arrival is nil unless that is Receiving.
func (r *Receiver) look(request *http.Request) (state moveapi.Arrival, _ *arrival, _ error) {
	job, announced, err := r.providers.Job(request.Context(), request.PathValue("id"))
	if err != nil {
		return state, nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch a := r.arrivals[job.GetId()]; {
	case !grants(request, job):
		return state, nil, node.Refusal(http.StatusForbidden, "the caller has no grant for this move")
	case job.GetFailure() != "":
		return moveapi.Arrival{State: moveapi.Failed, Message: job.GetFailure()}, nil, nil
	case job.GetStep() == record.Job_ENDED && announced:
		return moveapi.Arrival{State: moveapi.Sealed}, nil, nil
	case a != nil && a.ctx.Err() == nil:
		a.silence.Reset(silenceLimit)
		return moveapi.Arrival{State: moveapi.Receiving}, a, nil
	default:
		return moveapi.Arrival{State: moveapi.Busy}, nil, nil
	}
}

func (r *Receiver) seal(request *http.Request) (moveapi.Arrival, error) {
	state, a, err := r.look(request)
	if a != nil {
		a.sealed()
		state.State = moveapi.Busy
	}
	return state, err
}

func (r *Receiver) recall(request *http.Request) (moveapi.Arrival, error) {
	state, _, err := r.look(request)
	if err == nil && state.State != moveapi.Failed {
		err = r.providers.CancelJob(request.Context(), request.PathValue("id"))
	}
	return state, err
}

func (r *Receiver) takePass(w http.ResponseWriter, request *http.Request) {
	_, a, err := r.look(request)
	index, unreadable := strconv.Atoi(request.PathValue("index"))
	switch {
	case err != nil:
	case a == nil:
		err = node.Refusal(http.StatusServiceUnavailable, "the new volumes take no data now")
	case unreadable != nil || index < 0 || index >= len(a.Paths):
		err = node.Refusal(http.StatusBadRequest, "the move has no such volume")
	}
	if err != nil {
		node.WriteError(w, err)
		return
	}
	conn, accepted := node.Accept(w, request, moveapi.PassProtocol)
	if !accepted {
		return
	}
	defer conn.Close()
	ctx, stop := context.WithCancel(a.ctx)
	defer stop()
	// The source makes one pass at a time, so an earlier one has lost its other end.
	r.mu.Lock()
	a.stopPass()
	a.stopPass = stop
	r.mu.Unlock()
	a.turn.Lock()
	defer a.turn.Unlock()
	if ctx.Err() == nil {
		a.silence.Stop()
		defer a.silence.Reset(silenceLimit)
		// The source is told the outcome, and decides what follows.
		_ = mirror.Receive(ctx, conn, a.Paths[index], a.Job.GetSubjects()[index].GetClass().IsBlock())
	}
}

// Fill is the transfer of the target's job. It takes passes until the source has the copies sealed.
func (r *Receiver) Fill(ctx context.Context, t provider.Transfer) (string, error) {
	if err := checkPrograms(t.Job); err != nil {
		return "", err
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	whole := make(chan struct{})
	a := &arrival{Transfer: t, ctx: ctx, sealed: sync.OnceFunc(func() { close(whole) }), stopPass: func() {}}
	a.silence = time.AfterFunc(silenceLimit, func() { end(fmt.Errorf("the source was silent for %s", silenceLimit)) })
	r.mu.Lock()
	r.arrivals[t.Job.GetId()] = a
	r.mu.Unlock()
	var err error
	select {
	case <-whole:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	end(nil)
	r.mu.Lock()
	delete(r.arrivals, t.Job.GetId())
	r.mu.Unlock()
	a.turn.Lock()
	defer a.turn.Unlock()
	a.silence.Stop()
	return "", err
}

// checkPrograms fails if this host lacks what it takes to copy the job's volumes.
func checkPrograms(job *record.Job) error {
	if slices.ContainsFunc(job.GetSubjects(), func(s *record.Subject) bool { return !s.GetClass().IsBlock() }) {
		return mirror.Check()
	}
	return nil
}
