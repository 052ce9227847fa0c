package core

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
)

const restoredNote = "its spec comes from a backup or an old store, so nothing of it is stopped, updated or deleted until you apply the spec again"

// obstacle says what keeps a member from starting, however many resources there are.
func (c *Core) obstacle(m *member) string {
	home := c.home(m)
	for _, volume := range m.volumes {
		claim := c.claims[volume.Name]
		switch {
		case claim == nil && len(c.candidates(m, volume.Name)) > 0:
			return fmt.Sprintf("several volumes are named %s: remove the wrong ones with stowage volume rm --host",
				volume.Name)
		case claim == nil && volume.Size == 0:
			return "there is no volume " + volume.Name
		case claim == nil:
			if reason := c.whyNotNew(m, volume.Name); reason != "" {
				return reason
			}
		case c.whereabouts(claim) != "":
			return c.whereabouts(claim)
		case claim.Agent != home.Agent:
			return fmt.Sprintf("its volumes are on different hosts: %s on %s, and %s on %s",
				home.name, home.Host, claim.name, claim.Host)
		case c.copyOf(claim) != nil && unfit(c.copyOf(claim)) != "":
			return "the volume " + claim.name + " " + unfit(c.copyOf(claim))
		}
	}
	return c.rival(m)
}

// whyNotNew says why a volume that is nowhere in sight may not be made.
func (c *Core) whyNotNew(m *member, name string) string {
	if m.service.Restored {
		return "it gets no new volume, because " + restoredNote
	}
	if m.vouchedFor() {
		return ""
	}
	for _, disk := range c.aside[name] {
		if naming.HoldOf(disk.Resource).Reason == naming.Unconfirmed {
			return unconfirmed(name, disk.Host.Name)
		}
	}
	if len(c.Absences) > 0 {
		return fmt.Sprintf(
			"the volume %s may exist out of sight: %s; if you know that it does not, stowage apply --force makes it",
			name, listAbsences(c.Absences))
	}
	return ""
}

// rival says which other task or volume of the member may exist, if one may.
func (c *Core) rival(m *member) string {
	if len(c.lingering) > 0 {
		if task := c.lingerer(m.name, m.volumeNames()...); task != nil {
			return c.describeLingering(m, task)
		}
	}
	if agent := c.unasked(m); agent != "" {
		return fmt.Sprintf(
			"a task from before a teardown may still be stopping on %s, whose agent cannot be asked (%v); if you know that none is, use stowage apply --force",
			c.hostName(agent), c.OnAgent[agent].Err)
	}
	if unseen := c.unseenBy(m); len(unseen) > 0 {
		return fmt.Sprintf(
			"the scheduler's store is new or restored, and the member may have a task or newer data out of sight: %s; if you know that it has not, use stowage apply --force",
			listAbsences(unseen))
	}
	return ""
}

// unseenBy lists where a member may have been during the time that the store missed.
func (c *Core) unseenBy(m *member) (unseen []cluster.Absence) {
	if m.Ran || m.vouchedFor() {
		return nil
	}
	guessed := slices.ContainsFunc(c.claimsOf[m.name], func(claim *claim) bool { return claim.Basis == byName })
	for _, absence := range c.Absences {
		if slices.Contains(c.recall.Unseen, absence.AgentID) &&
			(guessed || len(m.volumes) == 0 && !c.inTouch(absence.AgentID)) {
			unseen = append(unseen, absence)
		}
	}
	return unseen
}

func listAbsences(absences []cluster.Absence) string {
	const most = 3
	var parts []string
	for _, absence := range absences[:min(len(absences), most)] {
		parts = append(parts, absence.String())
	}
	if len(absences) > most {
		parts = append(parts, fmt.Sprintf("%d more are out of reach", len(absences)-most))
	}
	return strings.Join(parts, ", and ")
}

// whereabouts says why a claim's volume cannot be used now, or is "".
func (c *Core) whereabouts(claim *claim) string {
	subject := "the volume " + claim.name
	if disk, found := c.namelessCopy(claim); found {
		return fmt.Sprintf("%s is on %s without its name: stowage volume import %s %s --host %[2]s",
			subject, disk.Host.Name, claim.name, claim.VolumeID)
	}
	if !c.available(claim) {
		return subject + " is on " + claim.Host + ", " + c.whyUnavailable(claim)
	}
	if disk := c.copyOf(claim); disk != nil {
		if naming.HoldOf(disk).Reason == naming.Filling {
			return fmt.Sprintf("%s is still being filled on %s: stowage job ls shows how far that is", subject, claim.Host)
		}
		if naming.HoldOf(disk).Reason == naming.Withheld {
			return fmt.Sprintf(
				"%s is back on %s, and is withheld until no process from before has it open: stowage doctor names that process",
				subject, claim.Host)
		}
		return ""
	}
	switch hold := c.asideAs(claim); {
	case !claim.Made || claim.Doomed || claim.touched >= c.shown:
		return ""
	case hold == naming.Unconfirmed:
		return unconfirmed(claim.name, claim.Host)
	case hold == naming.Trash || hold == naming.Delete:
		return fmt.Sprintf("%s is in the trash on %s: stowage volume undelete %s brings it back",
			subject, claim.Host, claim.name)
	case hold == naming.Superseded:
		return fmt.Sprintf(
			"%s on %s is superseded, and the one that took its name is out of sight; stowage volume undelete %s goes back to the older data",
			subject, claim.Host, claim.name)
	default:
		return fmt.Sprintf("%s is no longer on %s: it has been erased, or its pool is missing or on the move%s",
			subject, claim.Host, ifLost(claim.Member))
	}
}

func (c *Core) whyUnavailable(claim *claim) string {
	switch host := c.hostNow(claim); {
	case host == nil:
		return "which is out of reach; it is taken up again when that host or its pool is back" + ifLost(claim.Member)
	case len(host.Providers) == 0 || !c.asked.Absences || c.absent(host.ID.GetValue()):
		return "whose provider is down; it is taken up again when that is back, and stowage doctor says why it is not"
	default:
		return "whose providers do not show it; it is taken up again when its provider or pool is back, and stowage doctor may say why it is not"
	}
}

// namelessCopy finds a claim's volume among those that a provider shows with no name.
func (c *Core) namelessCopy(claim *claim) (cluster.Disk, bool) {
	disk, found := c.nameless[claim.VolumeID]
	return disk, found && claim.Made && !claim.Doomed && c.copyOf(claim) == nil && disk.Host == c.hostNow(claim)
}

func unconfirmed(volume, host string) string {
	return fmt.Sprintf(
		"the provider on %s cannot tell whose data the volume %s holds: if it is this member's, stowage volume undelete %[2]s brings it back",
		host, volume)
}

// ifLost names the override without the command itself, which would be the wrong one to paste while the data may return.
func ifLost(member string) string {
	return "; only if it is lost for good, see stowage replace --help on giving " + member + " up with --force"
}
