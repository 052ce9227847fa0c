package provider

import (
	"hash/maphash"
	"maps"

	"github.com/stowage/stowage/csiclient"
)

// roll caches what listings said of each volume, so that an unchanged entry costs one lookup. Comparing it with the
// ledger and the volume's record follows some twenty pointers, which on a large host all miss the processor's cache.
type roll struct {
	entries map[string]rollEntry
	// call numbers the passes over a listing, and present counts the volumes in this one.
	call    uint64
	present int
}

type rollEntry struct {
	lastCall uint64
	// applied is the digest of the listing's entry that the total already reflects, or 0.
	applied uint64
}

var digestSeed = maphash.MakeSeed()

// digest covers all that can change the total or a volume's record. It is never 0.
func digest(v csiclient.Volume) uint64 {
	sum := maphash.Comparable(digestSeed, v.Bytes)
	for key, value := range v.Context {
		sum += maphash.Comparable(digestSeed, [2]string{key, value})
	}
	return sum | 1
}

func (r *roll) beginCall() {
	if r.entries == nil {
		r.entries = map[string]rollEntry{}
	}
	r.call, r.present = r.call+1, 0
}

// answer marks a volume as present in the current listing. It reports whether this is its first entry there, and
// whether the total already reflects that entry.
func (r *roll) answer(v csiclient.Volume) (first, applied bool) {
	entry := r.entries[v.ID]
	if entry.lastCall == r.call {
		return false, false
	}
	r.entries[v.ID] = rollEntry{lastCall: r.call, applied: entry.applied}
	r.present++
	return true, entry.applied == digest(v)
}

// endCall forgets the volumes that were not listed.
func (r *roll) endCall() {
	if len(r.entries) > r.present {
		maps.DeleteFunc(r.entries, func(_ string, entry rollEntry) bool { return entry.lastCall != r.call })
	}
}

func (r *roll) has(id string) bool { return r.entries[id].lastCall == r.call }

// noteApplied records that the total reflects a listing's entry. Call it only for a volume that is in the total.
func (r *roll) noteApplied(v csiclient.Volume) {
	r.entries[v.ID] = rollEntry{lastCall: r.call, applied: digest(v)}
}

// forget drops a volume from the cache. Call it after each change to the volume that did not come from a listing.
func (r *roll) forget(id string) { delete(r.entries, id) }
