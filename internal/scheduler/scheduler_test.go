package scheduler

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"go.uber.org/goleak"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/scheduler/state"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// optionsWithoutLeader are for a master that refuses every call.
func optionsWithoutLeader(t *testing.T, dir, role string) Options {
	master := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "No leader elected", http.StatusServiceUnavailable)
	}))
	t.Cleanup(master.Close)
	c, err := cluster.New(cluster.Options{Master: master.URL, Owner: framework.Owner{Role: role}})
	if err != nil {
		t.Fatal(err)
	}
	log, _ := test.NewNullLogger()
	return Options{Cluster: c, WorkDir: dir, Log: log}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestWithoutAMasterTheAPIListsButChangesNothing(t *testing.T) {
	dir := t.TempDir()
	ctx, stop := context.WithCancel(t.Context())
	options, ended := optionsWithoutLeader(t, dir, "storage"), make(chan error, 1)
	go func() { ended <- Run(ctx, options) }()
	socket := filepath.Join(dir, "stowage/scheduler.sock")
	client, _ := node.NewClient("unix://"+socket, nil)
	for client.Get(ctx, schedulerapi.ServicesRoute, &[]schedulerapi.Service{}) != nil && len(ended) == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v (%v)", info, err)
	}
	wantError(t, client.Do(ctx, http.MethodPost, schedulerapi.RemoveRoute, schedulerapi.Target{Name: "db"}, nil),
		"not connected to the master")
	wantError(t, client.Do(ctx, http.MethodPost, schedulerapi.ApplyRoute, "text", nil), "not the JSON")
	wantError(t, Run(ctx, options), "another stowage scheduler")
	stop()
	if err := <-ended; err != nil {
		t.Error(err)
	}
	wantError(t, Run(t.Context(), optionsWithoutLeader(t, dir, "other")), "belongs to the role storage")
}

func TestAChangeWaitsOnlyWhileTheMasterMayBeFailingOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, lost := &scheduler{jobs: make(chan func())}, time.Now()
		defer close(s.jobs)
		go func() {
			for job := range s.jobs {
				job()
			}
		}()
		s.lostMaster.Store(&lost)
		for range 2 {
			err := s.awaitSurveyForChange(t.Context(), 0)
			if waited := time.Since(lost).Truncate(time.Second); !errors.Is(err, errDisconnected) || waited != failoverPatience {
				t.Errorf("got %v, %v after the master was lost", err, waited)
			}
		}
	})
}

func TestATCPAddressNeedsAGuard(t *testing.T) {
	options := optionsWithoutLeader(t, t.TempDir(), "storage")
	options.Listen.Address = "127.0.0.1:0"
	wantError(t, Run(t.Context(), options), "would let anyone in")
}

func TestANewerOrDamagedStoreIsRefused(t *testing.T) {
	for record, want := range map[string]string{`{"format":2,"seed":7}`: "format 2, from a newer Stowage", `{"format":1}`: "damaged", `{`: "damaged"} {
		dir := t.TempDir()
		store, err := checkpoint.Open(filepath.Join(dir, "stowage/scheduler.db"))
		if err == nil {
			err = errors.Join(
				store.Commit(checkpoint.Write{Bucket: "scheduler", Key: "identity", Value: []byte(record)}),
				store.Close())
		}
		if err != nil {
			t.Fatal(err)
		}
		wantError(t, Run(t.Context(), optionsWithoutLeader(t, dir, "storage")), want)
	}
}

func TestTheStoreIsCopiedWhileTheSchedulerRunsAndWhileItDoesNot(t *testing.T) {
	dir := state.Dir(t.TempDir())
	ctx, stop := context.WithCancel(t.Context())
	options, ended := optionsWithoutLeader(t, string(dir), "storage"), make(chan error, 1)
	go func() { ended <- Run(ctx, options) }()
	client, _ := node.NewClient(dir.BackupSocket(), nil)
	for client.Get(ctx, state.BackupRoute, nil) != nil && len(ended) == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	var running, stopped bytes.Buffer
	err := dir.Backup(ctx, &running)
	stop()
	if err := errors.Join(err, <-ended, dir.Backup(t.Context(), &stopped)); err != nil {
		t.Fatal(err)
	}
	for _, copied := range []bytes.Buffer{running, stopped} {
		path := filepath.Join(t.TempDir(), "copy.db")
		if err := os.WriteFile(path, copied.Bytes(), 0o600); err != nil {
			t.Fatal(err)
		}
		store, err := checkpoint.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		_, err = state.LoadIdentity(store, "other")
		wantError(t, errors.Join(err, store.Close()), "belongs to the role storage")
	}
}
