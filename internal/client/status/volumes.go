package status

import (
	"context"
	"fmt"
	"strings"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
)

const volumesCheck = "volumes"

func examineVolumes(ctx context.Context, c *cluster.Cluster, hosts []*cluster.Host) []Finding {
	volumes, err := c.Volumes(ctx, cluster.Disks(hosts))
	if err != nil {
		return []Finding{{Check: volumesCheck, Level: Skipped, Message: err.Error(), Remedy: "run stowage doctor again when the master answers"}}
	}
	return judgeVolumes(c.Owner, volumes)
}

// judgeVolumes finds the volumes that are sick, or that take up space without being of use.
func judgeVolumes(owner framework.Owner, volumes []cluster.Volume) []Finding {
	var findings []Finding
	placeOf := map[string]string{}
	for _, v := range volumes {
		report := func(level Level, remedy, format string, args ...any) {
			findings = append(findings, Finding{Host: v.Host, Check: volumesCheck, Level: level, Message: fmt.Sprintf(format, args...), Remedy: remedy})
		}
		role := ""
		if v.Role != owner.Role && v.Role != owner.ChildRole() {
			role = " --role " + strings.TrimSuffix(v.Role, "/volumes")
		}
		importing := func(name string) string {
			return fmt.Sprintf("stowage volume import %s %s --host %s", name, v.ID, v.Host)
		}
		switch {
		case v.State == cluster.StateIncomplete:
			report(Warning, fmt.Sprintf("repeat the command that was interrupted, or free the space with: stowage volume rm %s%s", v.Name, role),
				"%s is half made or half removed, and holds %s", v.Name, size.Format(v.Size))
		case v.State == cluster.StateImportable && v.FormerName != "":
			report(Warning, importing(v.FormerName), "%s lost its name when the provider's ID changed; its data is intact", v.FormerName)
		case v.State == cluster.StateImportable || v.State == cluster.StateUnnamed:
			report(Warning, "if nothing else uses it, name it with "+importing("NAME")+", and then use it or remove it",
				"the volume with the ID %s holds %s and has no name", v.ID, size.Format(v.Size))
		}
		if v.Health != "" && v.Health != cluster.Healthy {
			report(Error, "see stowage operation ls --failed, and "+readTheLog, "%s: %s", strings.TrimSpace(v.Name+" ("+v.ID+")"), v.Health)
		}
		if other, twice := placeOf[v.Name+role]; twice && v.Name != "" {
			report(Warning, fmt.Sprintf("remove the one that you do not need: stowage volume rm %s --host HOST --provider PROVIDER%s", v.Name, role),
				"%s of provider %s is also the name of a volume of %s", v.Name, v.Provider, other)
		}
		placeOf[v.Name+role] = "provider " + v.Provider + " on " + v.Host
	}
	if len(findings) == 0 {
		return []Finding{{Check: volumesCheck, Level: OK, Message: fmt.Sprintf("%d, none leaked or sick", len(volumes))}}
	}
	return findings
}
