package volumes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
)

// Where narrows the search for a name or an ID. Each field may be empty.
type Where struct{ Host, Provider string }

func (w Where) admits(d cluster.Disk) bool {
	return (w.Host == "" || d.Host.Is(w.Host)) && (w.Provider == "" || w.Provider == d.Provider.Info.GetName())
}

// Named returns the owner's disks with a name, the most advanced first. A superseded volume has none.
func Named(owner framework.Owner, hosts []*cluster.Host, name string) []cluster.Disk {
	named := slices.DeleteFunc(cluster.Disks(hosts), func(d cluster.Disk) bool {
		return framework.NameOf(d.Resource) != name || !owner.Owns(d.Resource) || d.Outranked()
	})
	slices.SortStableFunc(named, func(a, b cluster.Disk) int {
		return cmp.Compare(framework.StageOf(b.Resource), framework.StageOf(a.Resource))
	})
	return named
}

// Kept returns all of the owner's disks, in service or not.
func Kept(owner framework.Owner, hosts []*cluster.Host, where Where) []cluster.Disk {
	return slices.DeleteFunc(cluster.Disks(hosts), func(d cluster.Disk) bool { return !owner.Keeps(d.Resource) || !where.admits(d) })
}

// formerlyNamed returns the owner's volumes that have lost a name, the last to lose it first.
func formerlyNamed(owner framework.Owner, hosts []*cluster.Host, name string, where Where) []cluster.Disk {
	former := slices.DeleteFunc(cluster.Disks(hosts), func(d cluster.Disk) bool {
		return name == "" || naming.Of(d.Resource) != name || !owner.Keeps(d.Resource) || !where.admits(d) ||
			!d.SetAside() && !d.InTrash()
	})
	slices.SortStableFunc(former, func(a, b cluster.Disk) int { return b.Hold().Since.Compare(a.Hold().Since) })
	return former
}

func inTrash(disks []cluster.Disk) []cluster.Disk {
	return slices.DeleteFunc(slices.Clone(disks), func(d cluster.Disk) bool { return !d.InTrash() })
}

// Find returns the one volume with a name.
func Find(owner framework.Owner, hosts []*cluster.Host, name string, where Where) (cluster.Disk, error) {
	hosts, err := within(hosts, where.Host)
	if err != nil {
		return cluster.Disk{}, err
	}
	named := Named(owner, hosts, name)
	here := slices.DeleteFunc(slices.Clone(named), func(d cluster.Disk) bool { return !where.admits(d) })
	if len(here) > 0 {
		return here[0], checkUnique(here)
	}
	if former := formerlyNamed(owner, hosts, name, where); len(former) > 0 {
		return cluster.Disk{}, onlyFormer(name, former[0])
	}
	if len(named) > 0 {
		return cluster.Disk{}, fmt.Errorf("no provider called %q has a volume %q", where.Provider, name)
	}
	return cluster.Disk{}, notFound(owner, hosts, name)
}

// Lookup is Find, but also takes the ID of any of the owner's volumes, even one that has lost its name.
func Lookup(owner framework.Owner, hosts []*cluster.Host, word string, where Where) (cluster.Disk, error) {
	d, err := Find(owner, hosts, word, where)
	if err == nil || len(Named(owner, hosts, word)) > 0 {
		return d, err
	}
	switch found := withID(owner, hosts, word, where); len(found) {
	case 0:
		return d, err
	case 1:
		return found[0], nil
	default:
		return d, fmt.Errorf("%d providers have a volume with the ID %q: pick one with --host or --provider",
			len(found), word)
	}
}

func withID(owner framework.Owner, hosts []*cluster.Host, id string, where Where) []cluster.Disk {
	return slices.DeleteFunc(cluster.Disks(hosts), func(d cluster.Disk) bool {
		// A held volume with no reservation of its own has no owner, so any role may decide its fate.
		held := naming.Held(d.Resource) && (owner.Keeps(d.Resource) || owner.CanUse(naming.Unheld(d.Resource)))
		return id == "" || d.VolumeID() != id || !where.admits(d) || !held && !owner.Owns(d.Resource)
	})
}

