package plugin

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/stowage/stowage/checkpoint"
)

const (
	poolBucket    checkpoint.Bucket = "pool"
	claimedBucket checkpoint.Bucket = "claimed"
	format1Bucket checkpoint.Bucket = "volumes"
	poolKey                         = "pool"
)

func (p *Plugin) commit(writes ...checkpoint.Write) error {
	err := p.persist(func() error { return p.store.Commit(writes...) })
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
	old := p.volumes[v.ID]
	p.taken[old.account()] -= old.Bytes
	p.taken[v.account()] += v.Bytes
	v.identity, v.unread = nil, nil
	p.volumes[v.ID] = v
}

// indexEntry is what the store keeps of a volume, and is nil for one in the plugin's own directory.
func indexEntry(v volume) ([]byte, error) {
	if v.account() == "" || v.origin != fromRecord || v.State == creating {
		return nil, nil
	}
	v.Zeroed, v.Amendment = 0, ""
	return json.Marshal(v)
}

// reindex brings the store from what it has of a volume to a new entry, or to none.
func (p *Plugin) reindex(id string, entry []byte) error {
	old, _ := p.lookup(id)
	if old.Claim != "" && old.origin == fromFormat1 {
		return p.commit(checkpoint.Write{Bucket: format1Bucket, Key: id},
			checkpoint.Write{Bucket: claimedBucket, Key: id, Value: entry})
	}
	if oldEntry, err := indexEntry(old); err != nil || bytes.Equal(oldEntry, entry) {
		return err
	}
	return p.commit(checkpoint.Write{Bucket: claimedBucket, Key: id, Value: entry})
}

// index notes what a volume's record says. The caller has the volume's turn.
func (p *Plugin) index(v volume) error {
	entry, err := indexEntry(v)
	if err != nil {
		return err
	}
	if err := p.reindex(v.ID, entry); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.remember(v)
	return nil
}

// forget drops what is known of a volume in one place, which frees its bytes. The caller has the volume's turn.
func (p *Plugin) forget(v volume) error {
	old, known := p.lookup(v.ID)
	if !known || old.account() != v.account() {
		return nil
	}
	if err := p.reindex(v.ID, nil); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.taken[old.account()] -= old.Bytes
	delete(p.volumes, v.ID)
	delete(p.tallies, v.ID)
	return nil
}
