package keeper

import (
	"context"
	"fmt"
	"os"
	"time"
)

// reloadTrial is a new binary whose worker has yet to become ready. The zero value is no trial.
type reloadTrial struct {
	binary  *os.File
	reply   chan error
	timeout <-chan time.Time
}

// Reload replaces the worker with one from the file now at the binary's path.
// If that one does not come up, the old binary runs again.
func (k *Keeper) Reload(ctx context.Context) error {
	reply := make(chan error, 1)
	select {
	case k.reloads <- reply:
		return <-reply
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ReloadOn reloads at each signal, until ctx ends.
func (k *Keeper) ReloadOn(ctx context.Context, signals <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			if err := k.Reload(ctx); err != nil {
				k.config.Log.WithError(err).Error("The reload failed")
			}
		}
	}
}

// beginReload returns an error if it leaves no worker running.
func (k *Keeper) beginReload(reply chan error) (trial reloadTrial, err error) {
	binary, err := os.Open(k.config.Binary)
	if err != nil {
		reply <- fmt.Errorf("the running version stays: %w", err)
		return trial, nil
	}
	k.config.Log.WithField("binary", k.config.Binary).Info("Reloading")
	k.setUp(false)
	if k.worker != nil {
		k.worker.stop()
	}
	k.mu.Lock()
	k.recentCrashes = 0
	k.mu.Unlock()
	k.worker, err = k.start(binary)
	return reloadTrial{binary: binary, reply: reply, timeout: time.After(readyPatience)}, err
}

func (t *reloadTrial) conclude(k *Keeper, failure error) {
	if t.binary == nil {
		return
	}
	if failure == nil {
		k.binary, t.binary = t.binary, k.binary
	} else {
		failure = fmt.Errorf("%s did not come up (%w), so the version before it runs again", k.config.Binary, failure)
	}
	_ = t.binary.Close()
	t.reply <- failure
	*t = reloadTrial{}
}
