package device

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/storage/lvm"
	"golang.org/x/sys/unix"
)

// Adopt takes in a device that carries a claim which this host does not have. It changes none of the device's data.
func (m *Manager) Adopt(ctx context.Context, request deviceapi.Adoption) (deviceapi.Outcome, error) {
	m.poke(everyDevice)
	d, s, err := m.resolve(request.Device)
	if err != nil {
		return deviceapi.Outcome{}, err
	}
	refusal := func(why error) error { return conflict("%s is not adopted: %v", request.Device, why) }
	if err := s.barsAdoption(d); err != nil {
		return deviceapi.Outcome{}, refusal(err)
	}
	var c claim.Claim
	err = m.perform(ctx, d.ID, func() (err error) {
		if c, err = m.takeIn(d, s.relations, request); err != nil {
			return refusal(err)
		}
		if err := m.settle(c, s.relations); err != nil {
			return conflict("%s is adopted, but cannot serve: %v", request.Device, err)
		}
		return nil
	})
	if err != nil {
		return deviceapi.Outcome{}, err
	}
	_, _, _ = m.resolve(d.Name) // So that the next listing shows it.
	volumes, err := c.Volumes()
	return deviceapi.Outcome{
		Message: fmt.Sprintf("%s (%s) adopted as a %s device of drive group %s, for provider %s; volumes on it: %d",
			d.Path, d.ID, c.Use, c.Group, c.Provider(), len(volumes)),
	}, err
}

// barsAdoption says why a device cannot be adopted, whatever its label says.
func (r relations) barsAdoption(d *found) error {
	switch {
	case d == nil:
		return errors.New("it is missing, and this host has its claim already")
	case d.Type == "part":
		return fmt.Errorf("it is a partition: name the whole disk, %s", d.Parent)
	case r.owner(d) != "":
		return errors.New("it is part of " + r.owner(d))
	case d.ID == "":
		return errors.New("it has no stable identity")
	case d.ReadOnly:
		return errors.New("it is read-only")
	}
	_, err := r.locate(d.ID)
	return err
}

