package plugin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/testkit/looptest"
)

type format1Store map[checkpoint.Bucket]map[string]json.RawMessage

// restartOn replaces the store with one of format 1. With bare, the pool has nothing else that came later.
func (r *rig) restartOn(buckets format1Store, bare bool) {
	r.t.Helper()
	dir := r.Plugin.dir
	must(r.t, errors.Join(r.Close(), os.Remove(dir.Store())))
	if bare {
		must(r.t, errors.Join(os.RemoveAll(dir.Records()), os.Remove(r.config.Pool+"/pool.json")))
	}
	store, err := checkpoint.Open(dir.Store())
	must(r.t, err)
	for bucket, records := range buckets {
		for key, value := range records {
			must(r.t, store.Commit(checkpoint.Write{Bucket: bucket, Key: key, Value: value}))
		}
	}
	must(r.t, store.Close())
	r.restart()
}

func storeWith(id, record string) format1Store {
	return format1Store{
		poolBucket:    {poolKey: []byte(`{"format":1,"salt":"da","capacity":10485760}`)},
		format1Bucket: {id: []byte(record)},
	}
}

// testdata/format1.json has a store's records by bucket and key. They must be read, whole, for ever.
func TestFirstFormatStaysReadable(t *testing.T) {
	r := newRig(t, true)
	data, err := os.ReadFile("testdata/format1.json")
	must(t, err)
	var buckets format1Store
	must(t, json.Unmarshal(data, &buckets))
	r.config.Capacity = 0
	r.restartOn(buckets, true)
	if r.restart(); r.newVolume("ta", "", 3*mib) != "vol-3a6eb0790f39ac87c94f3856" || r.capacity() != 5*mib {
		t.Errorf("listed %v, with %d free", r.listed(), r.capacity())
	}
	for id, want := range buckets[format1Bucket] {
		v, _ := r.lookup(id)
		if got, _ := json.Marshal(v); !bytes.Equal(got, want) {
			t.Errorf("read %s as %s", want, got)
		}
	}
}

func TestOldStoreOfTheFirstFormatCostsNoData(t *testing.T) {
	r := newRig(t, false)
	id := r.newVolume("v", "", 4*mib)
	r.fill(id, "", "data")
	record := func(s state) format1Store {
		return storeWith(id, fmt.Sprintf(`{"kind":"image","state":%q,"bytes":4194304,"access":"ext4"}`, s))
	}
	for _, s := range []state{creating, blank, preparing, ready} {
		r.restartOn(record(s), true)
		r.sweep(t.Context())
		r.wantData(id, "", "data")
	}
	r.restartOn(record(deleting), false)
	r.sweep(t.Context())
	r.wantData(id, "", "data")
	must(t, r.remove(id))
	r.restartOn(record(ready), false)
	r.wantListed()
}

func (r *diskRig) format1Record(s state, access string) format1Store {
	return storeWith(r.id,
		fmt.Sprintf(`{"kind":"disk","state":%q,"bytes":16777216,"access":%q,"claim":%q}`, s, access, r.claim.Token))
}

func TestFilesystemDiskOfTheFirstFormatGetsItsRecord(t *testing.T) {
	for _, s := range []state{preparing, ready} {
		r := newDiskRig(t, 16*mib)
		r.fill(r.id, "ext4", "data")
		device, err := r.claim.Open(t.Context(), blockdev.Exclusive)
		must(t, err)
		must(t, errors.Join(blockdev.WriteLabel(device, r.claim.Token), device.Close()))
		before := r.belowLabel()
		r.restartOn(r.format1Record(s, "ext4"), true)
		if must(t, r.setIdentity(r.id, "mine")); r.belowLabel() != before {
			t.Error("more than the label was written")
		}
		r.config.Pool += "-new"
		r.restart()
		r.wantIdentity(r.id, "mine")
		r.wantData(r.id, "ext4", "data")
	}
}

func TestDiskThatIsMountedThroughTheUpgradeKeepsAnIdentity(t *testing.T) {
	r := newDiskRig(t, 16*mib)
	r.fill(r.id, "ext4", "data")
	device, err := r.claim.Open(t.Context(), blockdev.Exclusive)
	must(t, err)
	must(t, errors.Join(blockdev.WriteLabel(device, r.claim.Token), device.Close()))
	looptest.Run(t, "mount", "--mkdir", r.slot.Path, r.target(r.id))
	r.restartOn(r.format1Record(ready, "ext4"), true)
	r.wantIdentity(r.id, "")
	must(t, errors.Join(r.setIdentity(r.id, "mine"), r.publish(r.id, "ext4")))
	looptest.UnmountUnder(r.dir)
	r.config.Pool += "-new"
	r.restart()
	r.wantData(r.id, "ext4", "data")
	r.wantIdentity(r.id, "mine")
}

func TestBlockTenantOfTheFirstFormatKeepsTheWholeDisk(t *testing.T) {
	for name, end := range map[string]int64{"with its label": 8 * mib, "written to the last byte": 16 * mib} {
		t.Run(name, func(t *testing.T) {
			r := newDiskRig(t, 16*mib)
			must(t, r.claim.AddVolume(r.id))
			looptest.Patch(t, r.slot.Path, end-8192, bytes.Repeat([]byte("tenant's"), 1024))
			before := looptest.Sum(t, r.file)
			r.restartOn(r.format1Record(ready, blockAccess), true)
			must(t, r.setIdentity(r.id, "mine"))
			r.config.Pool += "-new"
			r.restart()
			r.wantIdentity(r.id, "mine")
			if must(t, r.publish(r.id, blockAccess)); looptest.Sum(t, r.target(r.id)) != before {
				t.Error("the tenant's device has changed")
			}
			r.tearDown(r.id)
			r.wantWiped()
			r.wantIdentity(r.id, "")
		})
	}
}
