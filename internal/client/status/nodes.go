package status

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/spec/placement"
)

// nodeServices gathers the daemons that hosts run. Each name has a dot, which that of a set cannot have.
type nodeServices map[string]*Service

// Nodes describes the providers and their plugins.
func Nodes(surveys []Survey) []Service {
	services := nodeServices{}
	for _, survey := range surveys {
		rows := survey.Providers()
		for _, row := range rows {
			// A row without a name is a trouble of the host, which stands for its providers only if none is known.
			if row.Name != "" || rows[0].Name == "" && row.Reason == rows[0].Reason {
				services.addProvider(survey, row)
			}
		}
	}
	var list []Service
	for _, name := range slices.Sorted(maps.Keys(services)) {
		service := services[name]
		var hosts []string
		for _, daemon := range service.Daemons {
			hosts = append(hosts, daemon.Host)
		}
		service.Placement = placement.Rule{Hosts: slices.Compact(hosts)}.String()
		list = append(list, *service)
	}
	return list
}

func (n nodeServices) addProvider(survey Survey, row Provider) {
	provider := Daemon{Host: row.Host, Status: schedulerapi.Running, Reason: row.Reason, Version: row.Version}
	known := survey.Node.Greeting.Providers
	if i := slices.IndexFunc(known, func(p node.Provider) bool {
		return p.Type == row.Type && p.Name == row.Name
	}); i >= 0 {
		provider.Started = known[i].Started
	}
	switch {
	case row.Ready:
	case !survey.Host.Connected:
		provider.Status = schedulerapi.Unreachable
	case row.State == Unknown:
		provider.Status = Unknown
	case survey.NodeErr != nil || row.Name == "":
		provider.Status = Down
	default:
		provider.Status = schedulerapi.Unhealthy
	}
	n.add(KindProvider, "provider."+cmp.Or(row.Name, "unknown"), row.Host, provider)

	plugin := Daemon{Host: row.Host, Status: Unknown, Reason: "only the host's admin API can tell"}
	pluginType := ""
	if i := slices.IndexFunc(survey.Host.Providers, func(p *cluster.Provider) bool {
		return p.Info.GetId().GetValue() == row.ID
	}); i >= 0 {
		pluginType = survey.Host.Providers[i].Info.GetStorage().GetPlugin().GetType()
	}
	if p := row.Plugin; p != nil {
		pluginType, plugin.Status, plugin.Reason, plugin.Version = cmp.Or(pluginType, p.Type), Down, p.Reason, p.Version
		if p.Ready {
			plugin.Status = schedulerapi.Running
		}
	}
	if pluginType != "" {
		n.add(KindPlugin, "plugin."+pluginType, row.Name+"."+row.Host, plugin)
	}
}

func (n nodeServices) add(kind, name, instance string, daemon Daemon) {
	if n[name] == nil {
		n[name] = &Service{Name: name, Kind: kind}
	}
	service := n[name]
	daemon.Name = name + "." + instance
	service.Size++
	service.Created = earliest(service.Created, daemon.Started)
	service.add(daemon)
}

func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// DriveGroups describes drive groups. They have no daemons: what is counted is their devices.
func DriveGroups(groups []deviceapi.Group) []Service {
	var services []Service
	for _, group := range groups {
		services = append(services, Service{
			Name: group.Spec.Name, Kind: KindDriveGroup, Running: group.Serving, Size: group.Claimed,
			Created: group.Created, Placement: group.Spec.Placement.String(), Spec: group.Spec,
		})
	}
	return services
}
