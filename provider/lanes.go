package provider

import (
	"slices"

	"github.com/stowage/stowage/mesos"
)

// lane names a queue of work. Each volume has one, and so do the pools of each profile.
type lane struct{ volumeID, profile string }

func lanesOf(resources ...*mesos.Resource) (all []lane) {
	for _, r := range resources {
		l := lane{volumeID: r.VolumeID()}
		if r.IsPool() {
			l.profile = r.Source().GetProfile()
		}
		if !slices.Contains(all, l) {
			all = append(all, l)
		}
	}
	return all
}

// ticket is a place in some lanes. Neither function may block.
type ticket struct {
	lanes []lane
	// start runs when the ticket is first in all of its lanes.
	start func(*ticket)
	// cancel runs instead, if work ahead of it failed.
	cancel  func(cause error)
	started bool
}

// lanes keeps work in the order of its arrival. Mesos offers a disk again as soon
// as it sees DESTROY, so what follows for that disk has to queue behind the wipe.
type lanes struct {
	queues map[lane][]*ticket
	// ready holds tickets that may start, so that a long chain needs no deep recursion.
	ready    []*ticket
	starting bool
}

func (l *lanes) busy(volumeID string) bool { return len(l.queues[lane{volumeID: volumeID}]) > 0 }

func (l *lanes) enter(t *ticket) {
	if l.queues == nil {
		l.queues = map[lane][]*ticket{}
	}
	for _, key := range t.lanes {
		l.queues[key] = append(l.queues[key], t)
	}
	l.promote(t)
	l.startReady()
}

func (l *lanes) leave(t *ticket) {
	l.remove(t)
	l.promoteAfter(t)
	l.startReady()
}

// abort is like leave, but also cancels every ticket that waits behind this one, directly or not.
func (l *lanes) abort(t *ticket, cause error) {
	gone := []*ticket{t}
	for i := 0; i < len(gone); i++ {
		for _, key := range gone[i].lanes {
			queue := l.queues[key]
			for _, behind := range queue[slices.Index(queue, gone[i])+1:] {
				if !slices.Contains(gone, behind) {
					gone = append(gone, behind)
				}
			}
		}
	}
	for _, each := range gone {
		l.remove(each)
	}
	for _, each := range gone[1:] {
		each.cancel(cause)
	}
}

func (l *lanes) remove(t *ticket) {
	for _, key := range t.lanes {
		if l.queues[key] = slices.DeleteFunc(l.queues[key], func(other *ticket) bool {
			return other == t
		}); len(l.queues[key]) == 0 {
			delete(l.queues, key)
		}
	}
}

func (l *lanes) promoteAfter(t *ticket) {
	for _, key := range t.lanes {
		if queue := l.queues[key]; len(queue) > 0 {
			l.promote(queue[0])
		}
	}
}

func (l *lanes) promote(t *ticket) {
	if !t.started && !slices.ContainsFunc(t.lanes, func(key lane) bool { return l.queues[key][0] != t }) {
		t.started = true
		l.ready = append(l.ready, t)
	}
}

func (l *lanes) startReady() {
	if l.starting {
		return
	}
	l.starting = true
	for len(l.ready) > 0 {
		t := l.ready[0]
		l.ready = l.ready[1:]
		t.start(t)
	}
	l.starting = false
}