func within(hosts []*cluster.Host, hostName string) ([]*cluster.Host, error) {
	if hostName == "" {
		return hosts, nil
	}
	host, err := cluster.FindHost(hosts, hostName)
	return []*cluster.Host{host}, err
}

// checkUnique refuses two real disks under one name, when neither is known to be the later.
// A spare reservation holds no data, and does not count.
func checkUnique(named []cluster.Disk) error {
	disks := slices.DeleteFunc(slices.Clone(named), func(d cluster.Disk) bool {
		return framework.StageOf(d.Resource) == framework.Reserved
	})
	if len(disks) > 1 {
		return fmt.Errorf("%d volumes are called %q: pick one with --host or --provider%s",
			len(disks), framework.NameOf(named[0].Resource), listing(disks))
	}
	return nil
}

// listing has a line for each of several volumes with one name.
func listing(disks []cluster.Disk) string {
	var lines strings.Builder
	for _, d := range disks {
		v := cluster.Describe(d)
		fmt.Fprintf(&lines, "\n  %s of provider %s on %s: %s", v.ID, v.Provider, v.Host, v.State)
		if !v.Deleted.IsZero() {
			lines.WriteString(", deleted at " + FormatTime(v.Deleted))
		}
	}
	return lines.String()
}

func onlyFormer(name string, d cluster.Disk) error {
	switch {
	case refuseExpired(d) != nil:
		return fmt.Errorf("there is no volume %q: it was removed, and is being erased", name)
	case d.InTrash():
		return fmt.Errorf(
			"there is no volume %q, but one in the trash: bring it back with stowage volume undelete %[1]s, or erase it with stowage volume rm --purge %[1]s",
			name)
	default:
		return fmt.Errorf(
			"the volume %q on %s is %s, so its name never means it: give it another with stowage volume undelete %s NEW_NAME, or remove it with stowage volume rm %[4]s",
			name, d.Host.Name, cluster.Describe(d).State, d.VolumeID())
	}
}

func notFound(owner framework.Owner, hosts []*cluster.Host, name string) error {
	for _, d := range cluster.Disks(hosts) {
		called := naming.Of(d.Resource)
		switch foreign := called != "" && !owner.Keeps(d.Resource); {
		case name == "" || name != called && name != d.VolumeID():
		case foreign:
			return fmt.Errorf("role %s has no volume %q, but role %s has: use --role", owner.Role, name, d.OwnerRole())
		case name != d.VolumeID():
		case called != "":
			return fmt.Errorf("there is no volume %q; that is the ID of the volume %q", name, called)
		default:
			return fmt.Errorf(
				"there is no volume %q; that is an ID, so name it first: stowage volume import NAME %[1]s", name)
		}
	}
	return fmt.Errorf("there is no volume %q%s", name, blindSpots(hosts))
}

// blindSpots is a clause for an error about something absent, if the master may not see all the disks.
func blindSpots(hosts []*cluster.Host) string {
	if len(hosts) == 0 || slices.ContainsFunc(hosts, func(h *cluster.Host) bool { return len(h.Providers) == 0 }) {
		return "; the master cannot see the disks of a provider that is down, so check stowage status"
	}
	return ""
}

// Title names a volume in a message. One that has lost its name also needs its ID.
func Title(d cluster.Disk) string {
	switch name := naming.Of(d.Resource); {
	case name == "":
		return "volume " + d.VolumeID()
	case d.SetAside() || d.InTrash():
		return "volume " + name + " (" + d.VolumeID() + ")"
	default:
		return "volume " + name
	}
}

// FormatTime gives a moment in local time, to the second.
func FormatTime(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }
