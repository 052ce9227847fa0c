package plugin

import (
	"context"
	"errors"
	"os"
	"sync"
)

var (
	errChanged = errors.New("the pool has gone or its store was replaced, and earlier calls have yet to end")
	errClosed  = errors.New("the plugin is stopping")
)

// presence keeps calls away from a pool that is not there, and lets it be reopened between calls.
type presence struct {
	mu sync.Mutex
	// absence says why the pool cannot be used.
	absence error
	users   int
	// stay is a context that ends when the open pool goes away.
	stay context.Context
	end  context.CancelFunc
}

// isStillThere reports whether the pool's path leads to the pool and the store that are open.
func (p *Plugin) isStillThere() bool {
	mark, markErr := p.dir.ReadMark()
	store, storeErr := os.Stat(p.dir.Store())
	_, volumesErr := os.Stat(p.dir.Volumes())
	_, recordsErr := os.Stat(p.dir.Records())
	return errors.Join(markErr, storeErr, volumesErr, recordsErr) == nil && mark.ID == p.mark.ID &&
		os.SameFile(store, p.storeFile)
}

// enter makes sure that the pool is there, and keeps it open until leave. The context ends if the pool is found gone.
func (p *Plugin) enter() (stay context.Context, err error) {
	at := &p.presence
	at.mu.Lock()
	defer at.mu.Unlock()
	if at.absence == nil && !p.isStillThere() {
		at.absence = errChanged
		at.end()
	}
	if at.absence != nil && at.users == 0 && !errors.Is(at.absence, errClosed) {
		p.reopen()
	}
	if at.absence != nil {
		return nil, at.absence
	}
	at.users++
	return at.stay, nil
}

// reopen lets go of the pool, so that its disk can be unmounted, and opens whatever is at its path now.
func (p *Plugin) reopen() {
	at := &p.presence
	if err := p.unlock(); err != nil {
		p.config.Log.WithError(err).Warn("cannot close the pool that has gone")
	}
	before := at.absence
	if at.absence = p.open(context.Background()); at.absence == nil {
		at.stay, at.end = context.WithCancel(context.Background())
		p.askForSweep()
	}
	switch {
	case before == nil:
	case at.absence == nil:
		p.config.Log.Info("the pool is open again")
	case before.Error() != at.absence.Error():
		p.config.Log.Warn(at.absence)
	}
}

// join is enter for work that a running call starts, and that may outlast it.
func (p *Plugin) join() (stay context.Context) {
	p.presence.mu.Lock()
	defer p.presence.mu.Unlock()
	p.presence.users++
	return p.presence.stay
}

func (p *Plugin) leave() {
	p.presence.mu.Lock()
	defer p.presence.mu.Unlock()
	p.presence.users--
}

// Close unlocks the pool. Published volumes stay as they are.
func (p *Plugin) Close() (err error) {
	at := &p.presence
	at.mu.Lock()
	defer at.mu.Unlock()
	if at.absence == nil {
		at.end()
		// Note that the pool is empty, so that another may take its place. Do not write a note that someone has
		// deleted.
		if noted, _ := p.config.KnownPools.Get(p.dir); noted != nil && at.users == 0 && !p.mayHaveVolumes() {
			err = p.noteUse(false)
		}
	}
	at.absence = errClosed
	if at.users > 0 {
		// Leave the pool locked, since calls that are stuck on a device still use it. The lock ends with the process.
		return err
	}
	return errors.Join(err, p.unlock())
}
