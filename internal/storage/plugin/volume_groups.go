package plugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/storage/lvm"
)

// watchInterval is the time between two looks at the thin pools' metadata, and at devices that have lost a disk.
const watchInterval = 5 * time.Second

// volumeGroups are those that the plugin has taken to serve.
type volumeGroups struct {
	mu     sync.Mutex
	byName map[string]*lvm.Group
	// holding orders the changes to their claims' holds.
	holding sync.Mutex
}

func (all *volumeGroups) served() []*lvm.Group {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Collect(maps.Values(all.byName))
}

func (all *volumeGroups) close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, g := range all.byName {
		g.Close()
	}
	all.byName = nil
}

// volumeGroup returns the plugin's own, or one that is made of claimed disks.
func (p *Plugin) volumeGroup(name string) (g *lvm.Group, err error) {
	all := &p.volumeGroups
	all.mu.Lock()
	defer all.mu.Unlock()
	if g = all.byName[name]; g != nil {
		return g, nil
	}
	switch {
	case name == p.mark.VolumeGroup:
		g, err = lvm.Serve(lvm.Tool{Name: name}, p.mark.Capacity)
	case p.config.Claims == "":
		err = fmt.Errorf("the volume group %s is on claimed devices, but the plugin was started without --claims", name)
	default:
		g, err = lvm.Serve(p.config.Claims.VolumeGroup(name), 0)
	}
	if err != nil {
		return nil, err
	}
	if all.byName == nil {
		all.byName = map[string]*lvm.Group{}
	}
	all.byName[name] = g
	return g, nil
}

// diskClaims returns the claims on the disks of volume groups, whether those are present or not.
func (p *Plugin) diskClaims() []claim.Claim {
	if p.config.Claims == "" || p.config.Directories {
		return nil
	}
	claims, _ := p.config.Claims.List() // The listing of the other claims logs the error.
	return slices.DeleteFunc(claims, func(c claim.Claim) bool { return c.VolumeGroup == "" || c.State != deviceapi.Ready })
}

// volumeGroupPlaces returns, for each volume group, the start of the place of a volume in it.
func (p *Plugin) volumeGroupPlaces() (places []volume) {
	if p.mark.VolumeGroup != "" && !p.config.Directories {
		places = append(places, volume{VolumeGroup: p.mark.VolumeGroup})
	}
	for _, c := range p.diskClaims() {
		if !slices.ContainsFunc(places, func(place volume) bool { return place.VolumeGroup == c.VolumeGroup }) {
			places = append(places, volume{VolumeGroup: c.VolumeGroup, Group: c.Group})
		}
	}
	return places
}

// volumeGroupsOf is volumeGroupPlaces for one drive group or, with none, for the plugin's own volume group.
func (p *Plugin) volumeGroupsOf(group string) []volume {
	return slices.DeleteFunc(p.volumeGroupPlaces(), func(place volume) bool { return place.Group != group })
}

// logicalAt is the place of a volume of which only the ID is known.
func (place volume) logicalAt(id string) volume {
	return volume{ID: id, Kind: logicalKind, State: ready, Group: place.Group, VolumeGroup: place.VolumeGroup, origin: fromClaim}
}

// homeOf returns the token of the claim on the disk with a volume's record, if there is one.
func (p *Plugin) homeOf(g *lvm.Group, id string) string {
	home := g.HomeOf(id)
	for _, c := range p.diskClaims() {
		if lvm.DiskUUID(c.Token) == home {
			return c.Token
		}
	}
	return ""
}

// holdDisks makes each claim in a volume group list the volumes that need its disk.
func (p *Plugin) holdDisks(g *lvm.Group) (failures error) {
	p.volumeGroups.holding.Lock()
	defer p.volumeGroups.holding.Unlock()
	report, _ := g.Last()
	needs := g.Needs()
	for _, c := range p.diskClaims() {
		if c.VolumeGroup != g.Name {
			continue
		}
		held, err := c.Volumes()
		failures = errors.Join(failures, err)
		disk := lvm.DiskUUID(c.Token)
		for id, disks := range needs {
			if _, isHeld := slices.BinarySearch(held, id); !isHeld && slices.Contains(disks, disk) {
				failures = errors.Join(failures, c.AddVolume(id))
			}
		}
		for _, id := range held {
			// While a disk is missing, so are its records.
			if !slices.Contains(needs[id], disk) && len(report.Missing()) == 0 {
				failures = errors.Join(failures, c.RemoveVolume(id))
			}
		}
	}
	return failures
}

// reading is a way to get a group's report.
type reading func(*lvm.Group, context.Context) (*lvm.Report, error)

// lookAtVolumeGroups brings their reports up to date, and their volumes into memory.
func (p *Plugin) lookAtVolumeGroups(ctx context.Context, places []volume, read reading) {
	var looking sync.WaitGroup
	for _, place := range places {
		looking.Go(func() {
			// Each of its volumes reports a failure.
			_, _, _ = p.countedVolumeGroup(ctx, place, read)
		})
	}
	looking.Wait()
}

// countedVolumeGroup returns a group whose volumes are all in memory.
func (p *Plugin) countedVolumeGroup(ctx context.Context, place volume, read reading) (*lvm.Group, *lvm.Report, error) {
	g, err := p.volumeGroup(place.VolumeGroup)
	if err != nil {
		return nil, nil, err
	}
	report, err := read(g, ctx)
	if err != nil {
		return nil, nil, err
	}
	_, generation := g.Last()
	s := p.surveyOnce(place.account(), fmt.Sprint(generation), g.Name, func(ctx context.Context) error {
		return p.surveyVolumeGroup(ctx, g, place)
	})
	if s.await(ctx) {
		return g, report, s.err
	}
	return nil, nil, fmt.Errorf("the volumes of %s are still being counted: %w", g.Name, blockdev.ErrMissing)
}

