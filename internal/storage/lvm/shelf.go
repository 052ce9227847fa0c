package lvm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/twin"
)

// A shelf is a small logical volume of slots. A slot is in the format of package twin, and holds an ID, a newline, then
// that volume's record. LVM's tags could not hold records: they cost a command to write, fill the group's metadata
// area, and cannot be written while a disk is missing.
const (
	shelfBytes = 8 * mib
	slotBytes  = 8192
)

// ErrDamaged means that a volume's record may have been in a slot that cannot be read.
var ErrDamaged = errors.New("a slot of its records is damaged")

type shelf struct {
	Volume
	device mapped
	// unread says why the slots are unknown.
	unread error
	// taken has the slots that hold a record, or that are damaged.
	taken   map[int]bool
	damaged bool
}

type slot struct {
	shelf *shelf
	index int
}

func (s slot) place() twin.Range {
	return twin.Range{Offset: int64(s.index) * slotBytes, Bytes: slotBytes}
}

func splitSlot(value []byte) (id string, record []byte) {
	name, record, _ := bytes.Cut(value, []byte("\n"))
	return string(name), record
}

// scan returns the slot of each ID.
func (s *shelf) scan(content []byte) map[string]slot {
	slots := map[string]slot{}
	s.taken = map[int]bool{}
	var blank [slotBytes]byte
	for i := range len(content) / slotBytes {
		both := content[i*slotBytes:][:slotBytes]
		if bytes.Equal(both, blank[:]) {
			continue
		}
		value, err := twin.Decode(both)
		if id, _ := splitSlot(value); err != nil {
			s.taken[i], s.damaged = true, true
		} else if id != "" {
			s.taken[i], slots[id] = true, slot{s, i}
		}
	}
	return slots
}

func (s *shelf) load(session *session, r *Report) (map[string]slot, error) {
	if err := session.lacking(r.missing(s.Volume)); err != nil {
		return nil, err
	}
	if err := session.activate(r, s.Volume); err != nil {
		return nil, err
	}
	f, err := s.device.mustOpen(os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content := make([]byte, shelfBytes)
	if _, err := io.ReadFull(f, content); err != nil {
		return nil, err
	}
	return s.scan(content), nil
}

// loadShelves reads those that are new or were away, and forgets those that are gone.
func (g *Group) loadShelves(s *session, r *Report) {
	g.mu.Lock()
	before := maps.Clone(g.shelves)
	g.mu.Unlock()
	now, found := map[string]*shelf{}, map[string]slot{}
	for _, v := range r.where(Volume.isShelf) {
		if old := before[v.Name]; old != nil && old.unread == nil && slices.Equal(old.Disks, v.Disks) &&
			len(r.missing(v)) == 0 && old.device.isUp() {
			now[v.Name] = old
			continue
		}
		fresh := &shelf{Volume: v, device: g.mapped(v.Name)}
		var slots map[string]slot
		slots, fresh.unread = fresh.load(s, r)
		maps.Copy(found, slots)
		now[v.Name] = fresh
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.slots, func(_ string, at slot) bool { return now[at.shelf.Name] != at.shelf })
	maps.Copy(g.slots, found)
	if g.shelves = now; len(found) > 0 || len(now) < len(before) {
		g.generation++
	}
}

// shelfTrouble says why some records are out of reach, if they are. The caller holds mu.
func (g *Group) shelfTrouble() error {
	for _, name := range slices.Sorted(maps.Keys(g.shelves)) {
		if err := g.shelves[name].unread; err != nil {
			return err
		}
	}
	return nil
}

// Needs returns the disks that each volume needs for its data and its record, by ID. It has those that lack either.
func (g *Group) Needs() map[string][]string {
	g.mu.Lock()
	defer g.mu.Unlock()
	needs := map[string][]string{}
	for id, at := range g.slots {
		needs[id] = at.shelf.Disks
	}
	if g.last != nil {
		for _, v := range g.last.Volumes() {
			needs[v.ID()] = slices.Concat(needs[v.ID()], v.Disks)
		}
	}
	return needs
}

// HomeOf returns the disk that has a volume's record, or nothing.
func (g *Group) HomeOf(id string) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if at, found := g.slots[id]; found && len(at.shelf.Disks) > 0 {
		return at.shelf.Disks[0]
	}
	return ""
}

