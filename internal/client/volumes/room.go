package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/storage/plugin"
	"github.com/stowage/stowage/mesos"
)

// ConsentError lists the trash that a request must erase, and has not been allowed to.
type ConsentError struct{ Volumes []cluster.Disk }

func (e *ConsentError) Error() string {
	return fmt.Sprintf("the new volume needs the room of %d in the trash", len(e.Volumes))
}

// shortageError is a lack of room, which the trash may mend.
type shortageError struct{ error }

// makeRoom erases just enough of the trash for the request to go on, or returns why it cannot.
// Commands do so in turn, so that each sees the room that the last one made.
func (p *creation) makeRoom(ctx context.Context) error {
	return p.inTurn(ctx, roomQueue, func(*turn) error {
		hosts, err := p.Cluster.HostsNamed(ctx, p.Host)
		if err != nil {
			return err
		}
		wanted, err := p.source(ctx, hosts)
		shortage, short := errors.AsType[shortageError](err)
		if !short {
			return err
		}
		victims, closed := []cluster.Disk{wanted}, ""
		if p.VolumeID == "" {
			hosts, closed = p.withoutClosed(ctx, hosts)
			victims = p.victims(ctx, hosts)
		}
		if len(victims) == 0 {
			return fmt.Errorf("%w%s%s", shortage.error, closed, p.trashHint(hosts))
		}
		return p.eraseFirst(ctx, victims)
	})
}

// withoutClosed leaves out the hosts that have been evacuated, where to erase makes no room. The hint names them.
func (c *Client) withoutClosed(ctx context.Context, hosts []*cluster.Host) (open []*cluster.Host, hint string) {
	closed := c.Cluster.ClosedHosts(ctx, hosts)
	for _, host := range hosts {
		if closed[host.ID.GetValue()] {
			hint += fmt.Sprintf("\n%s has been evacuated, and offers no pools until: stowage resume %[1]s", host.Name)
		} else {
			open = append(open, host)
		}
	}
	return open, hint
}

// makeRoomOnOneDisk follows a failed CREATE_DISK. A pool of several disks can have room that none of them has.
// Nothing tells which disk has which volume, so only one that is as large as the new volume is sure to help.
func (p *creation) makeRoomOnOneDisk(ctx context.Context, v *view) error {
	failure := fmt.Errorf("%w%s", p.failure, p.trashHint(v.hosts))
	profile, wanted := p.attempted.Source().GetProfile(), p.attempted.Quantity()
	trash := slices.DeleteFunc(p.trashOn(v.hosts), func(d cluster.Disk) bool {
		return d.GetProviderId().GetValue() != p.attempted.GetProviderId().GetValue() ||
			d.Source().GetProfile() != profile ||
			d.Quantity() < wanted ||
			wholeDevice(d)
	})
	if len(trash) == 0 || !p.attempted.IsPool() {
		return failure
	}
	admin, _ := p.Cluster.Node(ctx, p.attempted.Host)
	if !slices.ContainsFunc(admin.Greeting.Providers, func(provider node.Provider) bool {
		largest := provider.MaxVolumeBytes[profile]
		return provider.ID == p.attempted.GetProviderId().GetValue() && 0 < largest && largest < p.attempted.Bytes()
	}) {
		return failure
	}
	p.failure = nil
	return p.eraseFirst(ctx, []cluster.Disk{slices.MinFunc(trash, byAge)})
}

