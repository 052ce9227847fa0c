package claim

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/twin"
)

var (
	// ErrNotLabelled means that a device has the claimed identity but not the claim's label.
	ErrNotLabelled = errors.New("the device does not carry its claim's label: it was replaced, or overwritten")
	// ErrAdopted means that a device has the claim's label, but another host has taken it in.
	ErrAdopted = errors.New("another host has adopted the device; stowage device adopt takes it back")
	// ErrMounted means that the label cannot be written, because the device's filesystem is mounted.
	ErrMounted = errors.New("the device is mounted, so its label cannot be written")
)

// Label is what a device says of its own claim, which is enough for any host to adopt it.
//
// The label's note is the JSON of this, a newline, then Volume. Once a claim is ready, only serve writes the note of
// a pool or LVM device, and only the plugin that of a raw one.
type Label struct {
	// Token is empty for a device with no label.
	Token string `json:"-"`
	// Damaged means that the label has a note that cannot be read.
	Damaged bool `json:"-"`

	Use         drivegroup.Use `json:"use"`
	Group       string         `json:"group"`
	Provider    string         `json:"provider"`
	Adoption    string         `json:"adoption,omitempty"`
	VolumeID    string         `json:"volumeId,omitempty"`
	VolumeGroup string         `json:"volumeGroup,omitempty"`
	// Volume is the plugin's record of a raw device's volume. It is empty until the device is handed out.
	Volume []byte `json:"-"`
}

// Described reports whether the label has a note. It gets one only when the device needs no more preparing.
func (l Label) Described() bool { return l.Use != "" }

// ReadLabel reads an open device's label.
func ReadLabel(device *os.File) (Label, error) {
	token, note, err := blockdev.ReadLabel(device)
	if errors.Is(err, twin.ErrDamaged) {
		return Label{Token: token, Damaged: true}, nil
	} else if err != nil || note == nil {
		return Label{Token: token}, err
	}
	description, volume, _ := bytes.Cut(note, []byte("\n"))
	label := Label{Token: token, Volume: volume}
	if err := json.Unmarshal(description, &label); err != nil || !label.Use.IsKnown() {
		return Label{}, fmt.Errorf("the label of %s is from a newer Stowage", device.Name())
	}
	return label, nil
}

// Match says why a label is not this claim's, if it is not.
func (c Claim) Match(label Label) error {
	switch {
	case label.Token != c.Token:
		return ErrNotLabelled
	case label.Described() && label.Adoption != c.Adoption:
		return ErrAdopted
	}
	return nil
}

// CheckLabel makes sure that an open device is the one that was claimed, and is still this host's.
func (c Claim) CheckLabel(device *os.File) error {
	label, err := ReadLabel(device)
	if err != nil {
		return err
	}
	if err := c.Match(label); err != nil {
		return fmt.Errorf("%s: %w", c.DeviceID, err)
	}
	return nil
}

// Describe durably writes the claim, and a raw device's volume, into the label of a device that is not mounted.
func (c Claim) Describe(ctx context.Context, volume []byte) error {
	return c.describe(ctx, volume, c.CheckLabel)
}

// TakeOver is Describe for a device that was another host's.
func (c Claim) TakeOver(ctx context.Context, volume []byte) error {
	return c.describe(ctx, volume, func(device *os.File) error {
		if err := c.CheckLabel(device); !errors.Is(err, ErrAdopted) {
			return err
		}
		return nil
	})
}

func (c Claim) description() ([]byte, error) {
	label := Label{Use: c.Use, Group: c.Group, Provider: c.Provider(), Adoption: c.Adoption, VolumeGroup: c.VolumeGroup}
	if c.Use == drivegroup.Raw {
		label.VolumeID = c.RawVolumeID()
	}
	return json.Marshal(label)
}

func (c Claim) describe(ctx context.Context, volume []byte, check func(*os.File) error) error {
	if blockdev.MountedType(c.Name) != "" {
		return fmt.Errorf("%s: %w", c.DeviceID, ErrMounted)
	}
	description, err := c.description()
	if err != nil {
		return err
	}
	device, err := c.Open(ctx, blockdev.Writable)
	if err != nil {
		return err
	}
	defer device.Close()
	if err := check(device); err != nil {
		return err
	}
	return blockdev.WriteNote(device, slices.Concat(description, []byte("\n"), volume))
}

// descriptionAttribute stands in for the note of a device that has been mounted ever since labels had none.
const descriptionAttribute blockdev.RootAttribute = "claim"

// DescribeInFilesystem is Describe, without the volume, for a device that is mounted.
func (c Claim) DescribeInFilesystem(ctx context.Context) error {
	description, err := c.description()
	if err != nil {
		return err
	}
	device, err := c.Open(ctx, blockdev.Shared)
	if err != nil {
		return err
	}
	defer device.Close()
	if err := c.CheckLabel(device); err != nil {
		return err
	}
	return descriptionAttribute.Write(device, blockdev.MountedType(c.Name), description)
}

// ReadDescriptionInFilesystem returns what DescribeInFilesystem wrote, or an empty label.
func ReadDescriptionInFilesystem(device *os.File, fsType string) (label Label, err error) {
	description, err := descriptionAttribute.Read(device, fsType)
	if description != nil {
		err = json.Unmarshal(description, &label)
	}
	return label, err
}