// surveyVolumeGroup examines every volume that has a trace in a group: a record, data, or an index entry.
func (p *Plugin) surveyVolumeGroup(ctx context.Context, g *lvm.Group, pool volume) error {
	ids := g.Needs()
	for _, v := range p.recorded() {
		if v.VolumeGroup == g.Name {
			ids[v.ID] = nil
		}
	}
	for id := range ids {
		if !isVolumeID(id) && !isSnapshotID(id) {
			continue
		}
		place := pool.logicalAt(id)
		err := p.surveyOne(ctx, place)
		if errors.Is(err, errCommit) {
			return err
		} else if err == nil {
			continue
		}
		// Keep it in sight, so that it neither looks deleted nor stops the others.
		report, _ := g.Last()
		v, found := salvageLogical(report, place)
		v.origin = fromClaim
		p.mu.Lock()
		if _, known := p.volumes[id]; found && !known {
			p.remember(v)
		}
		p.mu.Unlock()
	}
	return p.holdDisks(g)
}

// logicalPools returns the volume groups that can take a volume now, and why the others cannot.
func (p *Plugin) logicalPools(ctx context.Context, v volume) (pools []pool, unusable error) {
	for _, place := range p.volumeGroupsOf(v.Group) {
		g, report, err := p.countedVolumeGroup(ctx, place, (*lvm.Group).Current)
		if err == nil {
			err = g.CheckWhole(report)
		}
		if err != nil {
			unusable = errors.Join(unusable, err)
			continue
		}
		in := pool{volumeGroup: g.Name, capacity: p.mark.Capacity}
		if g.Name != p.mark.VolumeGroup {
			in.capacity = report.Capacity() + p.givenUpBytes(g.Name)
		}
		in.available, in.largest = g.Room(report, v.layout)
		pools = append(pools, in)
	}
	return pools, unusable
}

// givenUpBytes is what is still charged to a volume group for a disk that has left it.
func (p *Plugin) givenUpBytes(name string) (bytes int64) {
	all := slices.DeleteFunc(p.recorded(), func(v volume) bool { return v.VolumeGroup != name })
	for _, v := range all {
		bytes += v.Bytes
	}
	for _, v := range p.withoutGivenUp(all) {
		bytes -= v.Bytes
	}
	return bytes
}

// adoptVolumeGroup makes the volume group in the config the pool's own. A pool keeps the one that it has.
func (p *Plugin) adoptVolumeGroup(ctx context.Context) error {
	name := p.config.VolumeGroup
	if name == "" || name == p.mark.VolumeGroup {
		return nil
	}
	if p.mark.VolumeGroup != "" && p.taken[volume{VolumeGroup: p.mark.VolumeGroup}.account()] > 0 {
		return fmt.Errorf("the pool %s has volumes in the volume group %s: use another --pool for %s", p.dir, p.mark.VolumeGroup, name)
	}
	switch {
	case !lvm.IsGroupName(name):
		return fmt.Errorf("%.130q is not the name of a volume group: vgs lists them", name)
	case lvm.IsMadeOfClaims(name):
		return fmt.Errorf("a drive group made the volume group %s: stowage device adopt takes its disks in", name)
	case p.config.Directories:
		return errors.New("a volume group needs root, and cannot hold plain directories")
	}
	return lvm.Tool{Name: name}.Inspect(ctx, func(report *lvm.Report, err error) error {
		if err != nil {
			return err
		}
		free, used := report.Usage()
		p.mark.VolumeGroup, p.mark.Capacity = name, coarse(free/5*4)+wholeMiB(used)
		if p.mark.Capacity == 0 && p.config.Capacity == 0 {
			return fmt.Errorf("the volume group %s is full", name)
		}
		return nil
	})
}

// keepWatching looks after the volume groups until ctx ends.
func (p *Plugin) keepWatching(ctx context.Context) {
	var told string
	for ticks := time.Tick(watchInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if len(p.volumeGroups.served()) == 0 {
			continue
		}
		if _, err := p.enter(); err == nil {
			err := p.watch(ctx)
			p.leave()
			if err != nil && err.Error() != told {
				told = err.Error()
				p.config.Log.Warn(err)
			}
		}
	}
}

// watch runs no command while all is well.
func (p *Plugin) watch(ctx context.Context) (failures error) {
	for _, g := range p.volumeGroups.served() {
		failures = errors.Join(failures, g.Tend(ctx))
		for _, id := range g.Dead() {
			v, known := p.lookup(id)
			if release, free := p.turns.takeIfFree(id); free {
				if known && v.VolumeGroup == g.Name {
					failures = errors.Join(failures, logical{p, &v}.recover(ctx))
				}
				release()
			}
		}
	}
	return failures
}

// recover deals with a device that has lost a disk. A filesystem would go on answering from its cache, so it is shut
// down, and the provider then mounts it afresh. A block volume's node stays mounted, so it is revived in place.
func (m logical) recover(ctx context.Context) error {
	device, err := m.tool().OpenIfActive(m.v.ID)
	if device == nil {
		return err
	}
	if m.v.Access != blockAccess {
		defer device.Close()
		return blockdev.ShutDown(device)
	}
	device.Close()
	if open, err := m.tool().IsOpen(m.v.ID); open || err != nil {
		return err
	}
	if device, err = m.open(ctx, os.O_RDONLY); err != nil {
		return err
	}
	return device.Close()
}
