package journal

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/core/turn"
)

// slowStore takes 10 ms for a commit, and notes each as its keys, with a minus before a deleted one.
type slowStore struct {
	Store
	commits []string
	err     error
}

func (s *slowStore) Commit(writes ...checkpoint.Write) error {
	time.Sleep(10 * time.Millisecond)
	keys := ""
	for _, w := range writes {
		if w.Value == nil {
			keys += "-"
		}
		keys += w.Key
	}
	s.commits = append(s.commits, keys)
	return s.err
}

// play runs a task on a fake clock, and returns why its runner stopped.
func play(t *testing.T, store *slowStore, task func(turn.Runner, *Journal)) (cause error) {
	synctest.Test(t, func(t *testing.T) {
		runner := turn.NewLive(t.Context())
		_ = runner.Enter(t.Context(), func() { task(runner, New(runner, store)) })
		runner.Stop(nil)
		cause = runner.Wait()
	})
	return cause
}

func put(j *Journal, key string) { j.Put("bucket", key, &emptypb.Empty{}) }

func TestWritesShareACommitWithTheirTurnAndWithAllThatWaited(t *testing.T) {
	store := &slowStore{}
	_ = play(t, store, func(run turn.Runner, j *Journal) {
		put(j, "a")
		j.Delete("bucket", "b")
		for _, key := range []string{"c", "d"} {
			turn.Sleep(run, time.Millisecond)
			put(j, key)
		}
		j.Sync()
	})
	if want := []string{"a-b", "cd"}; !slices.Equal(store.commits, want) {
		t.Errorf("the commits are %q, want %q", store.commits, want)
	}
}

func TestALazyWriteWaitsForCompanyButNotForEver(t *testing.T) {
	store := &slowStore{}
	_ = play(t, store, func(run turn.Runner, j *Journal) {
		lazy := j.Lazily(func() { put(j, "a") })
		if j.Sync(); lazy.Durable() {
			t.Error("Sync waited for a lazy write")
		}
		turn.Sleep(run, lazyDelay/2)
		put(j, "b")
		j.Sync()
		j.Wait(j.Lazily(func() { put(j, "c") }))
	})
	if want := []string{"ab", "c"}; !slices.Equal(store.commits, want) {
		t.Errorf("the commits are %q, want %q", store.commits, want)
	}
}

func TestNothingGoesOnAfterAFailedCommit(t *testing.T) {
	store := &slowStore{err: errors.New("the disk is gone")}
	cause := play(t, store, func(_ turn.Runner, j *Journal) {
		put(j, "a")
		j.Sync()
		t.Error("the write was taken for durable")
	})
	if !errors.Is(cause, ErrCommit) || !errors.Is(cause, store.err) {
		t.Errorf("the cause is %v", cause)
	}
}