// eraseFirst needs consent for all of the victims, but takes only one: the next look may show that no more need go.
func (p *creation) eraseFirst(ctx context.Context, victims []cluster.Disk) error {
	needed := slices.DeleteFunc(slices.Clone(victims), doomed)
	if p.MayErase != nil && slices.ContainsFunc(needed, func(d cluster.Disk) bool { return !p.MayErase(d) }) {
		return &ConsentError{Volumes: needed}
	}
	d := victims[0]
	if !doomed(d) {
		p.Notice(
			fmt.Sprintf("erasing %s, %s in the trash on %s, to make room for %s",
				Title(d), size.Format(d.Bytes()), d.Host.Name, p.Name),
		)
	}
	_, err := p.request(ctx, d, naming.Hold{Reason: naming.Purge})
	if errors.Is(err, errNoRegrowth) && doomed(d) || errors.Is(err, errChanged) {
		return nil
	}
	if errors.Is(err, errNoRegrowth) {
		return fmt.Errorf(
			"%s: %w, so the rest of the trash was kept; try again, or erase more with stowage volume rm --purge",
			Title(d), err)
	}
	return err
}

// doomed reports whether the provider is going to erase the volume in any case.
func doomed(d cluster.Disk) bool { return refuseExpired(d) != nil }

// victims chooses the trash to erase: that of the pool which can do with the oldest.
func (p *creation) victims(ctx context.Context, hosts []*cluster.Host) (best []cluster.Disk) {
	profile, err := p.profile(hosts)
	if err != nil {
		return nil
	}
	for _, host := range hosts {
		for _, provider := range host.Providers {
			// Freed space returns under the provider's own reservations.
			usable := p.Cluster.Owner.CanUse(&mesos.Resource{Reservations: provider.Info.GetDefaultReservations()})
			if !usable || unfit(host) != "" || p.Provider != "" && p.Provider != provider.Info.GetName() {
				continue
			}
			chosen := oldestThatSuffice(p.helpfulTrash(ctx, host, provider, profile),
				framework.SizeOf(p.Bytes)-p.roomIn(host, provider, profile))
			if len(chosen) > 0 && (best == nil || byAge(chosen[len(chosen)-1], best[len(best)-1]) < 0) {
				best = chosen
			}
		}
	}
	return best
}

func (p *creation) roomIn(host *cluster.Host, provider *cluster.Provider, profile string) (most mesos.Quantity) {
	free := unused(host)
	for _, r := range provider.Resources {
		if r.IsPool() && r.Source().GetProfile() == profile && p.Cluster.Owner.CanName(r) {
			most = max(most, free.Get(r.Kind()).Quantity())
		}
	}
	return most
}

// helpfulTrash returns the owner's trash whose space would go to a provider's pool of the profile.
func (p *creation) helpfulTrash(
	ctx context.Context,
	host *cluster.Host,
	provider *cluster.Provider,
	profile string,
) []cluster.Disk {
	trash := slices.DeleteFunc(p.trashOn([]*cluster.Host{host}), func(d cluster.Disk) bool {
		return d.Provider != provider || wholeDevice(d)
	})
	var profiles []node.Profile
	if slices.ContainsFunc(trash, func(d cluster.Disk) bool { return d.Source().GetProfile() != profile }) {
		profiles = p.Cluster.ProfilesOf(ctx, host)
	}
	return slices.DeleteFunc(trash, func(d cluster.Disk) bool {
		// Profiles that draw on the same storage each report all of it.
		other := d.Source().GetProfile()
		shared := sameParameters(profiles, provider.Info.GetName(), profile, other) &&
			p.roomIn(host, provider, other) == p.roomIn(host, provider, profile)
		return other != profile && !shared
	})
}

// sameParameters reports whether a provider has both profiles, and its plugin is told the same for each.
func sameParameters(profiles []node.Profile, provider, a, b string) bool {
	pair := slices.DeleteFunc(slices.Clone(profiles), func(p node.Profile) bool {
		return p.Name != a && p.Name != b || !slices.Contains(p.Providers, provider)
	})
	return len(pair) == 2 && maps.Equal(pair[0].Parameters, pair[1].Parameters)
}

func (c *Client) trashOn(hosts []*cluster.Host) []cluster.Disk {
	return slices.DeleteFunc(inTrash(cluster.Disks(hosts)), func(d cluster.Disk) bool {
		return !c.Cluster.Owner.Keeps(d.Resource)
	})
}

