package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"golang.org/x/sys/unix"
)

func (m *Manager) trouble(id string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.troubles[id]; err != nil {
		return err.Error()
	}
	return ""
}

// Devices describes the devices of the last scan, and then the claims whose devices it did not find.
func (m *Manager) Devices(ctx context.Context) ([]deviceapi.Device, error) {
	m.mu.Lock()
	devices := m.devices
	m.mu.Unlock()
	if devices == nil {
		return m.Refresh(ctx)
	}
	held, _ := m.claims() // Problems tells of those that cannot be read; their labels keep their devices unavailable.
	r := relate(devices, held)
	described := []deviceapi.Device{}
	for _, d := range devices {
		if m.scanner.inScope(d.Name) {
			described = append(described, r.judge(d))
		}
	}
	for _, c := range held {
		if len(r.byID[c.DeviceID]) == 0 {
			described = append(described, deviceapi.Device{
				ID: c.DeviceID, Size: c.Bytes, Partitions: []deviceapi.Partition{}, Missing: true, ClaimedBy: c.Group,
				RejectedReasons: []string{"Claimed by " + c.Group, "Missing"},
			})
		}
	}
	for i := range described {
		if c, claimed := r.claims[described[i].ID]; claimed {
			m.describeClaim(&described[i], c)
		}
	}
	return described, nil
}

func (m *Manager) describeClaim(d *deviceapi.Device, c claim.Claim) {
	volumes, _ := c.Volumes()
	d.Claim = &deviceapi.Claim{
		Provider:  c.Provider(),
		Use:       c.Use,
		State:     c.State,
		Volumes:   len(volumes),
		VolumeIDs: volumes,
		Problem:   m.trouble(c.DeviceID),
	}
	if d.Claim.Problem != "" && !d.Missing {
		// A device with the claim's identity is present but cannot serve. It counts as missing unless the claim has
		// accepted it.
		d.Missing = c.Name == ""
		d.RejectedReasons = append(d.RejectedReasons, "Not serving: "+d.Claim.Problem)
	}
}

// Refresh probes every device anew, and gives the work that follows from that a moment to end.
func (m *Manager) Refresh(ctx context.Context) ([]deviceapi.Device, error) {
	m.turn.Lock()
	m.poke(everyDevice)
	begun, err := m.pass()
	m.turn.Unlock()
	if err != nil {
		return nil, err
	}
	if len(m.Problems()) > 0 {
		m.poke(noDevice)
	}
	moment, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	for _, j := range begun {
		_ = j.wait(moment) // The listing shows what went wrong.
	}
	return m.Devices(ctx)
}

// resolve scans, and finds the one device or claim that an operator means. The device is nil for a missing one.
func (m *Manager) resolve(name string) (*found, survey, error) {
	m.turn.Lock()
	defer m.turn.Unlock()
	defer m.poke(noDevice)
	s, err := m.look()
	if err != nil {
		return nil, s, err
	}
	matches := slices.DeleteFunc(slices.Clone(s.devices), func(d *found) bool {
		return !m.scanner.inScope(d.Name) || !d.Facts().Named(name)
	})
	_, claimed := s.claims[name]
	switch {
	case len(matches) == 1:
		return matches[0], s, nil
	case claimed:
		return nil, s, nil
	case len(matches) > 1:
		return nil, s, conflict("%s means both %s and %s", name, matches[0].Path, matches[1].Path)
	}
	return nil, s, node.Refusal(http.StatusNotFound, "there is no device %q; stowage device ls lists those in scope", name)
}

// Release ends a claim. If the device is there and holds nothing, it is left blank.
func (m *Manager) Release(ctx context.Context, target deviceapi.Target) (deviceapi.Outcome, error) {
	d, s, err := m.resolve(target.Device)
	if err != nil {
		return deviceapi.Outcome{}, err
	}
	id := target.Device
	if d != nil {
		id = d.ID
	}
	c, claimed := s.claims[id]
	if !claimed {
		return deviceapi.Outcome{}, conflict("%s is not claimed", target.Device)
	}
	err = m.perform(ctx, id, func() (err error) {
		if c, err = ClaimsDir(m.config.Dir, c.Provider()).Get(c.Token); err != nil {
			return err
		}
		if err := m.beginRelease(&c, s.relations, target.Force); err != nil {
			return err
		}
		// Note the release, or the group that claimed the device would claim it again within a second.
		if err := m.change(func(s *settings) error {
			s.Released = append(without(s.Released, id), id)
			return nil
		}); err != nil {
			return err
		}
		return m.settle(c, s.relations)
	})
	if err != nil {
		return deviceapi.Outcome{}, err
	}
	if c.Abandoned && c.HasJoined() && d == nil {
		return deviceapi.Outcome{
			Message: id + " released; the other disks of its volume group, if any, go on without it and its volumes, and only stowage device zap makes it available",
		}, nil
	} else if c.Abandoned {
		return deviceapi.Outcome{
			Message: id + " released; nothing was written to it, so stowage device adopt takes it in again, and only stowage device zap makes it available",
		}, nil
	}
	if _, _, err := m.resolve(id); err != nil {
		m.config.Log.WithError(err).Debug("The released device is gone")
	}
	return deviceapi.Outcome{Message: id + " released; drive groups leave it alone until one is applied again"}, nil
}

