// Package diskpool keeps empty MOUNT disks on offer, for frameworks that never send CREATE_DISK.
//
// Such a disk must be unreserved, so it can carry no label. A pool knows its own disks from the statuses of its own
// CREATE_DISKs, which it stores before it acknowledges them. It removes only those, and only out of an offer that
// shows them as they were made: nobody else can have a disk that is on offer to the pool. Whenever a record is in
// doubt it is dropped, which leaves the disk where it is.
//
// Each pool is a framework of its own, so that a role which the master refuses holds up no other pool.
package diskpool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
)

// A pool's key is its name, and a disk's is PROVIDER_ID/VOLUME_ID.
const (
	poolBucket checkpoint.Bucket = "diskpools"
	diskBucket checkpoint.Bucket = "pooldisks"
)

type poolRecord struct {
	Spec     spec.DiskPool `json:"spec"`
	Created  time.Time     `json:"created"`
	Removing bool          `json:"removing,omitempty"`
	// Forced lets a removal end without the hosts that are out of reach.
	Forced      bool   `json:"forced,omitempty"`
	FrameworkID string `json:"frameworkId,omitempty"`
	// Pending holds, by ID, the operations that may have been sent and are not known to have ended.
	Pending map[string]pendingRecord `json:"pending,omitempty"`
}

type pendingRecord struct {
	Type     string `json:"type"`
	Agent    string `json:"agent"`
	Provider string `json:"provider"`
}

type diskRecord struct {
	Pool     string `json:"pool"`
	Agent    string `json:"agent"`
	Provider string `json:"provider"`
	VolumeID string `json:"volumeId"`
}

func (d diskRecord) key() cluster.VolumeKey {
	return cluster.VolumeKey{ProviderID: d.Provider, VolumeID: d.VolumeID}
}

func (r poolRecord) write() checkpoint.Write {
	value, _ := json.Marshal(r) // A record always has a JSON form.
	return checkpoint.Write{Bucket: poolBucket, Key: r.Spec.Name, Value: value}
}

func (d diskRecord) deletion() checkpoint.Write {
	return checkpoint.Write{Bucket: diskBucket, Key: d.Provider + "/" + d.VolumeID}
}

func (d diskRecord) write() checkpoint.Write {
	w := d.deletion()
	w.Value, _ = json.Marshal(d) // A record always has a JSON form.
	return w
}

// Keeper holds the pools of one scheduler. It is safe for concurrent use.
type Keeper struct {
	cluster *cluster.Cluster
	store   *checkpoint.Store
	log     logrus.FieldLogger
	added   chan struct{}

	// mu also guards each pool. It is never held during a call to Mesos.
	mu    sync.Mutex
	pools map[string]*pool
	disks map[cluster.VolumeKey]diskRecord
}

// Load reads the pools from the scheduler's store.
func Load(c *cluster.Cluster, store *checkpoint.Store, log logrus.FieldLogger) (*Keeper, error) {
	k := &Keeper{
		cluster: c, store: store, log: log, added: make(chan struct{}, 1),
		pools: map[string]*pool{}, disks: map[cluster.VolumeKey]diskRecord{},
	}
	return k, errors.Join(
		checkpoint.ScanJSON(store, poolBucket, func(name string, record poolRecord) error {
			k.pools[name] = k.newPool(record)
			if record.Spec.Role != "" {
				// The last process may have just seen a RESERVE dropped, and a second one so soon could abort the agent.
				k.pools[name].notBefore = time.Now().Add(framework.HoldRetry)
			}
			return nil
		}),
		checkpoint.ScanJSON(store, diskBucket, func(_ string, disk diskRecord) error {
			k.disks[disk.key()] = disk
			return nil
		}))
}

// Run tends the pools until ctx ends. It may be called again once it has returned.
func (k *Keeper) Run(ctx context.Context) {
	var tenders sync.WaitGroup
	defer tenders.Wait()
	for {
		k.mu.Lock()
		for _, p := range k.pools {
			if !p.tended {
				p.tended = true
				tenders.Go(func() { (&tender{pool: p}).run(ctx) })
			}
		}
		k.mu.Unlock()
		select {
		case <-k.added:
		case <-ctx.Done():
			return
		}
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// List returns the pools by name.
func (k *Keeper) List() []schedulerapi.DiskPool {
	k.mu.Lock()
	defer k.mu.Unlock()
	pools := []schedulerapi.DiskPool{}
	for _, name := range slices.Sorted(maps.Keys(k.pools)) {
		pools = append(pools, k.pools[name].describe())
	}
	return pools
}

// Apply stores all of the specs, or none.
func (k *Keeper) Apply(request schedulerapi.ApplyPools) (applied schedulerapi.Applied, _ error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var records []poolRecord
	var writes []checkpoint.Write
	for i, next := range request.Specs {
		next.Kind = spec.KindDiskPool
		if fault, ok := errors.AsType[*spec.Fault](k.check(next, request.Specs[:i])); ok {
			return schedulerapi.Applied{Refusal: &schedulerapi.Refusal{Index: i, Fault: *fault}}, nil
		}
		change := schedulerapi.Change{Kind: spec.KindDiskPool, Name: next.Name, Action: schedulerapi.Created}
		record := poolRecord{Created: time.Now()}
		if p := k.pools[next.Name]; p != nil {
			if record, change.Action = p.poolRecord, schedulerapi.Updated; !p.Removing && reflect.DeepEqual(p.Spec, next) {
				change.Action = schedulerapi.Unchanged
			}
		}
		if applied.Changes = append(applied.Changes, change); change.Action != schedulerapi.Unchanged {
			record.Spec, record.Removing, record.Forced = next, false, false
			records, writes = append(records, record), append(writes, record.write())
		}
	}
	if request.DryRun || len(writes) == 0 {
		return applied, nil
	}
	if err := k.store.Commit(writes...); err != nil {
		return schedulerapi.Applied{}, err
	}
	for _, record := range records {
		if k.pools[record.Spec.Name] == nil {
			k.pools[record.Spec.Name] = k.newPool(record)
		}
		k.pools[record.Spec.Name].change(record)
	}
	signal(k.added)
	return applied, nil
}

func (k *Keeper) check(next spec.DiskPool, earlier []spec.DiskPool) error {
	if slices.ContainsFunc(earlier, func(other spec.DiskPool) bool { return other.Name == next.Name }) {
		return spec.Faultf("name", "%s is given twice", next.Name)
	}
	if p := k.pools[next.Name]; p != nil && p.Spec.Role != next.Role {
		return spec.Faultf("role", "cannot change from %q to %q: run stowage rm %s, and apply again",
			p.Spec.Role, next.Role, next.Name)
	}
	return next.Validate()
}

// ErrUnknown is returned for a pool that does not exist.
var ErrUnknown = errors.New("there is no such disk pool")

// Remove begins a pool's removal. It is listed until its spare disks are gone.
func (k *Keeper) Remove(target schedulerapi.Target) (schedulerapi.Outcome, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	p := k.pools[target.Name]
	if p == nil {
		return schedulerapi.Outcome{}, fmt.Errorf("%w: %q", ErrUnknown, target.Name)
	}
	record := p.poolRecord
	record.Removing, record.Forced = true, record.Forced || target.Force
	if err := k.store.Commit(record.write()); err != nil {
		return schedulerapi.Outcome{}, err
	}
	p.change(record)
	return schedulerapi.Outcome{
		Service: target.Name,
		Message: "removed the disk pool " + target.Name + " and its spare disks; disks that are taken stay with their users",
	}, nil
}
