package spec

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/stowage/stowage/internal/spec/nfsspec"
	"github.com/stowage/stowage/internal/spec/placement"
)

// FrameworkName is the scheduler's name on the master. Mesos-DNS serves a task under <discovery name>.<framework name>.mesos.
const FrameworkName = "stowage"

// MemberName is the name of a member's task and host: db-0.
func MemberName(service string, ordinal int) string { return service + "-" + strconv.Itoa(ordinal) }

// SplitMember is the reverse of MemberName.
func SplitMember(name string) (service string, ordinal int, ok bool) {
	cut := strings.LastIndexByte(name, '-')
	ordinal, err := strconv.Atoi(name[cut+1:])
	if cut < 1 || err != nil || ordinal >= MaxReplicas || MemberName(name[:cut], ordinal) != name {
		return "", 0, false
	}
	return name[:cut], ordinal, true
}

// VolumeName is the name of the volume that a template gives a member: data-db-0.
func VolumeName(template, set string, ordinal int) string {
	return template + "-" + MemberName(set, ordinal)
}

// MayBeMembersVolume reports whether a name has the form that VolumeName gives.
func MayBeMembersVolume(name string) bool {
	stem, _, numbered := SplitMember(name)
	return numbered && strings.Contains(strings.Trim(stem, "-"), "-")
}

func discoveryName(service, serviceName string, ordinal int) string {
	return MemberName(service, ordinal) + "." + cmp.Or(serviceName, service)
}

func identityVariables(service, serviceName string, ordinal int, ports []Port, numbers []uint16) map[string]string {
	variables := map[string]string{
		"STOWAGE_SET":     service,
		"STOWAGE_ORDINAL": strconv.Itoa(ordinal),
		"STOWAGE_NAME":    MemberName(service, ordinal),
		"STOWAGE_FQDN":    discoveryName(service, serviceName, ordinal) + "." + FrameworkName + ".mesos",
	}
	for i, port := range ports {
		number := strconv.Itoa(int(numbers[i]))
		variables["PORT"+strconv.Itoa(i)] = number
		if port.Name != "" {
			variables["PORT_"+variableSuffix(port.Name)] = number
		}
	}
	return variables
}

func variableSuffix(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }

// Revision sums up the parts of a spec that only a restart can change. It outlives
// upgrades of Stowage, so a new field must leave the JSON of older specs as it is.
func (s Service) Revision() string {
	if s.NFS != nil {
		server := *s.NFS
		server.Exports, server.Placement, server.MinReady = nil, placement.Rule{}, nil
		return digest(server, nfsspec.WithoutRules(s.NFS.exports()))
	}
	set := s.asFirstSized()
	set.Replicas, set.Order, set.Retention, set.MinReady = 0, "", Retention{}, nil
	if len(set.Templates) > 0 {
		// A member stays with its volumes, so a restart could not move it.
		set.Placement = Placement{}
	}
	if len(s.SecretVersions) > 0 {
		return digest(set, s.SecretVersions)
	}
	return digest(set)
}

// Hash labels a task with its identity and its revision. A task with another hash has drifted.
func Hash(member, revision string) string { return digest(member, revision) }

func digest(parts ...any) string {
	encoded, _ := json.Marshal(parts) // a valid spec always has a JSON form
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:8])
}
