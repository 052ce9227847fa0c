// Package claim keeps the claims on a host's devices in files that stowage serve and the built-in plugin share.
//
// Each provider has a directory, and in it each claim has one, named by its token:
//
//	claim.json     the claim; only serve writes it, and always whole
//	volumes/<ID>   an empty file for each volume on the device; once the claim is ready, only the plugin writes these
//	record         the plugin's record of a raw device's volume, if its tenant can write over the label
//	amendment      the identity of a raw device's volume, if its filesystem is mounted and takes no write
//	pool           a link to where serve mounts a pool device; the images are in pool/<token>/
//
// A volume's file exists before any of its data and goes after it. It is never made once the release has begun,
// and that begins only while there is none. A lock on the claim's directory orders the two, and dies with its holder.
package claim

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/uuid"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/lvm"
	"golang.org/x/sys/unix"
)

const (
	format     = 1
	recordFile = "claim.json"
)

// ErrGone means that there is no such claim, or that it is being released.
var ErrGone = errors.New("the device's claim was released")

// Claim gives one device to one drive group and provider.
type Claim struct {
	Format int `json:"format"`
	// Token is in the device's label, and is the UUID of any filesystem that Stowage makes on it.
	Token    string               `json:"token"`
	DeviceID string               `json:"deviceId"`
	Bytes    int64                `json:"bytes"`
	Group    string               `json:"group"`
	Use      drivegroup.Use       `json:"use"`
	State    deviceapi.ClaimState `json:"state"`
	// By is the path by which the group's spec named the device, if it did. While this claim lasts, that path claims no
	// other device.
	By string `json:"by,omitempty"`
	// Abandoned means that the release must write nothing to the device.
	Abandoned bool `json:"abandoned,omitempty"`
	// Capacity is how much of a pool volumes may take.
	Capacity int64 `json:"capacity,omitempty"`
	// Name is the kernel's name for the device when it was last seen, and empty while it is missing. It is only a hint.
	Name string `json:"name"`
	// Arrival changes whenever the device is back, or is mounted anew. Its volumes may have changed meanwhile.
	Arrival string `json:"arrival,omitempty"`
	// Adoption is empty unless the device was adopted. It is in the label too, where it tells earlier hosts to keep
	// off.
	Adoption string `json:"adoption,omitempty"`
	// VolumeID is a raw device's volume, and is empty if that has the device's ID.
	VolumeID string `json:"volumeId,omitempty"`
	// VolumeGroup is the one that a disk for LVM is in, or is to join. Its disks all have the same Sector.
	VolumeGroup string `json:"volumeGroup,omitempty"`
	Sector      string `json:"sector,omitempty"`
	// Unjoined means that the release began before the disk had joined its volume group.
	Unjoined bool `json:"unjoined,omitempty"`

	dir string
}

// Dir is the directory of one provider's claims.
type Dir string

// New returns a claim that is not yet saved.
func (d Dir) New() Claim { return d.WithToken(uuid.NewString()) }

// WithToken is New for a device that already has a label.
func (d Dir) WithToken(token string) Claim {
	return Claim{Format: format, Token: token, State: deviceapi.Labelling, dir: filepath.Join(string(d), token)}
}

// List returns the claims that can be read, and an error for those that cannot.
func (d Dir) List() ([]Claim, error) {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var claims []Claim
	for _, entry := range entries {
		if uuid.Validate(entry.Name()) != nil {
			continue
		}
		if c, readErr := d.Get(entry.Name()); readErr == nil {
			claims = append(claims, c)
		} else if !errors.Is(readErr, ErrGone) {
			err = errors.Join(err, readErr)
		}
	}
	return claims, err
}

// Get reads one claim.
func (d Dir) Get(token string) (Claim, error) {
	// Check the directory first, so that one which is out of reach is not taken for a released claim.
	if _, err := os.Stat(string(d)); err != nil {
		return Claim{}, fmt.Errorf("cannot reach the device claims: %w", err)
	}
	dir := filepath.Join(string(d), token)
	path := filepath.Join(dir, recordFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if volumes, err := (Claim{dir: dir}).Volumes(); err != nil || len(volumes) > 0 {
			return Claim{}, fmt.Errorf("%s is lost, yet its device has volumes", path)
		}
		return Claim{}, ErrGone
	} else if err != nil {
		return Claim{}, err
	}
	c, err := parse(data, token)
	if err != nil {
		return Claim{}, fmt.Errorf("%s: %w", path, err)
	}
	c.dir = dir
	return c, nil
}

func parse(data []byte, token string) (Claim, error) {
	var c Claim
	err := json.Unmarshal(data, &c)
	switch {
	case c.Format > format:
		return c, fmt.Errorf("has format %d, from a newer Stowage; this one reads format %d", c.Format, format)
	case err != nil:
		return c, fmt.Errorf("damaged: %w", err)
	case c.Format != format || c.Token != token || c.DeviceID == "" || c.Bytes <= 0 || !c.Use.IsKnown() ||
		(c.Use == drivegroup.LVM) != lvm.IsGroupName(c.VolumeGroup):
		return c, errors.New("damaged: a field is missing or wrong")
	}
	switch c.State {
	case deviceapi.Labelling,
		deviceapi.Formatting,
		deviceapi.Formatted,
		deviceapi.Adopting,
		deviceapi.Ready,
		deviceapi.Releasing:
		return c, nil
	}
	return c, fmt.Errorf("damaged: unknown state %q", c.State)
}

