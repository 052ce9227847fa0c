package plugin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/lvm"
	"github.com/stowage/stowage/internal/storage/twin"
)

var (
	errCommit  = errors.New("cannot save the pool's state")
	errDamaged = errors.New("is damaged")
)

type kind string

const (
	imageKind     kind = "image"
	directoryKind kind = "directory"
	diskKind      kind = "disk"
	logicalKind   kind = "logical"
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

// volume is the record of a volume or of a snapshot.
type volume struct {
	ID    string `json:"-"`
	Kind  kind   `json:"kind"`
	State state  `json:"state"`
	Bytes int64  `json:"bytes"`
	// Access is a filesystem's type or blockAccess. It is empty until the first use of a disk, or of a volume whose
	// record was lost.
	Access string `json:"access,omitempty"`
	// Claim is the token of the device that the volume is on, and Group that device's drive group. Only the index has
	// them.
	Claim string `json:"claim,omitempty"`
	Group string `json:"group,omitempty"`
	// VolumeGroup is that of a logical volume, whose Claim is the disk with its record. Only the index has it.
	VolumeGroup string `json:"volumeGroup,omitempty"`
	// Zeroed is how far the zeroing of a disk has come.
	Zeroed int64 `json:"zeroed,omitempty"`
	// Links are where a directory may be published.
	Links []string `json:"links,omitempty"`
	// Exposed means that a disk's tenant may have data where the label is, so the record is kept with the claim.
	Exposed bool `json:"exposed,omitempty"`
	// Amendment is the key of a later identity that may be in a disk's filesystem.
	Amendment string `json:"amendment,omitempty"`
	// IdentityLost means that the record was found damaged, and no identity has been set since.
	IdentityLost bool `json:"identityLost,omitempty"`
	// Sector is the sector size of a block volume, which its tenant's data may depend on.
	Sector uint32 `json:"sector,omitempty"`
	// Growing means that the storage, the device or the filesystem may still be smaller than Bytes.
	Growing bool `json:"growing,omitempty"`

	// Source is what a snapshot or a clone was copied from, and Taken is when.
	Source string    `json:"source,omitempty"`
	Taken  time.Time `json:"taken,omitzero"`
	// Filled means that the source had data to copy.
	Filled bool `json:"filled,omitempty"`
	// SnapshotGroup is the ID of the group that a snapshot was taken in.
	SnapshotGroup string `json:"snapshotGroup,omitempty"`
	// SharesUUID means that a clone's filesystem still has the UUID of its source's.
	SharesUUID bool `json:"sharesUUID,omitempty"`

	origin origin
	// The rest is set only in the volume's turn.
	identity []byte
	// layout is known only while a logical volume is made.
	layout lvm.Layout
	// unread says why the record could not be read. The other fields are then only what was last known.
	unread error
}

// origin is where the plugin's knowledge of a volume comes from.
type origin int

const (
	// fromRecord includes the index, and a record that was made anew from the data.
	fromRecord origin = iota
	// fromFormat1 is a record in a store of format 1, which has yet to be written beside the data.
	fromFormat1
	// fromClaim is a raw device that has not been handed out, or a volume of which only the place is known.
	fromClaim
)

// exists reports whether callers may know of the volume and use it.
func (v volume) exists() bool { return v.State != creating && v.State != deleting }

// account names the pool that the volume is charged to. It is empty for the plugin's own directory.
func (v volume) account() string {
	if v.VolumeGroup != "" {
		return "lvm/" + v.VolumeGroup
	}
	return v.Claim
}

func isFileName(id string) bool {
	return filepath.IsLocal(id) && filepath.Base(id) == id && id != "."
}

func parseVolume(id string, data []byte) (volume, error) {
	v := volume{ID: id}
	if err := json.Unmarshal(data, &v); err != nil {
		return v, fmt.Errorf("the record of volume %q %w: %w", id, errDamaged, err)
	}
	if !slices.Contains([]kind{imageKind, directoryKind, diskKind, logicalKind}, v.Kind) ||
		!slices.Contains([]state{creating, blank, preparing, ready, deleting}, v.State) || v.Bytes <= 0 || !isFileName(id) {
		return v, fmt.Errorf("the record of volume %q %w: a field is missing or wrong", id, errDamaged)
	}
	return v, nil
}

// encodeRecord gives what lies beside a volume's data: its JSON, a newline, then its identity.
func encodeRecord(v volume) ([]byte, error) {
	v.Claim, v.Group, v.VolumeGroup = "", "", ""
	fields, err := json.Marshal(v)
	return slices.Concat(fields, []byte("\n"), v.identity), err
}

// decodeRecord reads the record that was found in the place of a volume.
func decodeRecord(place volume, record []byte) (volume, error) {
	fields, identity, _ := bytes.Cut(record, []byte("\n"))
	v, err := parseVolume(place.ID, fields)
	v.Claim, v.Group, v.VolumeGroup, v.identity = place.Claim, place.Group, place.VolumeGroup, identity
	return v, err
}

// recordFile is a file that holds one record. It is rewritten in place, so that a full disk can still be emptied.
type recordFile string

var recordRange = twin.Range{Bytes: 8192}

// read returns nil if there is no such file.
func (path recordFile) read() ([]byte, error) {
	f, err := os.Open(string(path))
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(filepath.Dir(string(path))); err != nil {
			return nil, fmt.Errorf("%w: %w", blockdev.ErrMissing, err)
		}
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	record, err := recordRange.Read(f)
	if errors.Is(err, twin.ErrDamaged) || err == nil && record == nil {
		return nil, fmt.Errorf("%s %w", path, errDamaged)
	}
	return record, err
}

func (path recordFile) write(record []byte) error {
	f, err := os.OpenFile(string(path), os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return path.create(record)
	} else if err != nil {
		return err
	}
	return errors.Join(recordRange.Write(f, record), f.Close())
}

func (path recordFile) create(record []byte) error {
	f, err := os.OpenFile(string(path), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(recordRange.Fill(f, record), f.Close()); err != nil {
		return errors.Join(err, os.Remove(string(path)))
	}
	return durable.SyncDir(filepath.Dir(string(path)))
}

// save durably writes a volume's record beside its data. The caller has the volume's turn.
func (p *Plugin) save(v volume) error {
	if v.unread != nil {
		return v.unread
	}
	record, err := encodeRecord(v)
	if err != nil {
		return err
	}
	if err := p.persist(func() error { return p.backend(&v).writeRecord(record) }); err != nil {
		return fmt.Errorf("%w: %w", errCommit, err)
	}
	v.origin = fromRecord
	return p.index(v)
}

func (p *Plugin) advance(v *volume, to state) error {
	v.State = to
	return p.save(*v)
}
