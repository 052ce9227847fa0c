package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/csiclient"
)

const movesInHistory = 60

// history is a setup and a list of moves. Each move has a seed of its own, so that taking one out leaves the others much as they were.
type history struct {
	seed  uint64
	setup setup
	moves []uint64
}

func newHistory(seed uint64) history {
	r := rand.New(rand.NewPCG(seed, 1))
	mostly := func() bool { return r.IntN(5) > 0 }
	latency := func() time.Duration { return []time.Duration{0, 0, time.Millisecond, 40 * time.Millisecond}[r.IntN(4)] }
	h := history{seed: seed, setup: setup{
		can: csiclient.Capabilities{
			CreateDelete: r.IntN(15) > 0, GetCapacity: true, VolumeStats: true,
			ControllerPublish: mostly(), Stage: mostly(), ListVolumes: mostly(),
			KeepsIdentity: r.IntN(2) > 0, DeleteErases: r.IntN(2) > 0,
		},
		capacityMB: 1024, interval: []time.Duration{0, 2 * time.Second, 10 * time.Second, 10 * time.Second}[r.IntN(4)],
		callLatency: latency(), agentLatency: latency(), commitLatency: latency(),
	}}
	if can := &h.setup.can; seed%2 == 1 && can.CreateDelete {
		can.Expand, can.Clone, can.Snapshot, can.ListSnapshots, can.GroupSnapshot = true, true, true, true, true
	}
	for range movesInHistory {
		h.moves = append(h.moves, r.Uint64())
	}
	return h
}

// play runs the history to its end, or to its first violation.
func (h history) play(tracing bool) *world {
	w := newWorld(h.setup, h.seed)
	defer w.close()
	w.tracing = tracing
	if !h.setup.can.CreateDelete {
		for range 3 {
			w.plugin.add("by hand", 32*megabyte)
		}
		w.murky = true
	}
	w.start()
	w.wait(time.Second)
	if w.can.Snapshot {
		w.furnish()
	}
	for _, seed := range h.moves {
		w.move(seed)
	}
	w.reseed(^h.seed)
	w.heal()
	w.tracing = false
	return w
}

// move is one action, and then a few steps or a stretch of time.
func (w *world) move(seed uint64) {
	if w.violation != "" {
		return
	}
	w.reseed(seed)
	total, actions := 0, actions
	if w.can.Snapshot {
		actions = slices.Concat(actions, jobActions)
	}
	for _, a := range actions {
		total += a.weight
	}
	draw := w.rand.IntN(total)
	for _, a := range actions {
		if draw -= a.weight; draw < 0 {
			a.do(w)
			break
		}
	}
	if w.chance(2) {
		w.run(w.rand.IntN(30), 50*time.Millisecond)
	} else {
		w.wait(
			oneOf(w, 100*time.Millisecond, 400*time.Millisecond, 400*time.Millisecond, 400*time.Millisecond,
				time.Second, 5*time.Second),
		)
	}
}

// shrink removes moves for as long as the history still fails.
func (h history) shrink() history {
	for size := len(h.moves) / 2; size > 0; {
		shrunk := false
		for at := len(h.moves) - size; at >= 0; at -= size {
			shorter := h
			shorter.moves = slices.Concat(h.moves[:at], h.moves[at+size:])
			if shorter.play(false).violation != "" {
				h, shrunk = shorter, true
			}
		}
		if size > 1 || !shrunk {
			size /= 2
		}
	}
	return h
}

// check plays one seed. For a failure it returns the shrunk history's trace.
func check(seed uint64) (w *world, report string) {
	h := newHistory(seed)
	if w = h.play(false); w.violation == "" {
		return w, ""
	}
	shrunk := h.shrink()
	return w, fmt.Sprintf("seed %d: %s\nshrunk from %d moves to %d, with %+v:\n%s",
		seed, w.violation, len(h.moves), len(shrunk.moves), h.setup, strings.Join(shrunk.play(true).trace, "\n"))
}
