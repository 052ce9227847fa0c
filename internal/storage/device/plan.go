package device

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/storage/lvm"
)

// choice is what one group wants of this host now.
type choice struct {
	spec     drivegroup.Spec
	placed   bool
	provider Provider
	picks    []pick
	// passedOver are devices that the spec names or filters for, but that are not available.
	passedOver []deviceapi.Device
	err        error
}

type pick struct {
	deviceapi.Device
	by string
}

// plan gives each available device to the oldest group that wants it. It changes nothing.
func (m *Manager) plan(now settings, s survey) []choice {
	if len(now.Groups) == 0 {
		return nil
	}
	verdicts := make([]deviceapi.Device, len(s.devices))
	for i, d := range s.devices {
		verdicts[i] = s.judge(d)
	}
	taken := map[string]bool{}
	for _, id := range now.Released {
		taken[id] = true
	}
	placed := m.placer(now.Labels)
	var choices []choice
	for _, g := range now.Groups {
		c := choice{spec: g.Spec}
		if err := g.Spec.Outdated(); err != nil && !g.Spec.Unmanaged {
			c.err = fmt.Errorf("it claims nothing until it is applied again: %w", err)
		} else if c.placed, c.err = placed(g.Spec); c.placed && !g.Spec.Unmanaged {
			c.choose(verdicts, s.held, taken)
		}
		if len(c.picks) > 0 {
			c.provider, c.err = chooseProvider(m.config.Host.Providers(), g.Spec.Provider)
		}
		if len(c.picks) > 0 && c.err == nil && g.Spec.Use == drivegroup.LVM {
			c.err = lvm.CheckTools()
		}
		choices = append(choices, c)
	}
	return choices
}

// placer returns a test of placements that asks the agent at most once.
func (m *Manager) placer(labels []string) func(drivegroup.Spec) (bool, error) {
	var hostNames []string
	identify := sync.OnceValue(func() (err error) {
		var attributes []string
		hostNames, attributes, err = m.config.Host.Identity(m.lifetime)
		labels = slices.Concat(labels, attributes)
		return err
	})
	return func(spec drivegroup.Spec) (bool, error) {
		rule := spec.Placement
		if len(rule.Hosts) == 0 && rule.HostPattern.Text == "" && rule.Matches("", labels) {
			return true, nil
		}
		if err := identify(); err != nil {
			return false, fmt.Errorf("cannot tell whether this host meets its placement: %w", err)
		}
		return slices.ContainsFunc(hostNames, func(name string) bool { return rule.Matches(name, labels) }), nil
	}
}

func (c *choice) choose(devices []deviceapi.Device, held []claim.Claim, taken map[string]bool) {
	var usedPaths []string
	for _, h := range held {
		if h.Group == c.spec.Name {
			usedPaths = append(usedPaths, h.By)
		}
	}
	for _, d := range devices {
		by, selected := c.spec.Devices.Selects(d.Facts())
		switch limit := c.spec.Devices.Limit; {
		case !selected || taken[d.ID] || d.ClaimedBy == c.spec.Name:
		case !d.Available:
			if by != "" || d.Type != "part" && !bool(c.spec.Devices.All) {
				c.passedOver = append(c.passedOver, d)
			}
		case limit != nil && len(usedPaths) >= *limit:
		case by != "" && slices.Contains(usedPaths, by):
			// Skip it: this path has claimed a device before. After a renumbering it names another disk, which the
			// spec's author never meant.
		default:
			c.picks, usedPaths, taken[d.ID] = append(c.picks, pick{d, by}), append(usedPaths, by), true
		}
	}
}

// chooseProvider returns the provider with a name or key or, for none, the first.
func chooseProvider(providers []Provider, wanted string) (Provider, error) {
	for _, p := range providers {
		if wanted == "" || wanted == p.Name || wanted == p.Key {
			return p, nil
		}
	}
	if wanted != "" {
		return Provider{}, fmt.Errorf("this host has no provider %q with the built-in plugin", wanted)
	}
	return Provider{}, errors.New("this host has no provider with the built-in plugin, io.stowage.local")
}

// carryOut saves a claim for each pick, and begins the work on its device. The caller has the turn.
func (m *Manager) carryOut(c choice, r relations) (begun []*job, _ error) {
	if c.err != nil {
		return nil, fmt.Errorf("drive group %s: %w", c.spec.Name, c.err)
	}
	for _, p := range c.picks {
		fresh := ClaimsDir(m.config.Dir, c.provider.Key).New()
		fresh.DeviceID, fresh.Name, fresh.Bytes = p.ID, p.Name, p.Size
		fresh.Group, fresh.Use, fresh.By = c.spec.Name, c.spec.Use, p.by
		if r.hasRawVolume(p.ID) {
			// Give the volume another ID, since the volume of an adopted disk already has this one.
			fresh.VolumeID = p.ID + "-" + fresh.Token[:8]
		}
		if fresh.Use == drivegroup.LVM {
			held, err := m.claims()
			if err != nil {
				return begun, err
			}
			chooseVolumeGroup(&fresh, held)
		}
		if err := fresh.Save(); err != nil {
			return begun, fmt.Errorf("drive group %s: claim %s: %w", c.spec.Name, p.Path, err)
		}
		begun = append(begun, m.tend(fresh, r))
	}
	return begun, nil
}