func without(ids []string, id string) []string {
	return slices.DeleteFunc(ids, func(other string) bool { return other == id })
}

func (m *Manager) beginRelease(c *claim.Claim, r relations, force bool) error {
	if _, err := m.current(); err != nil {
		return err
	}
	_, absence := whereabouts(*c, r)
	orphaned := !slices.ContainsFunc(m.config.Host.Providers(), func(p Provider) bool { return p.Key == c.Provider() })
	failing := absence != nil || orphaned || m.trouble(c.DeviceID) != "" || isUnlabelled(*c, r)
	c.Abandoned = c.Abandoned || absence != nil || force && failing || c.State == deviceapi.Adopting ||
		c.Use == drivegroup.Pool && !poolIsBare(*c)
	var err error
	if c.HasJoined() {
		err = m.beginLeaving(c, force && failing)
	} else {
		c.Unjoined = c.Use == drivegroup.LVM
		err = c.BeginRelease(force && failing)
	}
	if inUse, ok := errors.AsType[*claim.InUseError](err); ok {
		advice := "remove its volumes first, with stowage volume rm --purge; those in the trash count too (stowage volume ls --trash)"
		if failing {
			advice = "it cannot serve them now, and --force gives them up"
		}
		return conflict("%s is not released: %v; %s", c.DeviceID, inUse, advice)
	}
	return err
}

// isUnlabelled reports whether the label is unreadable or gone from a device that no tenant has open.
func isUnlabelled(c claim.Claim, r relations) bool {
	d, err := r.locate(c.DeviceID)
	return err == nil && len(d.uses) == 0 && checkLabelNow(c, d) != nil
}

// Zap makes one idle, unclaimed device blank.
func (m *Manager) Zap(ctx context.Context, target deviceapi.Target) (deviceapi.Outcome, error) {
	d, s, err := m.resolve(target.Device)
	if err != nil {
		return deviceapi.Outcome{}, err
	}
	if reason := s.protects(d); reason != "" {
		return deviceapi.Outcome{}, conflict("%s is not zapped: %s", target.Device, reason)
	}
	if err := m.perform(ctx, cmp.Or(d.ID, d.Name), func() error { return m.zap(d) }); err != nil {
		return deviceapi.Outcome{}, err
	}
	if now, _ := m.current(); slices.Contains(now.Released, d.ID) {
		err = m.change(func(s *settings) error { s.Released = without(s.Released, d.ID); return nil })
	}
	m.poke(d.Name)
	_, _, _ = m.resolve(d.Name) // So that the next listing shows it.
	return deviceapi.Outcome{Message: fmt.Sprintf("%s zapped", strings.TrimSuffix(d.Path+" ("+d.ID+")", " ()"))}, err
}

// protects says why a device must not be written to, if so.
func (s survey) protects(d *found) string {
	if d == nil {
		return "it is missing"
	}
	switch c, claimed := s.claims[d.ID]; {
	case claimed:
		return fmt.Sprintf("drive group %s has claimed it; stowage device release comes first", c.Group)
	case s.owner(d) != "":
		return "it is part of " + s.owner(d)
	case len(d.uses) > 0:
		return strings.Join(d.uses, ", ")
	case d.ReadOnly:
		return "it is read-only"
	case d.Type == "loop" && len(d.below) > 0:
		return "it is backed by another device"
	case s.unreadable != nil:
		return "it may be claimed: " + s.unreadable.Error()
	}
	// Another path to the same disk may be the one in use.
	for _, twin := range s.byID[d.ID] {
		if len(twin.uses) > 0 {
			return twin.Path + " is the same disk: " + strings.Join(twin.uses, ", ")
		}
	}
	return ""
}

func (m *Manager) zap(d *found) error {
	var device *os.File
	err := claim.WhileBusy(m.lifetime, func() (err error) {
		device, err = d.open(blockdev.Exclusive)
		return err
	})
	if errors.Is(err, unix.EBUSY) {
		return conflict("%s is not zapped: it is locked by a mount in another namespace, or by a program", d.Path)
	} else if err != nil {
		return err
	}
	defer device.Close()
	// A group may have taken it since the scan.
	if held, err := m.claims(); err != nil ||
		slices.ContainsFunc(held, func(c claim.Claim) bool { return c.DeviceID == d.ID }) {
		return cmp.Or(err, conflict("%s is not zapped: it has just been claimed", d.Path))
	}
	m.config.Log.WithField("device", d.ID).Warnf("Zapping %s", d.Path)
	ctx, cancel := context.WithTimeout(m.lifetime, 5*time.Minute)
	defer cancel()
	if err := blockdev.Zap(ctx, device); err != nil {
		return err
	}
	return blockdev.DropPartitions(ctx, device)
}
