package spec

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/stowage/stowage/internal/spec/placement"
)

const (
	// PeersFile is where in its sandbox a member finds the list of its peers.
	PeersFile = ".stowage/peers"
	// maxPeers keeps the list within what Linux passes in one variable.
	maxPeers = 256
)

// Placement says which hosts may take a set's members, and how many each.
type Placement struct {
	placement.Rule
	CountPerHost *int `json:"count_per_host,omitempty"`
}

func (p Placement) perHost() int {
	if p.CountPerHost == nil {
		return 0
	}
	return *p.CountPerHost
}

// PlacementText is the placement as the PLACEMENT column shows it.
func (s Shape) PlacementText() string {
	if s.PerHost == 0 {
		return s.Placement.String()
	}
	return fmt.Sprintf("%s;count_per_host:%d", s.Placement, s.PerHost)
}

// For is the number that the port has for a member, or 0 if any will do.
func (p Port) For(ordinal int) uint16 {
	if p.Base != 0 {
		return p.Base + uint16(ordinal)
	}
	return p.Number
}

// label is the port's name, or else one made of its position, as in PORT0.
func (p Port) label(index int) string { return cmp.Or(p.Name, "port"+strconv.Itoa(index)) }

func (s *StatefulSet) knowsPeers() bool {
	return s.Peers || slices.ContainsFunc(s.Ports, func(port Port) bool { return port.Base != 0 })
}

func (s *StatefulSet) validatePeers() error {
	if s.Placement.CountPerHost != nil && s.Placement.perHost() < 1 {
		return Faultf("placement.count_per_host", "must be at least 1: leave it out for no limit")
	}
	if s.knowsPeers() && s.Replicas > maxPeers {
		return Faultf("replicas", "must be at most %d in a set with peers or a base port", maxPeers)
	}
	span := func(port Port) (first, last int) {
		if port.Base != 0 {
			return int(port.Base), int(port.Base) + max(s.Replicas-1, 0)
		}
		return int(port.Number), int(port.Number)
	}
	for i, port := range s.Ports {
		field := fmt.Sprintf("ports[%d]", i)
		first, last := span(port)
		switch {
		case port.Base != 0 && port.Number != 0:
			return Faultf(field, "has both port and base: give one")
		case last > math.MaxUint16:
			return Faultf(field, "would give the last of %d members the port %d, above 65535", s.Replicas, last)
		}
		for j, earlier := range s.Ports[:i] {
			if from, to := span(earlier); first != 0 && first <= to && from <= last {
				return Faultf(field, "shares the port %d with ports[%d]: a base takes one port for each of the %d members",
					max(first, from), j, s.Replicas)
			}
		}
	}
	return nil
}

// Peer is what the members of a set learn of each other.
type Peer struct {
	Name string
	// Host is an IP address. It is empty until the member has been placed.
	Host string
	// Ports leaves out those that have no number yet.
	Ports []Port
}

// Peer describes a member. The numbers are those of its task, if it has one.
func (s Service) Peer(ordinal int, host string, numbers []uint16) Peer {
	peer, ports := Peer{Name: MemberName(s.Name(), ordinal), Host: host}, s.StatefulSet.Ports
	for i, port := range ports {
		number := port.For(ordinal)
		if len(numbers) == len(ports) {
			number = numbers[i]
		}
		if number != 0 {
			peer.Ports = append(peer.Ports, Port{Name: port.label(i), Number: number})
		}
	}
	return peer
}

// PeerList is the content of PeersFile: a line such as "db-0 10.0.0.7 sql=31432" for each member.
func PeerList(peers []Peer) string {
	var list strings.Builder
	for _, peer := range peers {
		list.WriteString(peer.Name + " " + cmp.Or(peer.Host, "-"))
		for _, port := range peer.Ports {
			fmt.Fprintf(&list, " %s=%d", port.Name, port.Number)
		}
		list.WriteByte('\n')
	}
	return list.String()
}

func (s *StatefulSet) peerVariables(launch Launch) map[string]string {
	if !s.knowsPeers() {
		return nil
	}
	addresses := map[string][]string{}
	for _, peer := range launch.Peers {
		for _, port := range peer.Ports {
			if peer.Host != "" {
				address := net.JoinHostPort(peer.Host, strconv.Itoa(int(port.Number)))
				addresses[port.Name] = append(addresses[port.Name], peer.Name+"="+address)
			}
		}
	}
	variables := map[string]string{
		"STOWAGE_HOST":  launch.Address,
		"STOWAGE_PEERS": strings.TrimSuffix(PeerList(launch.Peers), "\n"),
	}
	for i, port := range s.Ports {
		variables["STOWAGE_PEERS_"+variableSuffix(port.label(i))] = strings.Join(addresses[port.label(i)], ",")
	}
	return variables
}

// writePeers is shell code that makes PeersFile before the command starts, unless the scheduler has sent a newer one.
func (s *StatefulSet) writePeers() string {
	if !s.knowsPeers() {
		return ""
	}
	return fmt.Sprintf(`(cd "$MESOS_SANDBOX" && command -p mkdir -p %s && set -C && `+
		`printf '%%s\n' "$STOWAGE_PEERS" >%s) 2>/dev/null; `, path.Dir(PeersFile), PeersFile)
}