// wholeDevice reports whether the volume is a raw disk of the built-in plugin, which belongs to no pool.
func wholeDevice(d cluster.Disk) bool {
	return strings.HasPrefix(d.Source().GetVendor(), plugin.Name+".") && !strings.HasPrefix(d.VolumeID(), "vol-")
}

// byAge puts first what is erased in any case, and then what was deleted longest ago.
func byAge(a, b cluster.Disk) int {
	deleted := func(d cluster.Disk) time.Time {
		if doomed(d) {
			return time.Time{}
		}
		return cmp.Or(d.Hold().Since, time.Now())
	}
	return deleted(a).Compare(deleted(b))
}

// oldestThatSuffice returns the oldest volumes that together free enough, less those that can then be spared.
// It returns none if all of them would not do.
func oldestThatSuffice(trash []cluster.Disk, lacking mesos.Quantity) (chosen []cluster.Disk) {
	for _, d := range slices.SortedStableFunc(slices.Values(trash), byAge) {
		if lacking > 0 {
			chosen, lacking = append(chosen, d), lacking-d.Quantity()
		}
	}
	if lacking > 0 {
		return nil
	}
	for i := len(chosen) - 1; i >= 0; i-- {
		if spared := chosen[i].Quantity(); lacking+spared <= 0 {
			chosen, lacking = slices.Delete(chosen, i, i+1), lacking+spared
		}
	}
	return chosen
}

// trashHint is a line for an error about room, if the hosts have any trash.
func (c *Client) trashHint(hosts []*cluster.Host) string {
	var own, all int64
	for _, d := range inTrash(cluster.Disks(hosts)) {
		if all += d.Bytes(); c.Cluster.Owner.Keeps(d.Resource) {
			own += d.Bytes()
		}
	}
	if all == 0 {
		return ""
	}
	whose := ""
	if own < all {
		whose = ", of which other roles have " + size.Format(all-own)
	}
	return fmt.Sprintf(
		"\nThe trash takes %s%s: see stowage volume ls --trash, and free it with stowage volume rm --purge",
		size.Format(all), whose)
}

// refuseHeld says why a held volume cannot be imported. For a disk that erasing would free, that is a shortageError.
func (p *creation) refuseHeld(ctx context.Context, d cluster.Disk) error {
	state := cluster.Describe(d).State
	switch {
	case !p.Cluster.Owner.Keeps(d.Resource) && d.OwnerRole() != "" && d.InTrash():
		return fmt.Errorf(
			"the volume with the ID %q is in the trash of role %s, which can free it with: stowage volume rm --purge %[1]s --role %[2]s",
			p.VolumeID, d.OwnerRole())
	case !p.Cluster.Owner.Keeps(d.Resource) && d.OwnerRole() != "":
		return fmt.Errorf("the volume with the ID %q is %s, and belongs to role %s", p.VolumeID, state, d.OwnerRole())
	case d.InTrash() && (wholeDevice(d) || p.Cluster.Detail(ctx, d).Undeletable):
		// Nothing is erased for a request that lacks its profile, or names one that the host does not have.
		profile, err := p.profile([]*cluster.Host{d.Host})
		if err != nil {
			return err
		}
		if known := p.Cluster.ProfilesOf(ctx, d.Host); len(known) > 0 &&
			!slices.ContainsFunc(known, func(k node.Profile) bool { return k.Name == profile }) {
			return fmt.Errorf("%s has no profile %q: see stowage profile ls", d.Host.Name, profile)
		}
		return shortageError{fmt.Errorf("the disk %q is in the trash", p.VolumeID)}
	case d.InTrash():
		return fmt.Errorf(
			"the volume with the ID %q is in the trash: bring it back with stowage volume undelete %[1]s %s, or erase it with stowage volume rm --purge %[1]s",
			p.VolumeID, p.Name)
	default:
		return fmt.Errorf("the volume with the ID %q is %s: bring it back with stowage volume undelete %[1]s %[3]s",
			p.VolumeID, state, p.Name)
	}
}
