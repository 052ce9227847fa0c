package plugin

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/durable"
)

const (
	format                         = 1
	poolBucket   checkpoint.Bucket = "pool"
	volumeBucket checkpoint.Bucket = "volumes"
	poolKey                        = "pool"
)

var errCommit = errors.New("cannot save the pool's state")

// store is a *checkpoint.Store, which tests cut off at each commit in turn.
type store interface {
	Scan(checkpoint.Bucket, func(key string, value []byte) error) error
	Commit(...checkpoint.Write) error
	Close() error
}

type poolRecord struct {
	Format int `json:"format"`
	// Salt keeps two pools from giving one name the same volume ID.
	Salt     string `json:"salt"`
	Capacity int64  `json:"capacity"`
}

type kind string

const (
	imageKind     kind = "image"
	directoryKind kind = "directory"
	diskKind      kind = "disk"
)

type state string

const (
	// creating: the caller has not been told of the volume.
	creating state = "creating"
	// blank: it has never had a filesystem, nor a tenant.
	blank state = "blank"
	// preparing: a probe found nothing, and mkfs or a block disk's zeroing has begun. Only this may be repeated.
	preparing state = "preparing"
	// ready: it may hold data, and is never formatted again.
	ready    state = "ready"
	deleting state = "deleting"
)

type volume struct {
	ID    string `json:"-"`
	Kind  kind   `json:"kind"`
	State state  `json:"state"`
	Bytes int64  `json:"bytes"`
	// Access is a filesystem's type or blockAccess. A disk has none until its first use.
	Access string `json:"access,omitempty"`
	// Claim is the token of the device that the volume is on, and Group that device's drive group.
	Claim string `json:"claim,omitempty"`
	Group string `json:"group,omitempty"`
	// Zeroed is how far the zeroing of a disk has come.
	Zeroed int64 `json:"zeroed,omitempty"`
	// Links are where a directory may be published.
	Links []string `json:"links,omitempty"`
}

// exists reports whether callers may know of the volume and use it.
func (v volume) exists() bool { return v.State != creating && v.State != deleting }

func parseVolume(id string, data []byte) (volume, error) {
	v := volume{ID: id}
	if err := json.Unmarshal(data, &v); err != nil {
		return v, fmt.Errorf("the record of volume %q is damaged: %w", id, err)
	}
	if !slices.Contains([]kind{imageKind, directoryKind, diskKind}, v.Kind) ||
		!slices.Contains([]state{creating, blank, preparing, ready, deleting}, v.State) ||
		v.Bytes <= 0 || !filepath.IsLocal(id) || filepath.Base(id) != id || id == "." {
		return v, fmt.Errorf("the record of volume %q is damaged: a field is missing or wrong", id)
	}
	return v, nil
}

func (p *Plugin) volumeDir() string { return filepath.Join(p.config.Pool, "volumes") }

// idOf derives a volume's ID from its name, so that a repeated create finds the same volume.
func (p *Plugin) idOf(name string) string {
	sum := sha256.Sum256([]byte(p.pool.Salt + name))
	return "vol-" + hex.EncodeToString(sum[:12])
}

// checkNew refuses to start an empty state beside volumes.
func (p *Plugin) checkNew() error {
	entries, err := os.ReadDir(p.volumeDir())
	if len(entries) > 0 {
		return fmt.Errorf("%s is not empty, but the pool has no record of it: restore state.db, or move the directory away", p.volumeDir())
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (p *Plugin) load() error {
	err := p.store.Scan(poolBucket, func(_ string, value []byte) error {
		err := json.Unmarshal(value, &p.pool)
		if p.pool.Format > format {
			return fmt.Errorf("the pool has format %d, from a newer Stowage; this one reads format %d", p.pool.Format, format)
		}
		return err
	})
	if err != nil {
		return err
	}
	err = p.store.Scan(volumeBucket, func(id string, value []byte) error {
		v, err := parseVolume(id, value)
		p.remember(v)
		return err
	})
	if err != nil {
		return err
	}
	stored := p.pool
	if stored.Format == 0 {
		if err := errors.Join(p.checkNew(), durable.MkdirAll(p.volumeDir(), 0o711)); err != nil {
			return err
		}
		p.pool = poolRecord{Format: format, Salt: rand.Text()}
		if p.pool.Capacity, err = defaultCapacity(p.volumeDir()); err != nil {
			return err
		}
	}
	if p.pool.Capacity = cmp.Or(p.config.Capacity, p.pool.Capacity); p.pool == stored {
		return nil
	}
	if p.pool.Capacity == 0 {
		return errors.New("the pool's filesystem is full")
	}
	data, err := json.Marshal(p.pool)
	if err != nil {
		return err
	}
	return p.commit(checkpoint.Write{Bucket: poolBucket, Key: poolKey, Value: data})
}

func (p *Plugin) commit(write checkpoint.Write) error {
	err := p.store.Commit(write)
	if err != nil {
		err = fmt.Errorf("%w: %w", errCommit, err)
		select {
		case p.broken <- err:
		default:
		}
	}
	return err
}

func (p *Plugin) lookup(id string) (volume, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	v, ok := p.volumes[id]
	return v, ok
}

// remember puts a volume in memory and counts its bytes. The caller holds mu.
func (p *Plugin) remember(v volume) {
	if _, known := p.volumes[v.ID]; !known {
		p.taken[v.Claim] += v.Bytes
	}
	p.volumes[v.ID] = v
}

// save commits a volume's record. The caller has the volume's turn.
func (p *Plugin) save(v volume) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	if err := p.commit(checkpoint.Write{Bucket: volumeBucket, Key: v.ID, Value: data}); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.remember(v)
	return nil
}

func (p *Plugin) advance(v *volume, to state) error {
	v.State = to
	return p.save(*v)
}

// forget drops a volume's record, which frees its bytes.
func (p *Plugin) forget(v volume) error {
	if err := p.commit(checkpoint.Write{Bucket: volumeBucket, Key: v.ID}); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.taken[v.Claim] -= v.Bytes
	delete(p.volumes, v.ID)
	return nil
}
