package move

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/moveapi"
	"github.com/stowage/stowage/internal/base/pki"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/internal/testkit/testtree"
	"github.com/stowage/stowage/provider"
)

// target is a host whose provider fills one directory.
type target struct {
	*Receiver
	t       *testing.T
	dir     string
	address string

	mu     sync.Mutex
	job    *record.Job
	cancel func()
}

func (h *target) StartJob(_ context.Context, _ string, job *record.Job) (node.Job, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	ctx, cancel := context.WithCancel(h.t.Context())
	job.Step = record.Job_TRANSFER
	h.job, h.cancel = proto.CloneOf(job), cancel
	go func() {
		_, err := h.Fill(ctx, provider.Transfer{Job: job, Paths: []string{h.dir}})
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.job.Step = record.Job_ENDED; err != nil {
			h.job.Failure = err.Error()
		}
	}()
	return node.Job{}, nil
}

func (h *target) Job(_ context.Context, id string) (*record.Job, bool, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.job.GetId() != id {
		return nil, false, node.Refusal(http.StatusNotFound, "%w", provider.ErrNoJob)
	}
	return proto.CloneOf(h.job), true, nil
}

func (h *target) CancelJob(context.Context, string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cancel()
	return nil
}

func hostOptions(t *testing.T, authority pki.Authority, name string) node.ListenOptions {
	pair, err := authority.Issue(pki.Identity{Role: pki.Host, Name: name}, []string{"127.0.0.1"}, time.Hour)
	testenv.Must(t, err)
	key, err := pair.KeyPEM()
	testenv.Must(t, err)
	write := func(text []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		testenv.Must(t, os.WriteFile(path, text, 0o600))
		return path
	}
	return node.ListenOptions{
		Address: "127.0.0.1:0", CertFile: write(pki.Encode(pair.Certificate)), KeyFile: write(key),
		ClientCAFile: write(pki.Encode(authority.Certificate)),
	}
}

// rig is two hosts that talk over TLS, and one invitation.
type rig struct {
	*target
	sender     *Sender
	invitation moveapi.Invitation
	source     string
}

func newRig(t *testing.T) rig {
	testenv.NeedProgram(t, "rsync", "rsync")
	authority, err := pki.NewAuthority()
	testenv.Must(t, err)
	r, mux := rig{target: &target{t: t, dir: t.TempDir()}, source: t.TempDir()}, http.NewServeMux()
	r.Receiver = NewReceiver(r.target, mux)
	listener, err := node.Listen(hostOptions(t, authority, "two"))
	testenv.Must(t, err)
	go func() { _ = listener.Serve(t.Context(), mux) }()
	r.address, r.sender = listener.Address(), NewSender(nil, "", hostOptions(t, authority, "one").PeerTransport, http.NewServeMux())
	r.invitation = moveapi.Invitation{ID: uuid.NewString(), Secret: rand.Text(), Volumes: []moveapi.Copy{{Name: "v"}}}
	_, err = r.invite(t.Context(), r.invitation)
	testenv.Must(t, err)
	return r
}

func (r rig) where(secret string) moveapi.Target {
	return moveapi.Target{Host: "two", Address: r.address, InvitationID: r.invitation.ID, Secret: secret}
}

func (r rig) step(step record.Job_Step, secret string) error {
	kept, err := json.Marshal(details{Target: r.where(secret)})
	testenv.Must(r.t, err)
	_, err = r.sender.Send(r.t.Context(), provider.Transfer{
		Job: &record.Job{
			Id: "move", Step: step, Live: true, VolumeIds: []string{"old"}, Subjects: []*record.Subject{{Name: "v"}}, Details: kept,
		},
		Paths: []string{r.source}, Progress: func(int64, int64) {},
	})
	return err
}

func (r rig) wantRefusal(err error, part string) {
	r.t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		r.t.Fatalf("got %v, want %q", err, part)
	}
}

func TestAGrantAdmitsOneTransferOverTLS(t *testing.T) {
	r := newRig(t)
	secret := r.invitation.Secret
	testtree.Fill(t, r.source)
	client, err := r.sender.clientFor(r.where(secret))
	testenv.Must(t, err)
	r.wantRefusal(client.Do(t.Context(), http.MethodPost, moveapi.InvitationsRoute, r.invitation, nil), "can only read here")
	r.wantRefusal(r.step(record.Job_FIRST_PASSES, "wrong"), "does not know of the move")

	testenv.Must(t, r.step(record.Job_FIRST_PASSES, secret))
	for _, step := range []record.Job_Step{record.Job_LAST_PASS, record.Job_SWITCH, record.Job_RECALL} {
		r.wantRefusal(r.step(step, "wrong"), "no grant")
	}
	testenv.Must(t, os.WriteFile(filepath.Join(r.source, "late"), []byte("x"), 0o600))
	testenv.Must(t, r.step(record.Job_LAST_PASS, secret))
	// The first answer may get lost.
	for range 2 {
		testenv.Must(t, r.step(record.Job_SWITCH, secret))
	}
	testtree.WantSame(t, r.source, r.dir)
	r.wantRefusal(r.step(record.Job_LAST_PASS, secret), "used already")
}

func TestOnlyTheTargetsOwnWordUndoesASwitch(t *testing.T) {
	r := newRig(t)
	secret := r.invitation.Secret
	if err := r.step(record.Job_SWITCH, secret); err == nil || errors.Is(err, provider.ErrTargetFailed) {
		t.Errorf("a target that does not know the job gave: %v", err)
	}
	testenv.Must(t, r.step(record.Job_LAST_PASS, secret))
	testenv.Must(t, r.step(record.Job_RECALL, secret))
	if err := r.step(record.Job_SWITCH, secret); !errors.Is(err, provider.ErrTargetFailed) {
		t.Errorf("a target that has given up gave: %v", err)
	}
}

func TestDataNeverLeavesAHostWithoutTLS(t *testing.T) {
	_, err := new(Sender).clientFor(moveapi.Target{Host: "two", Address: "http://127.0.0.1:1"})
	if err == nil || !strings.Contains(err.Error(), "only over TLS") {
		t.Error("got ", err)
	}
}
