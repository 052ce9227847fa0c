package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// A reservation fails when its pool has just shrunk, and the next plan sees that. More failures have another cause.
const reservationTries = 3

// listingLag covers the moment between a plugin gaining a volume, as when a raw device is freed, and the master showing it.
const listingLag = time.Second

// admissionLag is longer than a busy provider holds back an update.
const admissionLag = 40 * time.Second

var errUnknownID = errors.New("no provider has a volume with the ID")

// Request describes a volume to make from a pool or, with VolumeID, to import.
type Request struct {
	Name string
	// Bytes is rounded up to a whole MiB. An import uses it, and Context, only if the plugin cannot list.
	Bytes    int64
	VolumeID string
	Context  map[string]string
	// Origin is what the volume starts as a copy of. CopyOf fills it in.
	Origin naming.Origin
	// Profile, Host and Provider may be empty.
	Profile, Host, Provider string
	// Block asks for a raw device. Without it the host's admin API is asked what the profile makes.
	Block bool
	// Force gives the name out even while a provider is out of reach.
	Force bool
	// MayErase, if set, limits the trash that is erased to make room. Needing any other ends the request with a ConsentError.
	MayErase func(cluster.Disk) bool
}

// Create makes or imports a volume, or finishes one that is half made. It reports whether it changed anything.
func (c *Client) Create(ctx context.Context, request Request) (_ cluster.Disk, changed bool, _ error) {
	if err := naming.CheckName(request.Name); err != nil {
		return cluster.Disk{}, false, err
	}
	p := &creation{Client: c, Request: request, guard: nameGuard{force: request.Force}}
	err := p.convergeWithin(ctx, listingLag)
	if errors.Is(err, errUnknownID) {
		if admitted, refusal := p.admit(ctx); admitted {
			err = p.convergeWithin(ctx, admissionLag)
		} else if refusal != nil {
			err = refusal
		}
	}
	return p.result, p.changed, err
}

// convergeWithin waits so long for a volume that is to be imported to show.
func (p *creation) convergeWithin(ctx context.Context, lag time.Duration) error {
	for pause, start := polling(), time.Now(); ; {
		err := p.converge(ctx, p.Name, "", p)
		if !errors.Is(err, errUnknownID) || time.Since(start) > lag || pause.Wait(ctx) != nil {
			return err
		}
	}
}

type creation struct {
	*Client
	Request
	guard               nameGuard
	startup             startup
	result              cluster.Disk
	changed, askedAdmin bool
	// failure is returned once the name has been released.
	failure        *OperationError
	failedReserves int
	// attempted is the disk of the last step.
	attempted cluster.Disk
}

func (p *creation) failed(err *OperationError) error {
	switch {
	case err.Type == mesos.Offer_Operation_CREATE_DISK:
		p.failure = err
		return nil
	case err.Type == mesos.Offer_Operation_RESERVE && p.failedReserves+1 < reservationTries:
		p.failedReserves++
		return nil
	default:
		return err
	}
}

func (p *creation) plan(ctx context.Context, v *view) (*step, error) {
	hosts, err := within(v.hosts, p.Host)
	if err != nil {
		return nil, cmp.Or(p.startup.wait(ctx, p.Client, v.hosts), err)
	}
	givingUp := p.failure != nil
	// A bare reservation holds no data. One that is of no use to this request is released.
	for i, d := range v.named {
		if framework.StageOf(d.Resource) == framework.Reserved && (i > 0 || givingUp || !p.fits(d)) {
			return retreating(d), nil //nolint:nilerr // The failure is returned once the name is released.
		}
	}
	if givingUp {
		return &step{prepare: func(ctx context.Context) error { return p.makeRoomOnOneDisk(ctx, v) }}, nil //nolint:nilerr // The step returns the failure.
	}
	if len(v.named) == 0 {
		return p.begin(ctx, v, hosts)
	}
	d := v.named[0]
	if d.Hold().Reason == naming.Filling {
		return nil, refuseFilling(d)
	}
	if i := slices.IndexFunc(v.named, p.fits); i >= 0 {
		d = v.named[i]
	} else {
		return nil, fmt.Errorf(
			"volume %q exists already and is not what was asked for: it is %s of profile %s on %s, with the ID %s",
			p.Name, size.Format(d.Bytes()), d.Source().GetProfile(), d.Host.Name, d.VolumeID())
	}
	goal := framework.Goal{Profile: d.Source().GetProfile()}
	switch framework.StageOf(d.Resource) {
	case framework.Complete:
		// The later volume is the right one whether or not the earlier can be marked now.
		_ = p.supersede(ctx, v.hosts, p.Name)
		p.result = d
		return nil, nil
	case framework.Reserved:
		if goal.Profile == "" {
			if goal.Profile, err = p.profile([]*cluster.Host{d.Host}); err != nil {
				return nil, err
			}
		}
		goal.Block = p.makesBlocks(ctx, d.Host, goal.Profile)
	}
	p.attempted = d
	next := p.advancing(d, goal)
	build := next.build
	next.build = func(offered *mesos.Resource) *mesos.Offer_Operation {
		p.changed = true
		return build(offered)
	}
	return next, nil
}

