package core

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
)

// Apply stores all of the specs or, if one is refused, none. It judges volumes by the last survey, which should be fresh.
func (c *Core) Apply(request schedulerapi.Apply) schedulerapi.Applied {
	var applied schedulerapi.Applied
	request.Specs = slices.Clone(request.Specs)
	for i, next := range request.Specs {
		if err := next.Validate(); err != nil {
			return refuse(i, err)
		}
		var earlier spec.Service
		if s := c.services[next.Name()]; s != nil {
			earlier = s.Spec
		}
		if err := c.pinSecrets(&next); err != nil {
			return refuse(i, err)
		}
		request.Specs[i] = next.After(earlier)
	}
	for i, next := range request.Specs {
		if err := c.admit(next, request.Specs[:i], request.Specs[i+1:]); err != nil {
			return refuse(i, err)
		}
		applied.Changes = append(applied.Changes, c.describe(next))
	}
	if request.DryRun {
		return applied
	}
	for i, next := range request.Specs {
		if action := applied.Changes[i].Action; action != schedulerapi.Unchanged {
			c.store(next)
			c.record(schedulerapi.Event{Service: next.Name()}, "%s the %s", action, next)
		}
		if request.Force {
			c.vouch(c.services[next.Name()])
		}
	}
	return applied
}

func refuse(index int, err error) schedulerapi.Applied {
	fault, ok := errors.AsType[*spec.Fault](err)
	if !ok {
		fault = &spec.Fault{Cause: err.Error()}
	}
	return schedulerapi.Applied{Refusal: &schedulerapi.Refusal{Index: index, Fault: *fault}}
}

func (c *Core) store(next spec.Service) {
	s := c.services[next.Name()]
	revised := s != nil && s.revision != next.Revision()
	if s == nil {
		s = newService(serviceRecord{Spec: next, Created: c.Now(), Generation: 1})
		c.services[next.Name()] = s
	} else {
		c.noteCompletion(s, c.Now())
		s.set(serviceRecord{
			Spec: next, Created: s.Created, Generation: s.Generation + 1, Earlier: s.specsInUse(next), Events: s.Events,
		})
	}
	if s.extendHistory(c.Now()) {
		c.saveHistory(s)
	}
	c.saveService(s)
	c.adoptTasks()
	c.reshape(s)
	if revised {
		c.beginUpdate(s)
	}
	c.noteDormantVolumes()
	for _, m := range s.members {
		c.measure(m)
	}
	c.pace = retry{}
	if s.shape.Placement.Label != "" || c.seeksVolumes() {
		c.WantSurvey()
	}
}

// admit checks a spec against the others of its request, the stored ones that they do not replace, and the volumes that exist.
func (c *Core) admit(next spec.Service, before, after []spec.Service) error {
	for _, other := range before {
		if other.Name() == next.Name() {
			return spec.Faultf("name", "%s is the name of an earlier document", next.Name())
		}
		if err := next.Clash(other); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.services)) {
		var err error
		switch s := c.services[name]; {
		case name == next.Name() && s.Removing:
			err = spec.Faultf("name", "the %s is being removed: wait until stowage ls no longer shows it", s.Spec)
		case name == next.Name() && s.Restored && s.shape.Kind == next.Shape().Kind:
		case name == next.Name():
			err = next.Follows(s.Spec)
		case !slices.ContainsFunc(slices.Concat(before, after), func(other spec.Service) bool { return other.Name() == name }):
			err = next.Clash(s.Spec)
		}
		if err != nil {
			return err
		}
	}
	if err := c.admitClaims(next); err != nil {
		return err
	}
	return cmp.Or(c.admitVolumes(next), c.admitSizes(next))
}

// admitClaims keeps a set from inheriting, by an accident of names, what another one left.
func (c *Core) admitClaims(next spec.Service) error {
	for _, name := range slices.Sorted(maps.Keys(c.claims)) {
		claim := c.claims[name]
		ordinal, ours := next.Owner(name)
		if !ours || claim.Member == spec.MemberName(next.Name(), ordinal) {
			continue
		}
		volumes := next.Volumes(ordinal)
		field := volumes[slices.IndexFunc(volumes, func(v spec.Volume) bool { return v.Name == name })].Field
		switch {
		case claim.Doomed:
			return spec.Faultf(field, "the volume %s of %s is being deleted", name, claim.Member)
		case next.StatefulSet != nil && claim.Kind == spec.KindStatefulSet:
			return spec.Faultf(field, "the volume name %s would collide with the volume that was kept from %s", name,
				claim.Member)
		}
	}
	return nil
}

// admitVolumes checks the volumes that a service would adopt.
func (c *Core) admitVolumes(next spec.Service) error {
	for ordinal := range next.Shape().Replicas {
		var places []string
		hosts := map[string]bool{}
		for _, volume := range next.Volumes(ordinal) {
			host, err := c.admitVolume(volume)
			if err != nil {
				return err
			}
			if host != "" {
				hosts[host], places = true, append(places, volume.Name+" is on "+host)
			}
			if len(hosts) > 1 {
				return spec.Faultf(volume.Field, "one member's volumes must be on one host, but %s",
					strings.Join(places, " and "))
			}
		}
	}
	return nil
}

