package lvm

import (
	"cmp"
	"slices"
	"sort"

	"github.com/stowage/stowage/internal/storage/blockdev"
)

const (
	mib = blockdev.MiB
	// spareBytes of a pool are never promised. A write to a shared chunk takes a new one before it frees the old.
	spareBytes = 4 * mib
	// A mapping takes 16 bytes in a tree whose nodes may be a third full, and some more in the space maps.
	metadataPerChunk  = 64
	metadataPerVolume = 16 << 10
	metadataStep      = 4 * mib
	// maxMetadata is just below the most that the kernel can use.
	maxMetadata = 15 << 30
	minChunk    = 64 << 10
	// maxChunk divides every volume's size.
	maxChunk = mib
)

// Layout is how a profile wants its volumes to lie on the disks.
type Layout struct {
	Thick bool
	// Stripes is 0 or 1 for none.
	Stripes int
}

func (l Layout) stripes() int { return max(l.Stripes, 1) }

// Layout is how the volume lies on the disks.
func (v Volume) Layout() Layout { return Layout{Thick: v.Pool == "", Stripes: v.Stripes} }

// promise is room in a pool for a snapshot or a clone that is yet to be taken, or to reach its size.
type promise struct {
	pool  string
	bytes int64
}

// planner decides where things go. It does no I/O.
type planner struct {
	*Report
	// promises is by the name of the logical volume.
	promises map[string]promise
	// share limits the pools and thick volumes together, unless it is 0.
	share int64
}

// placement is what must be allocated for a volume, or for its growth.
type placement struct {
	disks []string
	// pool is zero for a thick volume, and has no name if it is new.
	pool Volume
	// data is the bytes to allocate. metadata is the size that the pool's metadata must then have.
	data, metadata int64
	// room is what was free on the disks and in the pool.
	room int64
}

func roundUp(bytes, unit int64) int64 { return (bytes + unit - 1) / unit * unit }

// Capacity is how much the volumes may take of a group that is Stowage's alone. The rest is for metadata and records.
func (r *Report) Capacity() (bytes int64) {
	for _, d := range r.Disks {
		bytes += max(d.Bytes-d.Bytes/128-shelfBytes-6*metadataStep, 0)
	}
	return bytes / mib * mib
}

// Usage returns what is free in the group, and the size of Stowage's volumes in it.
func (r *Report) Usage() (free, used int64) {
	for _, d := range r.Disks {
		free += d.Free
	}
	for _, v := range r.Volumes() {
		used += v.Bytes
	}
	return free, used
}

// free is what can be allocated on a disk, once it has a place for records.
func (p planner) free(d Disk) int64 {
	if d.Missing || d.closed {
		return 0
	}
	for _, v := range p.volumes {
		if v.isShelf() && slices.Contains(v.Disks, d.UUID) {
			return d.Free
		}
	}
	return max(d.Free-roundUp(shelfBytes, p.Extent), 0)
}

// owed is what a pool would hold if each of its volumes were full and shared nothing, and how many they are.
func (p planner) owed(pool string) (bytes, volumes int64) {
	if pool == "" {
		return 0, 0
	}
	for _, v := range p.volumes {
		if _, promised := p.promises[v.Name]; v.Pool == pool && !promised {
			bytes, volumes = bytes+v.Bytes, volumes+1
		}
	}
	for name, promise := range p.promises {
		if promise.pool == pool {
			bytes, volumes = bytes+max(promise.bytes, p.volumes[name].Bytes), volumes+1
		}
	}
	return bytes, volumes
}

func (p planner) spare() int64 { return roundUp(spareBytes, p.Extent) }

// slack is what a pool can promise without growing. It is negative for a pool that is yet to be made.
func (p planner) slack(pool Volume) int64 {
	owed, _ := p.owed(pool.Name)
	return pool.Bytes - p.spare() - owed
}

// unshared is what is left of the share.
func (p planner) unshared() int64 {
	if p.share == 0 {
		return 1 << 62
	}
	left := roundUp(p.share, p.Extent)
	for _, v := range p.volumes {
		// The share is of the sizes that were asked for, and LVM rounds each up.
		if v.ID() != "" {
			left += p.Extent*int64(v.Stripes) - mib
		}
		if v.isPool() {
			left -= v.Bytes - p.spare()
		} else if v.Pool == "" && (v.ID() != "" || v.is(scratchTag)) {
			left -= v.Bytes
		}
	}
	return max(left, 0)
}

