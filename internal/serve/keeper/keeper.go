package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/mesos"
)

const (
	firstRestart = 10 * time.Millisecond
	slowRestart  = 2 * time.Second
	// A worker that got work done for usefulAfter is replaced at once.
	usefulAfter = time.Second
	// A worker that lasts for steadyAfter ends a series of crashes, and crashesInLoop in one series are a loop.
	steadyAfter   = 10 * time.Second
	crashesInLoop = 3
	readyPatience = 30 * time.Second
	// Before the keeper itself stops, it waits for quietToStop without traffic: up to finishPatience
	// with its worker, and up to stopPatience without.
	finishPatience = time.Second
	quietToStop    = 300 * time.Millisecond
	stopPatience   = 5 * time.Second
)

// Config is what a keeper works with.
type Config struct {
	Agent *mesos.Client
	// Binary is the path of the worker's program. It is opened now, and again at each reload.
	Binary     string
	WorkerArgs []string
	// WorkerSocket is where the worker answers the admin requests that the keeper passes on.
	WorkerSocket string
	AdminAddress string
	// Handover is the zero value without systemd.
	Handover Handover
	Log      logrus.FieldLogger
}

// Keeper runs one worker at a time.
type Keeper struct {
	config  Config
	started time.Time
	relay   *relay
	reloads chan chan error
	// binary and worker belong to Run.
	binary *os.File
	worker *process

	mu sync.Mutex
	// up is closed while a worker is ready.
	up            chan struct{}
	crashes       int
	recentCrashes int
	lastExit      string
}

// New returns a keeper that has yet to run.
func New(config Config) *Keeper {
	return &Keeper{config: config, started: time.Now(), reloads: make(chan chan error), up: make(chan struct{})}
}

// Run keeps a worker running until ctx ends. It returns early only if the first worker cannot start.
func (k *Keeper) Run(ctx context.Context) (err error) {
	if k.binary, err = os.Open(k.config.Binary); err != nil {
		return err
	}
	defer func() { _ = k.binary.Close() }()
	lifetime, endSubscriptions := context.WithCancel(context.WithoutCancel(ctx))
	defer endSubscriptions()
	k.relay = newRelay(lifetime, k.config)
	if k.worker, err = k.start(k.binary); err != nil {
		return err
	}
	k.supervise(ctx)

	k.notify(systemd.SdNotifyStopping)
	if k.worker != nil {
		k.relay.awaitQuiet(finishPatience, quietToStop)
		k.worker.stop()
	}
	// A restart needs no quiet, but it cannot be told from a stop, after which the subscriptions end.
	// With no worker, no status goes out, so acknowledgements cease, and so do frameworks that wait for statuses.
	k.relay.awaitQuiet(stopPatience, quietToStop)
	return nil
}

func (k *Keeper) supervise(ctx context.Context) {
	var watchdog, restart <-chan time.Time
	if timeout, _ := systemd.SdWatchdogEnabled(false); timeout > 0 {
		watchdog = time.Tick(timeout / 4)
	}
	// The subscriptions are worth keeping even if no worker ever comes up, so systemd is not kept waiting for one.
	k.notify(systemd.SdNotifyReady)
	delays := backoff.Delays{First: firstRestart, Limit: slowRestart}
	var greeted *process
	var trial reloadTrial
	for {
		var ready, gone <-chan struct{}
		reloads := k.reloads
		if k.worker != nil {
			if gone = k.worker.gone; k.worker != greeted {
				ready = k.worker.ready
			}
		}
		if trial.binary != nil {
			reloads = nil
		}
		var failure error
		select {
		case <-ctx.Done():
			trial.conclude(k, errors.New("stowage serve is stopping"))
			return
		case <-watchdog:
			k.notify(systemd.SdNotifyWatchdog)
		case <-ready:
			greeted = k.worker
			k.setUp(true)
			trial.conclude(k, nil)
		case <-trial.timeout:
			_ = k.worker.child.Process.Kill()
		case <-gone:
			if time.Since(k.worker.started) >= usefulAfter {
				delays.Reset()
			}
			failure = errors.New(k.worker.exit)
		case <-restart:
			k.worker, failure = k.start(k.binary)
		case reply := <-reloads:
			if trial, failure = k.beginReload(reply); trial.binary != nil {
				restart = nil
			}
		}
		if failure != nil {
			k.noteCrash(failure)
			trial.conclude(k, failure)
			k.worker, restart = nil, time.After(delays.Next())
		}
	}
}

func (k *Keeper) noteCrash(cause error) {
	k.setUp(false)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.worker != nil && time.Since(k.worker.started) >= steadyAfter {
		k.recentCrashes = 0
	}
	k.crashes++
	k.recentCrashes++
	k.lastExit = cause.Error()
	k.config.Log.WithError(cause).Error("The worker ended; the subscriptions stay open while another starts")
}

func (k *Keeper) setUp(up bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	select {
	case <-k.up:
		if !up {
			k.up = make(chan struct{})
		}
	default:
		if up {
			close(k.up)
		}
	}
}

func (k *Keeper) hello() *Hello {
	k.mu.Lock()
	defer k.mu.Unlock()
	return &Hello{
		KeeperPid: int64(os.Getpid()), StartedUnixNanos: k.started.UnixNano(), AdminAddress: k.config.AdminAddress,
		Crashes: int64(k.crashes), CrashLoop: k.recentCrashes >= crashesInLoop, LastExit: k.lastExit,
	}
}

func (k *Keeper) notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		k.config.Log.WithError(fmt.Errorf("%s: %w", state, err)).Warn("Cannot notify systemd")
	}
}