func (c *Core) admitVolume(volume spec.Volume) (host string, err error) {
	claim, copies := c.claims[volume.Name], c.copies[volume.Name]
	switch {
	case claim != nil && (claim.Doomed || c.copyOf(claim) == nil):
		// The volume may come back anywhere, so the host that it had proves no conflict.
		return "", nil
	case claim == nil && len(copies) == 0 && volume.Size == 0:
		return "", spec.Faultf(volume.Field+".volume", "there is no volume %s: give it a size to have it made", volume.Name)
	case claim == nil && len(copies) != 1:
		return "", nil
	}
	disk, host := copies[0].Resource, copies[0].Host.Name
	if claim != nil {
		disk, host = c.copyOf(claim), claim.Host
	}
	switch profile := disk.Source().GetProfile(); {
	case unfit(disk) != "":
		err = spec.Faultf(volume.Field, "the volume %s %s", volume.Name, unfit(disk))
	case volume.Profile != "" && volume.Profile != profile:
		err = spec.Faultf(volume.Field+".profile", "is %s, but the volume %s exists with the profile %s",
			volume.Profile, volume.Name, profile)
	}
	return host, err
}

func (c *Core) describe(next spec.Service) schedulerapi.Change {
	shape := next.Shape()
	change := schedulerapi.Change{Kind: shape.Kind, Name: shape.Name, Action: schedulerapi.Created, Revision: next.Revision()}
	note := func(format string, args ...any) { change.Notes = append(change.Notes, fmt.Sprintf(format, args...)) }
	s := c.services[shape.Name]
	if s != nil && !s.Restored && sameSpec(s.Spec, next) {
		change.Action = schedulerapi.Unchanged
		return change
	}
	for ordinal := range shape.Replicas {
		for _, volume := range next.Volumes(ordinal) {
			if s != nil && s.members[ordinal] != nil && s.members[ordinal].needs(volume.Name) ||
				len(c.copies[volume.Name]) == 0 {
				continue
			}
			disk := c.copies[volume.Name][0]
			note("adopts the volume %s, of %s on %s", volume.Name, spaced(disk.Bytes()), disk.Host.Name)
		}
	}
	change.Deletes = c.scalingDeletes(next)
	if s != nil && shape.Replicas != s.shape.Replicas {
		note("%s", describeScaling(s.shape.Replicas, shape.Replicas, change.Deletes))
	} else if len(change.Deletes) > 0 {
		note("%s", describeDeletes(change.Deletes))
	}
	if s == nil {
		return change
	}
	change.Action = schedulerapi.Updated
	if s.Restored {
		note("takes the place of the spec from the backup or old store; members that differ from it restart")
		return change
	}
	if host := c.crowded(s, next); host != "" {
		note("%s keeps more members than count_per_host allows, because their volumes are there", host)
	}
	switch restarts := next.Revision() != s.revision; {
	case restarts && next.NFS != nil:
		note("restarts the server")
	case restarts:
		note("restarts the members, one at a time")
	case next.NFS != nil && !reflect.DeepEqual(next.NFS.Settings(), s.Spec.NFS.Settings()):
		note("changes client rules without a restart")
	}
	for _, volume := range next.Volumes(0) {
		if before := c.sizeInSpec(shape.Name, 0, volume.Name); before > 0 && before < volume.Size {
			note("grows volumes such as %s from %s to %s, while they are in use", volume.Name, before, volume.Size)
		}
	}
	for _, volume := range s.Spec.Volumes(0) {
		if _, still := next.Owner(volume.Name); !still {
			note("no longer uses volumes such as %s, and keeps them", volume.Name)
		}
	}
	return change
}

func describeScaling(from, to int, deletes []string) string {
	text := fmt.Sprintf("scales from %d to %d", from, to)
	switch {
	case len(deletes) > 0:
		return text + "; " + describeDeletes(deletes)
	case to < from:
		return text + ", and keeps all volumes"
	default:
		return text
	}
}

// scalingDeletes lists the volumes that applying a spec moves to the trash. Members that a lost store has yet to adopt count too.
func (c *Core) scalingDeletes(next spec.Service) (names []string) {
	shape := next.Shape()
	if !shape.DeleteWhenScaled {
		return nil
	}
	if s := c.services[shape.Name]; s != nil {
		for _, m := range s.members {
			if m.ordinal >= shape.Replicas {
				for _, claim := range c.deletable(m.name, next.Volumes(m.ordinal)) {
					names = append(names, claim.name)
				}
			}
		}
	}
	for _, stray := range c.strays() {
		for _, disk := range volumesOf(stray) {
			if ordinal, owned := next.Owner(framework.NameOf(disk)); owned && ordinal >= shape.Replicas &&
				stray.GetName() == spec.MemberName(shape.Name, ordinal) {
				names = append(names, framework.NameOf(disk))
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// vouch lets the members that have no task start, although something that may have their volumes is out of reach.
func (c *Core) vouch(s *service) {
	for _, m := range s.inOrder() {
		if m.wanted() && m.Task == nil {
			m.Vouched, c.revive = true, true
			c.saveMember(m)
		}
	}
}

func sameSpec(a, b spec.Service) bool {
	first, _ := json.Marshal(a) // a valid spec always has a JSON form
	second, _ := json.Marshal(b)
	return bytes.Equal(first, second)
}