// takeIn saves the claim that a device's label describes. It runs within the device's job.
func (m *Manager) takeIn(d *found, r relations, request deviceapi.Adoption) (c claim.Claim, err error) {
	label, err := m.readLabelToAdopt(d)
	if err != nil {
		return c, err
	}
	providers := m.config.Host.Providers()
	// Hold the turn, so that no group claims a device and no profile is withdrawn until this claim is saved.
	m.turn.Lock()
	defer m.turn.Unlock()
	held, _ := m.claims() // Adopting a device is the way to mend a claim that cannot be read.
	if c, err = m.claimFromLabel(d, label.description, held, providers, request); err != nil {
		return c, err
	}
	if err := m.checkRivals(c, label.read, held, r); err != nil {
		return c, err
	}
	if err := m.beacons.set(c.Token, true); errors.Is(err, unix.EADDRINUSE) {
		return c, errors.New("another stowage serve on this machine is serving it: stop that one first")
	} else if err != nil {
		return c, err
	}
	if err := m.commitAdoption(d, &c, label.read, held); err != nil {
		return c, errors.Join(err, m.beacons.set(c.Token, false))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, earlier := range held {
		if earlier.Token == c.Token {
			// Clear the trouble of an earlier claim, which may have reported the device missing under another ID.
			delete(m.troubles, earlier.DeviceID)
		}
	}
	return c, nil
}

func (m *Manager) commitAdoption(d *found, c *claim.Claim, label claim.Label, held []claim.Claim) error {
	w := m.worker(*c)
	if err := w.clearLeftovers(d); err != nil {
		return err
	}
	if c.Use.HasProfile() {
		now, _ := m.current() // Without the groups, the claims still give their profiles.
		if err := m.config.Host.DefineProfiles(poolGroups(now, append(held, *c))); err != nil {
			return err
		}
	}
	// Write only to a label that has a note. Without one, a raw device's tenant may have data there, and the plugin
	// decides.
	if label.Described() {
		switch err := c.TakeOver(m.lifetime, label.Volume); {
		case errors.Is(err, claim.ErrMounted):
			// The device is mounted here, so this machine has had it all along. Keep the adoption that the label has.
			c.Adoption = label.Adoption
		case err != nil:
			return err
		}
		// Drop this host's own records of the device, which may be older than what another host has since written to
		// it.
		if err := errors.Join(durable.Remove(c.RecordFile()), durable.Remove(c.AmendmentFile())); err != nil {
			return err
		}
	}
	return c.Save()
}

// foundLabel is a label and its description. Without a note, that is what the device's content shows.
type foundLabel struct{ read, description claim.Label }

func (m *Manager) readLabelToAdopt(d *found) (foundLabel, error) {
	device, err := d.open(blockdev.Shared)
	if err != nil {
		return foundLabel{}, err
	}
	defer device.Close()
	label, err := claim.ReadLabel(device)
	if err != nil || label.Described() {
		return foundLabel{label, label}, err
	}
	content, err := blockdev.Probe(m.lifetime, device)
	switch {
	case err != nil:
		return foundLabel{}, err
	case label.Token == "" && content.Empty():
		return foundLabel{}, errors.New("it is blank, so there is nothing to adopt; a drive group claims blank disks")
	case label.Token == "":
		return foundLabel{}, fmt.Errorf("it has no Stowage label, and holds %s", content)
	case content.UUID == lvm.DiskUUID(label.Token):
		return foundLabel{}, errors.New("its label is damaged, and does not name its volume group")
	case content.UUID != label.Token:
		return foundLabel{label, claim.Label{Token: label.Token, Use: drivegroup.Raw}}, nil
	}
	description, err := claim.ReadDescriptionInFilesystem(device, content.Type)
	if err != nil {
		m.config.Log.WithField("device", d.ID).WithError(err).Warn("The device's group and provider are unknown")
	}
	if description.Token, description.Use = label.Token, drivegroup.Raw; content.Type == blockdev.Ext4 {
		if isPool, err := blockdev.HasFewFiles(device); err != nil {
			return foundLabel{}, err
		} else if isPool {
			description.Use = drivegroup.Pool
		}
	} else if content.Label == blockdev.XFSPoolLabel {
		description.Use = drivegroup.Pool
	}
	return foundLabel{label, description}, nil
}

// claimFromLabel makes the claim, from the request, else from this host's earlier claim, else from the label.
func (m *Manager) claimFromLabel(
	d *found,
	label claim.Label,
	held []claim.Claim,
	providers []Provider,
	request deviceapi.Adoption,
) (claim.Claim, error) {
	var earlier claim.Claim
	if i := slices.IndexFunc(held, func(c claim.Claim) bool { return c.Token == label.Token }); i >= 0 {
		earlier = held[i]
	}
	provider, err := m.providerToAdopt(label, providers, request.Provider)
	if err != nil {
		return claim.Claim{}, err
	}
	c := ClaimsDir(m.config.Dir, provider).WithToken(label.Token)
	c.DeviceID, c.Name, c.Bytes, c.Use, c.State = d.ID, d.Name, d.Size, label.Use, deviceapi.Adopting
	c.Adoption, c.Arrival, c.By = rand.Text(), rand.Text(), earlier.By
	if c.Use == drivegroup.Raw {
		c.VolumeID = cmp.Or(label.VolumeID, earlier.RawVolumeID())
	}
	if c.Use == drivegroup.LVM {
		c.VolumeGroup, c.Sector = label.VolumeGroup, sectorOf(d.Name)
		if !lvm.IsMadeOfClaims(c.VolumeGroup) || !lvm.IsGroupName(c.VolumeGroup) {
			return c, errors.New("its label names no volume group that Stowage made")
		} else if err := lvm.CheckTools(); err != nil {
			return c, err
		}
	}
	now, _ := m.current() // Problems tells if the groups cannot be read.
	c.Group = cmp.Or(request.Group, earlier.Group, label.Group, groupSelecting(now, d, c.Use), "adopted-"+string(c.Use))
	if err := m.checkGroup(c, now, held); err != nil {
		return c, fmt.Errorf("drive group %.70q: %w; --group gives it another", c.Group, err)
	}
	return c, nil
}

// providerToAdopt returns a provider's key. Without the one in the label, it is the first that has the built-in plugin.
func (m *Manager) providerToAdopt(label claim.Label, providers []Provider, wanted string) (string, error) {
	if dirs, _ := filepath.Glob(filepath.Join(string(ClaimsDir(m.config.Dir, "*")), label.Token)); len(dirs) > 0 {
		key := filepath.Base(filepath.Dir(dirs[0]))
		if named, _ := chooseProvider(providers, wanted); wanted != "" && named.Key != key {
			return "", fmt.Errorf(
				"this host has claimed it for the provider %s: stowage device release --force comes first", key)
		}
		return key, nil
	}
	if wanted == "" && slices.ContainsFunc(providers, func(p Provider) bool { return p.Key == label.Provider }) {
		wanted = label.Provider
	}
	provider, err := chooseProvider(providers, wanted)
	return provider.Key, err
}

func groupSelecting(now settings, d *found, use drivegroup.Use) string {
	for _, g := range now.Groups {
		if _, selected := g.Spec.Devices.Selects(d.Facts()); selected && g.Spec.Use == use {
			return g.Spec.Name
		}
	}
	return ""
}

func (m *Manager) checkGroup(c claim.Claim, now settings, held []claim.Claim) error {
	if !drivegroup.IsName(c.Group) {
		return errors.New("its name " + drivegroup.NameRule)
	}
	i := now.groupIndex(c.Group)
	if i >= 0 && now.Groups[i].Spec.Use != c.Use ||
		slices.ContainsFunc(held, func(h claim.Claim) bool { return h.Group == c.Group && h.Use != c.Use }) {
		return fmt.Errorf("on this host it does not have use: %s", c.Use)
	}
	if c.Use.HasProfile() {
		return m.config.Host.CheckProfile(c.Group)
	}
	return nil
}

// checkRivals refuses a claim that would clash with one that this host has.
func (m *Manager) checkRivals(c claim.Claim, label claim.Label, held []claim.Claim, r relations) error {
	for _, other := range held {
		_, absence := r.locate(other.DeviceID)
		switch same := other.Token == c.Token; {
		case same && other.State == deviceapi.Releasing:
			return errors.New("it is being released")
		case same && other.DeviceID == c.DeviceID && other.Match(label) == nil:
			return fmt.Errorf("this host has it already, in drive group %s", other.Group)
		case same && other.DeviceID != c.DeviceID && !errors.Is(absence, blockdev.ErrMissing):
			return fmt.Errorf("it is a copy of %s, which this host has", other.DeviceID)
		case !same && other.DeviceID == c.DeviceID:
			return fmt.Errorf("drive group %s has claimed another disk with its ID: stowage device release comes first",
				other.Group)
		case !same && c.VolumeGroup != "" && other.VolumeGroup == c.VolumeGroup && (other.Group != c.Group || other.Provider() != c.Provider()):
			return fmt.Errorf("%s, of the same volume group, is in drive group %s of provider %s: give those",
				other.DeviceID, other.Group, other.Provider())
		case !same && c.Use == drivegroup.Raw && other.Use == drivegroup.Raw && other.RawVolumeID() == c.RawVolumeID():
			return fmt.Errorf("its volume has the ID %s, and so has the one on %s", c.RawVolumeID(), other.DeviceID)
		}
	}
	return nil
}

// holdRawVolume ends the adoption of a raw device. The device counts as having a volume unless its label's note shows
// that it was never handed out.
func (w *worker) holdRawVolume() error {
	label, err := w.readLabel()
	if err != nil {
		return err
	}
	if !label.Described() || len(label.Volume) > 0 {
		if err := w.claim.AddVolume(w.claim.RawVolumeID()); err != nil {
			return err
		}
	}
	return w.save(deviceapi.Ready)
}
