package device

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/claim"
)

func conflict(format string, args ...any) error {
	return node.Refusal(http.StatusConflict, format, args...)
}

// Apply stores drive groups, all or none, and waits until the devices that they claim are ready.
func (m *Manager) Apply(ctx context.Context, request deviceapi.Application) ([]deviceapi.Applied, error) {
	applied, begun, err := m.apply(request)
	for i, jobs := range begun {
		for _, j := range jobs {
			if err := j.wait(ctx); err != nil {
				applied[i].Failures = append(applied[i].Failures, fmt.Sprintf("%s: %v", j.device, err))
			}
		}
	}
	return applied, err
}

func (m *Manager) apply(request deviceapi.Application) (applied []deviceapi.Applied, begun [][]*job, err error) {
	m.turn.Lock()
	defer m.turn.Unlock()
	next, err := m.current()
	if err != nil {
		return nil, nil, err
	}
	m.poke(everyDevice)
	// Ask for another pass afterwards. This scan consumes the pending events, but does not tend the claims.
	defer m.poke(noDevice)
	s, err := m.look()
	if err != nil {
		return nil, nil, err
	} else if s.unreadable != nil {
		return nil, nil, s.unreadable
	}
	next.Released = nil
	for i, spec := range request.Specs {
		if slices.ContainsFunc(request.Specs[:i], func(other drivegroup.Spec) bool { return other.Name == spec.Name }) {
			return nil, nil, conflict("two drive groups are named %s", spec.Name)
		}
		spec.Placement.HostPattern = spec.Placement.HostPattern.Explicit()
		if err := m.admit(spec, s.held); err != nil {
			return nil, nil, conflict("drive group %s: %v", spec.Name, err)
		}
		applied = append(applied, deviceapi.Applied{Action: next.put(spec), Notes: []string{}, Failures: []string{}})
	}
	choices := m.plan(next, s)
	if !request.DryRun {
		if err := m.config.Host.DefineProfiles(poolGroups(next, s.held)); err != nil {
			return nil, nil, conflict("%v", err)
		}
		if err := m.save(next); err != nil {
			return nil, nil, err
		}
	}
	begun = make([][]*job, len(applied))
	for i, spec := range request.Specs {
		c := choices[next.groupIndex(spec.Name)]
		applied[i].Placed, applied[i].Notes = c.placed, c.notes(request.DryRun, s)
		err := c.err
		if !request.DryRun {
			begun[i], err = m.carryOut(c, s.relations)
		}
		if err != nil {
			applied[i].Failures = append(applied[i].Failures, err.Error())
		}
	}
	return applied, begun, nil
}

func (m *Manager) admit(spec drivegroup.Spec, held []claim.Claim) error {
	if err := spec.Validate(); err != nil {
		return err
	}
	if i := slices.IndexFunc(held, func(c claim.Claim) bool { return c.Group == spec.Name && c.Use != spec.Use }); i >= 0 {
		return fmt.Errorf("it has devices with use: %s; release them first, or choose another name", held[i].Use)
	}
	if spec.Use.HasProfile() {
		return m.config.Host.CheckProfile(spec.Name)
	}
	return nil
}

func (s *settings) put(spec drivegroup.Spec) (action string) {
	switch i := s.groupIndex(spec.Name); {
	case i < 0:
		s.Groups = append(s.Groups, group{spec, time.Now()})
		return deviceapi.Created
	case reflect.DeepEqual(s.Groups[i].Spec, spec):
		return deviceapi.Unchanged
	default:
		s.Groups[i].Spec = spec
		return deviceapi.Updated
	}
}

func (c choice) notes(dryRun bool, s survey) []string {
	notes, verb := []string{}, "claims"
	if dryRun {
		verb = "would claim"
	}
	if !c.placed || c.err != nil {
		return notes
	}
	for _, p := range c.picks {
		notes = append(notes, fmt.Sprintf("%s %s (%s, %s) as %s", verb, p.Path, p.ID, size.Format(p.Size), c.spec.Use))
	}
	for _, d := range c.passedOver {
		notes = append(notes, fmt.Sprintf("leaves %s: %s", d.Path, strings.Join(d.RejectedReasons, ", ")))
	}
	for _, path := range c.spec.Devices.Paths {
		if !slices.ContainsFunc(s.devices, func(d *found) bool { return d.Facts().Named(string(path)) }) {
			notes = append(notes, fmt.Sprintf("sees no device %s", path))
		}
	}
	if len(notes) == 0 {
		notes = append(notes, "no new device to claim")
	}
	return notes
}

// Groups returns the drive groups, oldest first.
func (m *Manager) Groups() ([]deviceapi.Group, error) {
	now, err := m.current()
	held, _ := m.claims() // Problems tells of those that cannot be read.
	groups := []deviceapi.Group{}
	for _, g := range now.Groups {
		described := deviceapi.Group{Spec: g.Spec, Created: g.Created}
		for _, c := range held {
			if c.Group == g.Spec.Name {
				described.Claimed++
				if c.State == deviceapi.Ready && c.Name != "" && m.trouble(c.DeviceID) == "" {
					described.Serving++
				}
			}
		}
		groups = append(groups, described)
	}
	return groups, err
}

// change saves an edit of the settings, and asks for a pass.
func (m *Manager) change(edit func(*settings) error) error {
	m.turn.Lock()
	defer m.turn.Unlock()
	next, err := m.current()
	if err != nil {
		return err
	}
	if err := edit(&next); err != nil {
		return err
	}
	defer m.poke(noDevice)
	return m.save(next)
}

// RemoveGroup stops a group's new claims. Those that it has stay.
func (m *Manager) RemoveGroup(name string) (removed deviceapi.Group, err error) {
	err = m.change(func(s *settings) error {
		i := s.groupIndex(name)
		if i < 0 {
			return node.Refusal(http.StatusNotFound, "there is no drive group %q", name)
		}
		groups, err := m.Groups()
		if err == nil {
			removed, s.Groups = groups[i], slices.Delete(s.Groups, i, i+1)
		}
		return err
	})
	return removed, err
}

var goodLabel = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:/=-]{0,127}$`)

// Labels returns the host's durable labels, sorted.
func (m *Manager) Labels() ([]string, error) {
	now, err := m.current()
	return append([]string{}, now.Labels...), err
}

func (m *Manager) ChangeLabels(request deviceapi.LabelChange) ([]string, error) {
	err := m.change(func(s *settings) error {
		for _, label := range request.Add {
			if !goodLabel.MatchString(label) {
				return node.Refusal(http.StatusBadRequest,
					"label %.140q must be 1 to 128 letters, digits and _ . : / = -, and start with a letter, a digit or _",
					label)
			}
		}
		labels := slices.DeleteFunc(append(s.Labels, request.Add...), func(label string) bool {
			return slices.Contains(request.Remove, label)
		})
		slices.Sort(labels)
		s.Labels = slices.Compact(labels)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return m.Labels()
}
