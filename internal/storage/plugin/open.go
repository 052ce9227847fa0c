package plugin

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/storage/pooldir"
	"golang.org/x/sys/unix"
)

// open locks the pool and loads it. It makes one only where none is known to have been. No call is running.
func (p *Plugin) open(ctx context.Context) (err error) {
	if p.config.KnownPools != "" {
		if p.known, err = p.config.KnownPools.Get(p.dir); err != nil {
			return err
		}
	}
	if p.known == nil {
		err = durable.MkdirAll(string(p.dir), 0o711)
	} else {
		err = p.known.Check()
	}
	if err == nil {
		err = p.lock()
	}
	if err == nil {
		err = p.load(ctx)
	}
	if errors.Is(err, pooldir.ErrMissing) && p.known != nil && p.config.KnownPools != "" {
		err = fmt.Errorf("%w It serves again by itself once it is back. To give it up and start afresh, delete %s",
			err, p.config.KnownPools.File(p.dir))
	}
	if err != nil {
		return errors.Join(err, p.unlock())
	}
	return nil
}

// lock takes the directory, then its store. The store's own lock would not outlast its replacement.
func (p *Plugin) lock() (err error) {
	if p.locked, err = os.Open(string(p.dir)); err != nil {
		return err
	}
	if err := unix.Flock(int(p.locked.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("the pool %s: %w", p.dir, checkpoint.ErrLocked)
	} else if err != nil {
		return fmt.Errorf("lock %s: %w", p.dir, err)
	}
	p.store, err = checkpoint.Open(p.dir.Store())
	if errors.Is(err, checkpoint.ErrDamaged) {
		aside := p.dir.Store() + ".damaged"
		p.config.Log.WithError(err).Warnf("rebuilding the store from the volumes; the damaged one is now %s", aside)
		if err = durable.Rename(p.dir.Store(), aside); err == nil {
			p.store, err = checkpoint.Open(p.dir.Store())
		}
	}
	if err != nil {
		return err
	}
	p.storeFile, err = os.Stat(p.dir.Store())
	return err
}

func (p *Plugin) unlock() (err error) {
	p.volumeGroups.close()
	if p.store != nil {
		err = p.store.Close()
	}
	if p.locked != nil {
		// A child between fork and exec would keep the lock past the close.
		err = errors.Join(err, unix.Flock(int(p.locked.Fd()), unix.LOCK_UN), p.locked.Close())
	}
	p.store, p.locked = nil, nil
	return err
}

// readMarks returns the mark in pool.json and its copy in the store. One that is lost is zero.
func (p *Plugin) readMarks() (filed, stored pooldir.Mark, err error) {
	if filed, err = p.dir.ReadMark(); err != nil && !errors.Is(err, pooldir.ErrNoMark) {
		return filed, stored, err
	}
	err = p.store.Scan(poolBucket, func(_ string, value []byte) (err error) {
		stored, err = pooldir.ParseMark(value)
		return err
	})
	if errors.Is(err, pooldir.ErrNoMark) {
		err = nil
	}
	return filed, stored, err
}

func (p *Plugin) load(ctx context.Context) error {
	filed, stored, err := p.readMarks()
	if err != nil {
		return fmt.Errorf("%s: %w", p.dir, err)
	}
	p.mark = cmp.Or(filed, stored)
	if p.mark.ID != "" {
		if _, err := os.Stat(p.dir.Volumes()); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s %w from a pool that has been used: is its disk mounted?",
				p.dir.Volumes(), pooldir.ErrMissing)
		}
	}
	if err := p.checkKnown(); err != nil {
		return err
	}
	if err := errors.Join(durable.MkdirAll(p.dir.Volumes(), 0o711), durable.MkdirAll(p.dir.Records(), 0o700)); err != nil {
		return err
	}
	if err := p.closeDirectories(); err != nil {
		return err
	}
	// Trust records of format 1 only in a pool that is still of format 1. In a pool that was upgraded, they come from
	// an old copy of the store.
	outdated, err := p.loadIndex(p.mark.Format == 1)
	if err != nil {
		return fmt.Errorf("%s: %w", p.dir.Store(), err)
	}
	if err := p.surveyFiles(ctx, volume{}); err != nil {
		return err
	}
	if err := p.adoptVolumeGroup(ctx); err != nil {
		return err
	}
	if err := p.saveMark(filed, stored, outdated); err != nil {
		return err
	}
	if p.mark.VolumeGroup != "" {
		if _, err := p.volumeGroup(p.mark.VolumeGroup); err != nil {
			return err
		}
	}
	return p.noteUse(p.mayHaveVolumes())
}