// begin plans for a name that no volume in sight has.
func (p *creation) begin(ctx context.Context, v *view, hosts []*cluster.Host) (*step, error) {
	checkName := func(ctx context.Context) error { return p.guard.check(ctx, p.Client, v.hosts, p.Name) }
	source, err := p.source(ctx, hosts)
	if err != nil && p.startup.wait(ctx, p.Client, hosts) != nil {
		return nil, errReplan
	}
	if _, short := errors.AsType[shortageError](err); short {
		return &step{prepare: func(ctx context.Context) error {
			if err := checkName(ctx); err != nil {
				return err
			}
			return p.makeRoom(ctx)
		}}, nil
	}
	if err != nil {
		return nil, err
	}
	next := p.naming(source, p.Name)
	if name := next.build; p.Origin.VolumeID != "" {
		next.unshared, next.build = true, func(offered *mesos.Resource) *mesos.Offer_Operation {
			op := name(offered)
			p.Origin.Mark(op.GetReserve().GetResources()[0].LastReservation())
			return op
		}
	}
	next.prepare = func(ctx context.Context) error {
		err := checkName(ctx)
		if err == nil && source.IsPool() {
			// Another command may take all of the steps.
			next.goal.Block, p.changed = p.makesBlocks(ctx, source.Host, source.Source().GetProfile()), true
		}
		return err
	}
	return next, nil
}

// makesBlocks asks only once, since an admin API that is out of reach is slow to say so.
func (p *creation) makesBlocks(ctx context.Context, host *cluster.Host, profile string) bool {
	if !p.Block && !p.askedAdmin {
		p.Block, p.askedAdmin = p.Cluster.MakesBlocks(ctx, host, profile), true
	}
	return p.Block
}

func (p *creation) fits(d cluster.Disk) bool {
	profile, kind := d.Source().GetProfile(), d.Source().GetType()
	switch {
	case p.Host != "" && !d.Host.Is(p.Host), !p.onProvider(d),
		p.Profile != "" && profile != "" && profile != p.Profile,
		p.Block && kind == mesos.Resource_DiskInfo_Source_MOUNT:
		return false
	case !p.sameOrigin(d):
		return false
	case p.VolumeID != "":
		return d.VolumeID() == p.VolumeID
	default:
		return profile != "" && d.Quantity() == framework.SizeOf(p.Bytes)
	}
}

// sameOrigin keeps a request for an empty volume from finishing a copy, and a request for a copy from taking another volume.
func (p *creation) sameOrigin(d cluster.Disk) bool {
	origin := naming.OriginOf(d.Resource)
	return origin.VolumeID == p.Origin.VolumeID && origin.Snapshot == p.Origin.Snapshot ||
		p.Origin.VolumeID == "" && framework.StageOf(d.Resource) == framework.Complete
}

func (p *creation) onProvider(d cluster.Disk) bool {
	return p.Provider == "" || p.Provider == d.Provider.Info.GetName()
}

func (p *creation) profile(hosts []*cluster.Host) (string, error) {
	if p.Profile != "" {
		return p.Profile, nil
	}
	profile, err := framework.DefaultProfile(profilesOn(hosts))
	if err != nil {
		return "", fmt.Errorf("cannot choose a --profile: %w%s", err, blindSpots(hosts))
	}
	return profile, nil
}

// profilesOn also counts volumes, because a pool that they have used up is no longer listed.
func profilesOn(hosts []*cluster.Host) []string {
	var profiles []string
	for _, d := range cluster.Disks(hosts) {
		if profile := d.Source().GetProfile(); profile != "" {
			profiles = append(profiles, profile)
		}
	}
	slices.Sort(profiles)
	return slices.Compact(profiles)
}

