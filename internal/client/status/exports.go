package status

import (
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/spec/nfsspec"
)

// Export is one row of stowage export ls.
type Export struct {
	Server string `json:"server"`
	Volume string `json:"volume"`
	Path   string `json:"path"`
	ID     uint16 `json:"id"`
	// Host, Port and Mount are empty until the server has been placed.
	Host    string         `json:"host"`
	Port    uint16         `json:"port"`
	Status  string         `json:"status"`
	Clients []nfsspec.Rule `json:"clients"`
	Mount   string         `json:"mount"`
}

// Exports lists what the NFS servers among the services share.
func Exports(services []schedulerapi.Service) []Export {
	var exports []Export
	for _, service := range services {
		if service.Spec == nil || service.Spec.NFS == nil || len(service.Members) == 0 {
			continue
		}
		settings, server := service.Spec.NFS.Settings(), service.Members[0]
		for _, shared := range settings.Exports {
			export := Export{
				Server: service.Name, Volume: shared.Volume, Path: shared.Path, ID: shared.ID, Host: server.Host,
				Status: server.Status, Clients: append([]nfsspec.Rule{}, shared.Clients...),
			}
			if len(server.Ports) > 0 && server.Host != "" {
				export.Port = server.Ports[0]
				export.Mount = fmt.Sprintf("mount -t nfs4 -o port=%d %s:%s /mnt/%s",
					export.Port, mountHost(settings.Bind, server.Host), export.Path, export.Volume)
			}
			exports = append(exports, export)
		}
	}
	return exports
}

func mountHost(bind, host string) string {
	if address, err := netip.ParseAddr(bind); err == nil && !address.IsUnspecified() {
		host = address.String()
	} else if name, _, err := net.SplitHostPort(host); err == nil {
		// Agents that share a hostname are told apart by their own ports.
		host = name
	}
	if strings.Contains(host, ":") {
		return "[" + host + "]"
	}
	return host
}
