package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
)

const (
	// NearlyFull is the use of a volume, in percent, that earns a warning.
	NearlyFull = 90

	volumesCheck = "volumes"
	// A provider acts on a request within a second or so, and on expired trash a minute after its time.
	requestPatience = 30 * time.Second
	erasePatience   = 5 * time.Minute
)

func examineVolumes(ctx context.Context, c *cluster.Cluster, hosts []*cluster.Host) []Finding {
	volumes, err := c.Volumes(ctx, cluster.Disks(hosts))
	if err != nil {
		return []Finding{
			{
				Check:   volumesCheck,
				Level:   Skipped,
				Message: err.Error(),
				Remedy:  "run stowage doctor again when the master answers",
			},
		}
	}
	return judgeVolumes(c.Owner, volumes, time.Now())
}

// judgeVolumes finds the volumes that are sick or stuck, or that take up space without being of use.
func judgeVolumes(owner framework.Owner, volumes []cluster.Volume, now time.Time) []Finding {
	var findings []Finding
	var unchecked, trashed int
	placeOf := map[string]string{}
	for _, v := range volumes {
		j := &judgement{Volume: v}
		if v.Role != "" && v.Role != owner.Role && v.Role != owner.ChildRole() {
			j.roleFlag = " --role " + strings.TrimSuffix(v.Role, "/volumes")
		}
		if v.Health == cluster.PluginNotReady {
			unchecked++
		}
		if v.State == cluster.StateTrash {
			trashed++
		}
		if !j.judgeHold(now) {
			j.judgeState()
			j.judgeUse()
		}
		if v.Name != "" && v.Hold.Reason == "" && v.State != cluster.StateSuperseded {
			if other, twice := placeOf[v.Name+j.roleFlag]; twice {
				j.report(
					Warning,
					fmt.Sprintf(
						"remove the one that you do not need: stowage volume rm %s --host HOST --provider PROVIDER%s",
						v.Name, j.roleFlag),
					"%s of provider %s is also the name of a volume of %s",
					v.Name,
					v.Provider,
					other,
				)
			}
			placeOf[v.Name+j.roleFlag] = "provider " + v.Provider + " on " + v.Host
		}
		findings = append(findings, j.findings...)
	}
	if unchecked > 0 {
		findings = append(findings, Finding{
			Check:   volumesCheck,
			Level:   Skipped,
			Message: fmt.Sprintf("%d cannot be used or checked while their plugin is not ready", unchecked),
			Remedy:  "mend the plugin first",
		})
	}
	if len(findings) > 0 {
		return findings
	}
	message := fmt.Sprintf("%d, none leaked or sick", len(volumes)-trashed)
	if trashed > 0 {
		message += fmt.Sprintf(", and %d in the trash", trashed)
	}
	return []Finding{{Check: volumesCheck, Level: OK, Message: message}}
}

// judgement gathers the findings of one volume.
type judgement struct {
	cluster.Volume
	// roleFlag completes a command for a volume of another role.
	roleFlag string
	findings []Finding
}

func (j *judgement) report(level Level, remedy, format string, args ...any) *Finding {
	return add(&j.findings, Finding{
		Host: j.Host, Check: volumesCheck, Level: level, Message: fmt.Sprintf(format, args...), Remedy: remedy, VolumeID: j.ID,
	})
}

// command is a volume command for this volume's role.
func (j *judgement) command(words ...string) []string {
	return slices.Concat([]string{"stowage", "volume"}, words, strings.Fields(j.roleFlag))
}

func (j *judgement) title() string { return strings.TrimSpace(j.Name + " (" + j.ID + ")") }

func (j *judgement) sick() bool {
	return j.Health != "" && j.Health != cluster.Healthy && j.Health != cluster.PluginNotReady
}