func (p *creation) source(ctx context.Context, hosts []*cluster.Host) (cluster.Disk, error) {
	if p.VolumeID != "" {
		return p.preExisting(ctx, hosts)
	}
	profile, err := p.profile(hosts)
	if err != nil {
		return cluster.Disk{}, err
	}
	wanted := framework.SizeOf(p.Bytes)
	var best cluster.Disk
	var most mesos.Quantity
	var obstacle string
	for _, host := range hosts {
		free := unused(host)
		for _, d := range cluster.Disks([]*cluster.Host{host}) {
			if !d.IsPool() || d.Source().GetProfile() != profile || framework.Labelled(d.Resource) || !p.onProvider(d) {
				continue
			}
			switch room := free.Get(d.Kind()).Quantity(); {
			case !p.Cluster.Owner.CanName(d.Resource):
				obstacle = fmt.Sprintf("; a pool on %s is reserved for role %s", host.Name, d.LastReservation().GetRole())
			case unfit(host) != "":
				obstacle = fmt.Sprintf("; %s %s", host.Name, unfit(host))
			case room > most:
				best, most = d, room
			}
		}
	}
	if most >= wanted {
		best.Resource = best.WithQuantity(wanted)
		return best, nil
	}
	if known := profilesOn(hosts); !slices.Contains(known, profile) && len(known) > 0 {
		return best, shortageError{
			fmt.Errorf("there is no pool of profile %q; %s%s",
				profile, p.whyNoPool(ctx, hosts, profile, known), blindSpots(hosts)),
		}
	}
	if most > 0 {
		obstacle = fmt.Sprintf("; the most is %s, on %s, so %s is missing%s",
			size.Format(best.WithQuantity(most).Bytes()), best.Host.Name, size.Format(best.WithQuantity(wanted-most).Bytes()), obstacle)
	}
	return best, shortageError{
		fmt.Errorf("no pool of profile %q has %s free%s%s", profile, size.Format(p.Bytes), obstacle, blindSpots(hosts)),
	}
}

// whyNoPool tells a profile that does not exist from one that no plugin has room for.
func (p *creation) whyNoPool(ctx context.Context, hosts []*cluster.Host, profile string, pooled []string) string {
	ctx, cancel := farewell(ctx)
	defer cancel()
	for _, answer := range cluster.Each(hosts, func(host *cluster.Host) ([]node.Profile, error) { return p.Cluster.ProfilesOf(ctx, host), nil }) {
		if slices.ContainsFunc(answer.Value, func(known node.Profile) bool { return known.Name == profile }) {
			return fmt.Sprintf(
				"%s has the profile, but no plugin reports room for it: check its selector, filesystem and parameters in stowage profile ls",
				answer.Host.Name)
		}
	}
	return "the profiles are " + strings.Join(pooled, ", ")
}

func (p *creation) preExisting(ctx context.Context, hosts []*cluster.Host) (cluster.Disk, error) {
	found := slices.DeleteFunc(cluster.Disks(hosts), func(d cluster.Disk) bool {
		return d.VolumeID() != p.VolumeID || !p.onProvider(d)
	})
	if len(found) == 0 {
		return cluster.Disk{}, fmt.Errorf("%w %q; stowage volume ls shows those that can be imported%s",
			errUnknownID, p.VolumeID, blindSpots(hosts))
	}
	d := found[0]
	switch name := framework.NameOf(d.Resource); {
	case len(found) > 1:
		return d, fmt.Errorf("%d providers have a volume with the ID %q: pick one with --host or --provider",
			len(found), p.VolumeID)
	case d.SetAside() || d.InTrash():
		return d, p.refuseHeld(ctx, d)
	case name != "":
		return d, fmt.Errorf("the volume with the ID %q is called %q already", p.VolumeID, name)
	case !p.Cluster.Owner.CanUse(d.Resource):
		return d, fmt.Errorf("the volume with the ID %q is reserved for role %s", p.VolumeID, d.LastReservation().GetRole())
	case !p.fits(d):
		return d, fmt.Errorf("the volume with the ID %q is a %s disk of profile %s already",
			p.VolumeID, d.Source().GetType(), d.Source().GetProfile())
	case d.Source().GetProfile() != "":
		return d, nil
	}
	// Nothing is reserved for a request that lacks its profile.
	_, err := p.profile([]*cluster.Host{d.Host})
	return d, err
}