// Provider names the provider that the claim is for.
func (c Claim) Provider() string { return filepath.Base(filepath.Dir(c.dir)) }

// RawVolumeID is the ID of the volume that a raw device is.
func (c Claim) RawVolumeID() string { return cmp.Or(c.VolumeID, c.DeviceID) }

// MountPoint leads to where a pool device is mounted.
func (c Claim) MountPoint() string { return filepath.Join(c.dir, "pool") }

// ImageDir holds a pool's images. It exists only while the right filesystem is mounted.
func (c Claim) ImageDir() string { return filepath.Join(c.MountPoint(), c.Token) }

// RecordDir holds the plugin's records of a pool's volumes.
func (c Claim) RecordDir() string { return filepath.Join(c.ImageDir(), "records") }

// RecordFile holds the plugin's record of a raw device's volume, where the label cannot.
func (c Claim) RecordFile() string { return filepath.Join(c.dir, "record") }

// AmendmentFile holds the identity of a raw device's volume while neither its label nor its filesystem can be written.
func (c Claim) AmendmentFile() string { return filepath.Join(c.dir, "amendment") }

func (c Claim) volumeDir() string { return filepath.Join(c.dir, "volumes") }

// Save writes the claim durably.
func (c Claim) Save() error {
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(c.volumeDir(), 0o700); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(c.dir, recordFile), append(data, '\n'), 0o600)
}

// Arrive saves the claim with a new Arrival.
func (c *Claim) Arrive() error {
	c.Arrival = rand.Text()
	return c.Save()
}

// Volumes returns the IDs of the volumes on the device.
func (c Claim) Volumes() ([]string, error) {
	entries, err := os.ReadDir(c.volumeDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	ids := make([]string, len(entries))
	for i, entry := range entries {
		ids[i] = entry.Name()
	}
	return ids, err
}

// Holds reports whether a volume is on the device.
func (c Claim) Holds(id string) (bool, error) {
	_, err := os.Lstat(filepath.Join(c.volumeDir(), id))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// WhileServing keeps the claim from being released during a call. It fails with ErrGone if it comes too late.
func (c Claim) WhileServing(do func() error) error {
	return c.locked(func() error {
		if now, err := Dir(filepath.Dir(c.dir)).Get(c.Token); err != nil {
			return err
		} else if now.State == deviceapi.Releasing {
			return ErrGone
		}
		return do()
	})
}

// AddVolume keeps the claim from being released. It fails with ErrGone if it comes too late.
func (c Claim) AddVolume(id string) error {
	return c.WhileServing(func() error {
		if held, err := c.Holds(id); held || err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(c.volumeDir(), id), nil, 0o600); err != nil {
			return err
		}
		return durable.SyncDir(c.volumeDir())
	})
}

// RemoveVolume undoes AddVolume.
func (c Claim) RemoveVolume(id string) error { return durable.Remove(filepath.Join(c.volumeDir(), id)) }

// InUseError says that a device has volumes.
type InUseError struct{ Volumes []string }

func (e *InUseError) Error() string {
	if len(e.Volumes) == 1 {
		return "it holds the volume " + e.Volumes[0]
	}
	return fmt.Sprintf("it holds %d volumes, among them %s", len(e.Volumes), e.Volumes[0])
}

// BeginRelease ends the claim's service. Unless forced, it fails if the device has volumes.
func (c *Claim) BeginRelease(force bool) error {
	return c.locked(func() error {
		volumes, err := c.Volumes()
		if err != nil {
			return err
		}
		if len(volumes) > 0 && !force {
			return &InUseError{volumes}
		}
		c.State, c.Abandoned = deviceapi.Releasing, c.Abandoned || len(volumes) > 0
		return c.Save()
	})
}

// Remove deletes the claim's files. It deletes nothing in a pool.
func (c Claim) Remove() error {
	volumes, err := c.Volumes()
	if err != nil {
		return err
	}
	paths := []string{c.MountPoint(), c.RecordFile(), c.AmendmentFile()}
	for _, id := range volumes {
		paths = append(paths, filepath.Join(c.volumeDir(), id))
	}
	unfinishedSaves, _ := filepath.Glob(filepath.Join(c.dir, "."+recordFile+"*"))
	for _, path := range append(append(paths, unfinishedSaves...), c.volumeDir(), filepath.Join(c.dir, recordFile), c.dir) {
		if err := durable.Remove(path); err != nil {
			return err
		}
	}
	return nil
}

func (c Claim) locked(do func() error) error {
	dir, err := os.Open(c.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrGone
	} else if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", c.dir, err)
	}
	return do()
}