// chooseDisks finds room for data, and for metadata beside it. It keeps to the disks that are in use already if it
// can, and otherwise adds the fewest. Stripes cannot move to other disks.
func (p planner) chooseDisks(inUse []string, stripes int, data, metadata int64) (chosen []string, room int64, ok bool) {
	free := map[string]int64{}
	var others []string
	for _, d := range p.Disks {
		if free[d.UUID] = p.free(d); free[d.UUID] > 0 && !slices.Contains(inUse, d.UUID) {
			others = append(others, d.UUID)
		}
	}
	slices.SortStableFunc(others, func(a, b string) int { return cmp.Compare(free[b], free[a]) })
	chosen = slices.Clone(inUse)
	if stripes > 1 {
		if len(chosen) == 0 && len(others) >= stripes {
			chosen = others[:stripes]
		}
		if len(chosen) < stripes {
			return nil, 0, false
		}
		least := free[slices.MinFunc(chosen, func(a, b string) int { return cmp.Compare(free[a], free[b]) })]
		room = (least - metadata) * int64(stripes)
		return chosen, room, room >= data
	}
	room = -metadata
	for _, uuid := range chosen {
		room += free[uuid]
	}
	for ; room < data && len(others) > 0; others = others[1:] {
		chosen, room = append(chosen, others[0]), room+free[others[0]]
	}
	return chosen, room, room >= data
}

// thick places a thick volume, or more bytes of one that is on some disks.
func (p planner) thick(inUse []string, stripes int, bytes int64) (placement, bool) {
	at := placement{data: roundUp(bytes, p.Extent*int64(stripes))}
	var ok bool
	at.disks, at.room, ok = p.chooseDisks(inUse, stripes, at.data, 0)
	return at, ok && at.data <= p.unshared()
}

// chunkSize is the smallest with which one pool could fill the group four times over, for disks that come later.
func (p planner) chunkSize() int64 {
	var total int64
	for _, d := range p.Disks {
		total += d.Bytes
	}
	chunk := int64(minChunk)
	for chunk < maxChunk && 4*total/chunk*metadataPerChunk > maxMetadata {
		chunk *= 2
	}
	return chunk
}

// inPool makes room in a pool for more bytes.
func (p planner) inPool(pool Volume, bytes int64) (placement, bool) {
	_, volumes := p.owed(pool.Name)
	slack, unit, limit := p.slack(pool), p.Extent*int64(pool.Stripes), p.unshared()
	if pool.Name == "" {
		limit += roundUp(p.spare(), unit)
	}
	grownBy := func(data int64) (at placement, ok bool) {
		at = placement{pool: pool, data: data, metadata: pool.metadata}
		needed := metadataStep + (pool.Bytes+data)/pool.chunk*metadataPerChunk + (volumes+1)*metadataPerVolume
		if needed > pool.metadata {
			at.metadata = roundUp(min(needed+needed/4, maxMetadata), max(metadataStep, p.Extent))
		}
		at.disks, at.room, ok = p.chooseDisks(pool.Disks, pool.Stripes, data, at.metadata-pool.metadata)
		at.room += slack
		return at, ok && data <= limit && needed <= maxMetadata
	}
	least, ok := grownBy(roundUp(max(roundUp(bytes, p.Extent)-slack, 0), unit))
	if !ok || least.data == 0 {
		return least, ok
	}
	// Grow ahead of need, where that takes no further disk: each growth costs commands and splits the pool's extents.
	if ahead, ok := grownBy(least.data + pool.Bytes/4/unit*unit); ok && len(ahead.disks) == len(least.disks) {
		return ahead, true
	}
	return least, true
}

// place finds room for a new volume on the fewest disks, and among those on the roomiest.
func (p planner) place(layout Layout, bytes int64) (best placement, found bool) {
	if layout.Thick {
		return p.thick(nil, layout.stripes(), bytes)
	}
	for _, pool := range append(p.pools(layout), Volume{Stripes: layout.stripes(), chunk: p.chunkSize()}) {
		at, ok := p.inPool(pool, bytes)
		if ok && (!found || cmp.Or(cmp.Compare(len(at.disks), len(best.disks)), cmp.Compare(best.room, at.room)) < 0) {
			best, found = at, true
		}
	}
	return best, found
}

func (p planner) pools(layout Layout) []Volume {
	return p.where(func(v Volume) bool { return v.isPool() && !layout.Thick && v.Stripes == layout.stripes() })
}

// room returns how much the volumes of a layout can still take in all, and the size of the largest that fits.
func (p planner) room(layout Layout) (total, largest int64) {
	if len(p.Missing()) > 0 {
		return 0, 0
	}
	var bound, slack, mostSlack int64
	for _, d := range p.Disks {
		bound += d.Bytes
	}
	largest = p.Extent * int64(sort.Search(int(bound/p.Extent), func(extents int) bool {
		_, fits := p.place(layout, int64(extents+1)*p.Extent)
		return !fits
	}))
	for _, pool := range p.pools(layout) {
		each := max(p.slack(pool), 0)
		slack, mostSlack = slack+each, max(mostSlack, each)
	}
	return largest + slack - mostSlack, largest
}