// slotOf fails if a volume has data, and no record within reach, while some are out of reach.
func (g *Group) slotOf(r *Report, id string) (at slot, found bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if at, found = g.slots[id]; !found {
		if _, hasData := r.Volume(id); hasData {
			err = g.shelfTrouble()
		}
	}
	return at, found, err
}

// ReadRecord returns nil if a volume has no record.
func (g *Group) ReadRecord(r *Report, id string) ([]byte, error) {
	at, found, err := g.slotOf(r, id)
	if err != nil {
		return nil, err
	} else if !found {
		g.mu.Lock()
		defer g.mu.Unlock()
		for _, s := range g.shelves {
			if _, hasData := r.Volume(id); hasData && s.damaged {
				return nil, ErrDamaged
			}
		}
		return nil, nil
	}
	f, err := at.shelf.device.mustOpen(os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	value, err := at.place().Read(f)
	if err != nil && !errors.Is(err, twin.ErrDamaged) {
		return nil, fmt.Errorf("%w: %w", blockdev.ErrMissing, err)
	}
	if owner, record := splitSlot(value); owner == id {
		return record, nil
	}
	return nil, ErrDamaged
}

func (s slot) write(id string, record []byte) error {
	f, err := s.shelf.device.mustOpen(os.O_RDWR)
	if err != nil {
		return err
	}
	return errors.Join(s.place().Write(f, slices.Concat([]byte(id+"\n"), record)), f.Close())
}

// WriteRecord durably replaces a volume's record. One that has neither data nor a record gets both from Create.
func (g *Group) WriteRecord(ctx context.Context, id string, record []byte) error {
	r, err := g.Current(ctx)
	if err != nil {
		return err
	}
	at, found, err := g.slotOf(r, id)
	if found {
		return at.write(id, record)
	}
	v, hasData := r.Volume(id)
	if err != nil || !hasData {
		return err
	}
	return g.change(ctx, func(s *session, r *Report) error { return g.addRecord(s, r, v.Disks, id, record) })
}

// RemoveRecord durably frees a volume's slot.
func (g *Group) RemoveRecord(ctx context.Context, id string) error {
	r, err := g.Current(ctx)
	if err != nil {
		return err
	}
	at, found, err := g.slotOf(r, id)
	if !found {
		return err
	}
	if err := at.write("", nil); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.slots, id)
	delete(at.shelf.taken, at.index)
	return nil
}

// takeSlot gives a volume a slot on one of some disks, unless it has one or all are taken.
func (g *Group) takeSlot(disks []string, id string) (slot, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if at, found := g.slots[id]; found {
		return at, true
	}
	for _, name := range slices.Sorted(maps.Keys(g.shelves)) {
		s := g.shelves[name]
		if s.unread != nil || slices.ContainsFunc(s.Disks, func(disk string) bool { return !slices.Contains(disks, disk) }) {
			continue
		}
		for i := range shelfBytes / slotBytes {
			if !s.taken[i] {
				s.taken[i], g.slots[id] = true, slot{s, i}
				return g.slots[id], true
			}
		}
	}
	return slot{}, false
}

// addRecord puts a new record on one of its volume's disks, so that the volume needs no other.
func (g *Group) addRecord(s *session, r *Report, disks []string, id string, record []byte) error {
	at, found := g.takeSlot(disks, id)
	if !found {
		if err := g.addShelf(s, r, disks); err != nil {
			return fmt.Errorf("make a place for records: %w", err)
		}
		if at, found = g.takeSlot(disks, id); !found {
			return errors.New("the new place for records cannot be read")
		}
	}
	return at.write(id, record)
}

// addShelf makes one that counts as scratch until it is zeroed, since what was there before may look like records.
func (g *Group) addShelf(s *session, r *Report, disks []string) error {
	roomy := slices.IndexFunc(disks, func(uuid string) bool { d, _ := r.Disk(uuid); return d.Free >= shelfBytes })
	if roomy < 0 {
		return g.noRoom(shelfBytes)
	}
	name := newName("records")
	if err := s.addThick(r, name, scratchTag, 1, placement{disks: disks[roomy:][:1], data: shelfBytes}); err != nil {
		return err
	}
	if err := s.mapped(name).zero(); err != nil {
		return err
	}
	if err := s.alter("lvchange", "--deltag", scratchTag, "--addtag", recordsTag, s.path(name)); err != nil {
		return err
	}
	_, err := g.read(s)
	return err
}