// judgeHold reports a volume that waits for its provider or for a process. It returns false for any other.
func (j *judgement) judgeHold(now time.Time) bool {
	const checkProvider = "check the provider with stowage status; one of a release without the trash ignores requests, so upgrade stowage serve on the host"
	switch hold, waited := j.Hold, now.Sub(j.Hold.Since); {
	case hold.Reason == naming.Withheld && j.sick():
		j.report(Error, "end that process; the volume then comes back by itself", "%s is withheld: %s", j.title(), j.Health)
	case hold.Reason == naming.Withheld:
		j.report(Warning, "if it stays so, run stowage doctor on the host, which names the process to end",
			"%s is withheld until no process from before has it open", j.title())
	case hold.Reason == naming.Purge && j.sick():
		j.report(Error, "end the process or mend the fault that is named; the provider keeps trying",
			"%s cannot be erased: %s", j.title(), j.Health)
	case hold.Reason == naming.Purge && waited > erasePatience:
		j.report(Warning, "zeroing a large disk can take hours; otherwise "+checkProvider, "%s is still being erased",
			j.title())
	case (hold.Reason == naming.Delete || hold.Reason.Names()) && waited > requestPatience:
		j.report(Error, checkProvider, "the request to %s %s has not been carried out", hold.Reason, j.title())
	case hold.Reason == naming.Trash && now.Sub(hold.Until) > erasePatience:
		j.report(Warning, "check the host's clock, and "+checkProvider,
			"%s is still in the trash, though its time there is up", j.title())
	default:
		return false
	}
	return true
}

// judgeUse goes by whichever is nearer to running out, bytes or inodes.
func (j *judgement) judgeUse() {
	percent, of := j.UsePercent(), "its space"
	if inodes := j.InodePercent(); inodes > percent {
		percent, of = inodes, "its inodes"
	}
	const remedy = "delete files from it, or grow it with stowage volume resize"
	grow := func(past int64) []string {
		const mebibyte = 1 << 20
		return j.command("resize", cmp.Or(j.Name, j.ID), size.Exact((past+past/2+mebibyte-1)/mebibyte*mebibyte))
	}
	switch {
	case j.Hold.Reason != "":
	case j.Used != nil && *j.Used > j.Size:
		j.report(Error, remedy+"; nothing stops it from filling the host's disk",
			"%s is a plain directory that has outgrown its size: it holds %s of %s", j.title(), size.Format(*j.Used),
			size.Format(j.Size)).run(grow(*j.Used)...)
	case percent >= 100:
		j.report(Error, remedy, "%s is full: it has used all of %s", j.title(), of).run(grow(j.Size)...)
	case percent >= NearlyFull:
		j.report(Warning, remedy, "%s has used %d%% of %s", j.title(), percent, of).run(grow(j.Size)...)
	}
}

func (j *judgement) judgeState() {
	importing := func(name string) string {
		return fmt.Sprintf("stowage volume import %s %s --host %s%s", name, j.ID, j.Host, j.roleFlag)
	}
	keepOrRemove := func(newName string) string {
		return fmt.Sprintf(
			"keep it with stowage volume undelete %s%s%s, or remove it with stowage volume rm %[1]s%[3]s",
			j.ID, newName, j.roleFlag)
	}
	switch holds := size.Format(j.Size); {
	case j.State == cluster.StateSuperseded:
		j.report(Warning, keepOrRemove(" NEW_NAME"),
			"%s is superseded by a later volume of that name; it keeps its data, holds %s and never expires", j.title(),
			holds).run(j.command("undelete", j.ID, "NEW_NAME")...)
	case j.State == cluster.StateUnconfirmed:
		j.report(Warning, "find out whose it is; then "+keepOrRemove(""),
			"%s is unconfirmed: its provider cannot tell whose data it has; it holds %s and never expires", j.title(),
			holds)
	case j.State == cluster.StateIncomplete:
		j.report(
			Warning,
			fmt.Sprintf("repeat the command that was interrupted, or undo it with: stowage volume rm %s%s",
				j.Name, j.roleFlag),
			"%s is half made or half removed, and holds %s",
			j.Name,
			holds,
		)
	case j.State == cluster.StateImportable && j.FormerName != "":
		j.report(Warning, "let its framework import it, or name it with "+importing(j.FormerName),
			"%s, another framework's volume, came back without its name when the provider's ID changed; its data is intact",
			j.FormerName).run(j.command("import", j.FormerName, j.ID, "--host", j.Host)...)
	case j.State == cluster.StateImportable || j.State == cluster.StateUnnamed:
		j.report(Warning, "if nothing else uses it, name it with "+importing("NAME")+", and then use it or remove it",
			"the volume with the ID %s holds %s and has no name", j.ID, holds).
			run(j.command("import", "NAME", j.ID, "--host", j.Host)...)
	}
	if j.sick() {
		j.report(
			Error,
			"if its filesystem is damaged: stowage volume repair "+cmp.Or(j.Name,
				j.ID)+j.roleFlag+"; otherwise see stowage operation ls --failed, and "+readTheLog,
			"%s: %s",
			j.title(),
			j.Health,
		).run(j.command("repair", cmp.Or(j.Name, j.ID))...)
	}
}
