package lvm

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func (p planner) describe(at placement, fits bool) string {
	if !fits {
		return "no room"
	}
	return fmt.Sprintf("%s+%d on %s", at.pool.Name, at.data/mib, strings.ReplaceAll(strings.Join(p.paths(at.disks), " "), "/dev/loop", ""))
}

// The disks have 800, 980 and 472 MiB free. The first has a pool of 204 MiB, which owes 200.
func TestPlacement(t *testing.T) {
	p := planner{Report: recordedReport(t, "used.json")}
	pool := p.volumes["stowage_pool-a"]
	roomier := planner{Report: p.without("theirs-in-our-pool")}
	promised := planner{Report: roomier.Report, promises: map[string]promise{"snapshot": {pool.Name, 100 * mib}}}
	shared := planner{Report: p.Report, share: 400 * mib}
	for what, c := range map[string][2]string{
		"the roomiest disk":                {p.describe(p.place(Layout{}, 99*mib)), "+104 on 1"},
		"too large for one disk":           {p.describe(p.place(Layout{}, 1200*mib)), "stowage_pool-a+1248 on 0 1"},
		"too large for all":                {p.describe(p.place(Layout{}, 2300*mib)), "no room"},
		"thick":                            {p.describe(p.place(Layout{Thick: true}, 97*mib)), "+100 on 1"},
		"thick stripes":                    {p.describe(p.place(Layout{Thick: true, Stripes: 2}, 100*mib)), "+104 on 1 0"},
		"stripes beyond the smallest disk": {p.describe(p.place(Layout{Stripes: 3}, 1500*mib)), "no room"},
		"more stripes than disks":          {p.describe(p.place(Layout{Stripes: 4}, 16*mib)), "no room"},
		"someone else's snapshot counts":   {p.describe(p.inPool(pool, 100*mib)), "stowage_pool-a+148 on 0"},
		"slack is used first":              {p.describe(roomier.inPool(pool, 100*mib)), "stowage_pool-a+0 on 0"},
		"a promise counts":                 {p.describe(promised.inPool(pool, 100*mib)), "stowage_pool-a+148 on 0"},
		"growing ahead takes no new disk":  {p.describe(p.inPool(pool, 780*mib)), "stowage_pool-a+780 on 0"},
		"within the share":                 {p.describe(shared.place(Layout{Thick: true}, 136*mib)), "+136 on 1"},
		"beyond the share":                 {p.describe(shared.place(Layout{Thick: true}, 160*mib)), "no room"},
	} {
		if c[0] != c[1] {
			t.Errorf("%s: got %s, want %s", what, c[0], c[1])
		}
	}
}

// carryOut does to a report what LVM would, and fails if the disks lack the extents.
func carryOut(t *testing.T, r *Report, at placement, v Volume) *Report {
	r = r.with(v)
	r.Disks = slices.Clone(r.Disks)
	take := func(bytes int64, disks ...string) {
		for i, d := range r.Disks {
			if slices.Contains(disks, d.UUID) {
				taken := min(bytes, d.Free)
				r.Disks[i].Free, bytes = d.Free-taken, bytes-taken
			}
		}
		if bytes > 0 {
			t.Fatalf("%+v lacks %d bytes on %+v", at, bytes, r.Disks)
		}
	}
	if len(r.where(func(v Volume) bool { return v.isShelf() && slices.Contains(at.disks, v.Disks[0]) })) == 0 {
		take(shelfBytes, at.disks[0])
		r = r.with(Volume{Name: namePrefix + at.disks[0], tags: []string{recordsTag}, Disks: at.disks[:1]})
	}
	if v.Stripes == 1 {
		take(at.data, at.disks...)
	} else {
		for _, disk := range at.disks {
			take(at.data/int64(v.Stripes), disk)
		}
	}
	take(at.metadata-at.pool.metadata, at.disks...)
	if pool := at.pool; pool.chunk > 0 {
		if pool.Name == "" {
			pool.Name = v.Name + "-pool"
		}
		pool.Bytes, pool.metadata, pool.Disks, pool.tags = pool.Bytes+at.data, at.metadata, at.disks, []string{poolTag}
		v.Pool = pool.Name
		r = r.with(pool).with(v)
	}
	return r
}

func TestRandomPlansNeverOvercommit(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		p := planner{Report: recordedReport(t, "empty.json")}
		for i := range 40 {
			layout := Layout{Thick: random.IntN(3) == 0, Stripes: 1 + random.IntN(4)/3}
			total, largest := p.room(layout)
			if _, fits := p.place(layout, largest+p.Extent); fits || total < largest {
				t.Fatalf("seed %d: the room is %d, and more than %d fits", seed, total, largest)
			}
			if largest == 0 {
				continue
			}
			bytes := roundUp(1+random.Int64N(largest/int64(1+random.IntN(8))), p.Extent)
			at, fits := p.place(layout, bytes)
			if !fits {
				t.Fatalf("seed %d: %d does not fit, though %d was reported", seed, bytes, largest)
			}
			id := fmt.Sprint("vol-", i)
			p.Report = carryOut(t, p.Report, at, Volume{Name: volumeName(id), Bytes: bytes, Stripes: layout.Stripes, tags: []string{volumeTag + id}})
			owed := map[string]int64{}
			for _, v := range p.Volumes() {
				owed[v.Pool] += v.Bytes
			}
			for _, name := range slices.Sorted(maps.Keys(owed)) {
				if pool := p.volumes[name]; name != "" && (owed[name] >= pool.Bytes || pool.metadata < 48*pool.Bytes/pool.chunk) {
					t.Fatalf("seed %d: %+v owes %d", seed, pool, owed[name])
				}
			}
		}
	}
}

func TestAllOfTheCapacityFits(t *testing.T) {
	for _, bytes := range []int64{64 * mib, 1 << 30, 1 << 40, 20 << 40} {
		r := &Report{Extent: mib, Disks: []Disk{{UUID: "a", Bytes: bytes, Free: bytes}, {UUID: "b", Bytes: bytes, Free: bytes}}}
		for _, layout := range []Layout{{}, {Thick: true}, {Stripes: 2}} {
			if _, largest := (planner{Report: r}).room(layout); largest < r.Capacity() || r.Capacity() < bytes*2*98/100-64*mib {
				t.Errorf("two disks of %d offer %d, and hold %d of %+v", bytes, r.Capacity(), largest, layout)
			}
		}
	}
}
