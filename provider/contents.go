package provider

import (
	"github.com/stowage/stowage/internal/core/turn"
)

// place is a turn at the contents of some volumes. Whatever copies, grows or erases a volume takes one, so no copy is
// made of what a later owner has written. A launch takes none, and so never waits for a long copy.
type place struct {
	run    turn.Runner
	queues *lanes
	ticket ticket
	first  turn.Signal
	left   bool
}

// lineUp takes a place behind all that were taken before. It does not block.
func (p *Provider) lineUp(volumeIDs ...string) *place {
	own := &place{run: p.run, queues: &p.contents}
	own.ticket.start = func(*ticket) { own.first.Broadcast() }
	for _, id := range volumeIDs {
		own.ticket.lanes = append(own.ticket.lanes, lane{volumeID: id})
	}
	p.contents.enter(&own.ticket)
	return own
}

func (own *place) isFirst() bool { return own.ticket.started }

func (own *place) await() { own.first.Await(own.run, turn.Never, own.isFirst) }

// leave may be called again, and on nil.
func (own *place) leave() {
	if own != nil && !own.left {
		own.left = true
		own.queues.leave(&own.ticket)
	}
}