// mayHaveVolumes is about the plugin's own pool. Only its mark says where its logical volumes are.
func (p *Plugin) mayHaveVolumes() bool { return p.taken[""] > 0 || p.mark.VolumeGroup != "" }

// checkKnown refuses a directory that only looks like the pool that was here.
func (p *Plugin) checkKnown() error {
	if p.known == nil {
		return nil
	}
	if p.mark.ID == "" {
		// With its mark lost, a pool is recognised by having volumes.
		if entries, err := os.ReadDir(p.dir.Volumes()); err != nil || len(entries) > 0 {
			p.mark.ID = p.known.ID
			return err
		}
	}
	return p.known.CheckID(p.mark.ID)
}

// loadIndex fills memory from the store. It returns the deletions of the pool's own records of format 1.
func (p *Plugin) loadIndex(trustFormat1 bool) (outdated []checkpoint.Write, err error) {
	p.volumes, p.taken, p.surveys = map[string]volume{}, map[string]int64{}, map[string]*survey{}
	err = p.store.Scan(format1Bucket, func(id string, value []byte) error {
		v, err := parseVolume(id, value)
		if v.origin = fromFormat1; v.Claim == "" {
			outdated = append(outdated, checkpoint.Write{Bucket: format1Bucket, Key: id})
		}
		if v.Claim != "" || trustFormat1 {
			p.remember(v)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return outdated, p.store.Scan(claimedBucket, func(id string, value []byte) error {
		v, err := parseVolume(id, value)
		p.remember(v)
		return err
	})
}

// saveMark completes the pool's mark, and writes each copy that differs.
func (p *Plugin) saveMark(filed, stored pooldir.Mark, outdated []checkpoint.Write) error {
	p.mark.Format, p.mark.ID = pooldir.Format, cmp.Or(p.mark.ID, rand.Text())
	if p.mark.Capacity = cmp.Or(p.config.Capacity, p.mark.Capacity); p.mark.Capacity == 0 {
		free, err := defaultCapacity(p.dir.Volumes())
		if err != nil {
			return err
		}
		if p.mark.Capacity = free + p.taken[""]; p.mark.Capacity == 0 {
			return errors.New("the pool's filesystem is full")
		}
	}
	if p.mark != filed {
		if err := p.dir.WriteMark(p.mark); err != nil {
			return err
		}
	}
	if p.mark == stored && len(outdated) == 0 {
		return nil
	}
	data, err := json.Marshal(p.mark)
	if err != nil {
		return err
	}
	return p.commit(append(outdated, checkpoint.Write{Bucket: poolBucket, Key: poolKey, Value: data})...)
}

// noteUse tells the host that the pool exists, and whether it may have volumes.
func (p *Plugin) noteUse(used bool) error {
	p.noting.Lock()
	defer p.noting.Unlock()
	now := pooldir.Known{Dir: p.dir, ID: p.mark.ID, Used: used}
	if p.known != nil && *p.known == now {
		return nil
	}
	if err := p.config.KnownPools.Put(now); err != nil {
		return fmt.Errorf("%w: %w", errCommit, err)
	}
	p.known = &now
	return nil
}
