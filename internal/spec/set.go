package spec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/base/size"
)

// Kubernetes' words for the order of starts and stops, and for what becomes of volumes.
const (
	orderedReady = "OrderedReady"
	parallel     = "Parallel"
	retain       = "Retain"
	remove       = "Delete"
)

// StatefulSet is a number of members, each with a name and volumes of its own.
type StatefulSet struct {
	Kind           string            `json:"kind"`
	Name           string            `json:"name"`
	Replicas       int               `json:"replicas"`
	Command        string            `json:"command,omitempty"`
	Image          string            `json:"image,omitempty"`
	Env            map[string]string `json:"env,omitempty"`
	Secrets        []SecretUse       `json:"secrets,omitempty"`
	Files          []File            `json:"files,omitempty"`
	User           string            `json:"user,omitempty"`
	CPUs           CPUs              `json:"cpus"`
	Mem            size.Bytes        `json:"mem"`
	Ports          []Port            `json:"ports,omitempty"`
	HealthCheck    *HealthCheck      `json:"healthCheck,omitempty"`
	ReadinessCheck *HealthCheck      `json:"readinessCheck,omitempty"`
	Placement      Placement         `json:"placement,omitzero"`
	Peers          bool              `json:"peers,omitempty"`
	ServiceName    string            `json:"serviceName,omitempty"`
	Order          string            `json:"podManagementPolicy,omitempty"`
	MinReady       *Seconds          `json:"minReadySeconds,omitempty"`
	StopGrace      *Duration         `json:"terminationGracePeriod,omitempty"`
	Templates      []ClaimTemplate   `json:"volumeClaimTemplates,omitempty"`
	Retention      Retention         `json:"persistentVolumeClaimRetentionPolicy,omitzero"`
}

// ClaimTemplate gives each member one volume.
type ClaimTemplate struct {
	Name     string     `json:"name"`
	Size     size.Bytes `json:"size"`
	Path     string     `json:"path"`
	Profile  string     `json:"profile,omitempty"`
	AutoGrow *AutoGrow  `json:"autoGrow,omitempty"`
}

// Retention says, with Retain or Delete, what becomes of the volumes of members that are no longer wanted.
type Retention struct {
	WhenScaled  string `json:"whenScaled,omitempty"`
	WhenDeleted string `json:"whenDeleted,omitempty"`
}

// Port is a host port that each member holds. Without a number, any offered one will do.
type Port struct {
	Name   string `json:"name,omitempty"`
	Number uint16 `json:"port,omitempty"`
	// Base is the number for member 0. Each further member has the next.
	Base uint16 `json:"base,omitempty"`
}

// UnmarshalText reads the short forms of a port: its number alone, or its name alone.
func (p *Port) UnmarshalText(text []byte) error {
	if len(text) == 0 || text[0] < '0' || text[0] > '9' {
		p.Name = string(text)
		return nil
	}
	return readPort(json.Number(text), &p.Number)
}

func (p *Port) UnmarshalJSON(data []byte) error {
	written := struct {
		Name string      `json:"name"`
		Port json.Number `json:"port"`
		Base json.Number `json:"base"`
	}{Port: "0"}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&written) != nil {
		return fmt.Errorf("%s is not a port: write a name, a number, {name: sql, port: 31432} or {name: sql, base: 31432}", data)
	}
	p.Name = written.Name
	if written.Base != "" && (readPort(written.Base, &p.Base) != nil || p.Base == 0) {
		return fmt.Errorf("the base %s is not a port from 1 to 65535", written.Base)
	}
	return readPort(written.Port, &p.Number)
}

func readPort(text json.Number, port *uint16) error {
	number, err := text.Float64()
	if err != nil || number < 0 || number > math.MaxUint16 || number != math.Trunc(number) {
		return fmt.Errorf("%s is not a port from 1 to 65535", text)
	}
	*port = uint16(number)
	return nil
}

func defaultStatefulSet() *StatefulSet {
	return &StatefulSet{Replicas: 1, CPUs: 0.1, Mem: 64 << 20}
}

func (s *StatefulSet) normalize() {
	s.Kind = KindStatefulSet
	s.normalizeProvisions()
	s.Order = oneOf(s.Order, orderedReady, parallel)
	s.Retention.WhenScaled = oneOf(s.Retention.WhenScaled, retain, remove)
	s.Retention.WhenDeleted = oneOf(s.Retention.WhenDeleted, retain, remove)
	for i, template := range s.Templates {
		if !strings.Contains(template.Path, "..") {
			s.Templates[i].Path = path.Clean(cmp.Or(template.Path, template.Name))
		}
	}
}

// oneOf mends the case of a word that is among the choices.
func oneOf(word string, choices ...string) string {
	for _, choice := range choices {
		if strings.EqualFold(word, choice) {
			return choice
		}
	}
	return word
}

func (s *StatefulSet) shape() Shape {
	var startGrace time.Duration
	for _, check := range []*HealthCheck{s.HealthCheck, s.ReadinessCheck} {
		if check != nil {
			startGrace = max(startGrace, check.GracePeriod.or(0))
		}
	}
	return Shape{
		Kind: KindStatefulSet, Name: s.Name, Replicas: s.Replicas, Parallel: s.Order == parallel,
		Placement: s.Placement.Rule, PerHost: s.Placement.perHost(), Peers: s.knowsPeers(),
		CPUs: float64(s.CPUs), Mem: s.Mem, Ports: s.Ports,
		MinReady: minReady(s.MinReady), StartGrace: startGrace,
		DeleteWhenScaled: s.Retention.WhenScaled == remove, DeleteWhenRemoved: s.Retention.WhenDeleted == remove,
	}
}

func (s *StatefulSet) volumes(ordinal int) []Volume {
	volumes := make([]Volume, len(s.Templates))
	for i, template := range s.Templates {
		volumes[i] = Volume{
			Name:     VolumeName(template.Name, s.Name, ordinal),
			Size:     template.Size,
			Profile:  template.Profile,
			AutoGrow: template.AutoGrow,
			Path:     template.sandboxName(),
			Field:    fmt.Sprintf("volumeClaimTemplates[%d]", i),
		}
	}
	return volumes
}

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	userName     = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.@-]*\$?$`)
	imageName    = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$`)
	sandboxEntry = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)
)

func (s *StatefulSet) validate() error {
	if err := validateCommon(s.Name, s.CPUs, s.Mem, s.Placement.Rule); err != nil {
		return err
	}
	switch {
	case s.Replicas < 0 || s.Replicas > MaxReplicas:
		return Faultf("replicas", "must be from 0 to %d", MaxReplicas)
	case strings.TrimSpace(s.Command) == "" && s.Image == "":
		return Faultf("command", "is required, unless an image has an entry point")
	case s.Image != "" && !imageName.MatchString(s.Image):
		return Faultf("image", "%q is not the name of an image", s.Image)
	case s.User != "" && !userName.MatchString(s.User):
		return Faultf("user", "%q is not the name of a user", s.User)
	case s.ServiceName != "" && !dnsLabel.MatchString(s.ServiceName):
		return Faultf("serviceName", "%q %s", s.ServiceName, notALabel)
	case !slices.Contains([]string{"", orderedReady, parallel}, s.Order):
		return Faultf("podManagementPolicy", "%q is not %s or %s", s.Order, orderedReady, parallel)
	case s.StopGrace.or(0) > 24*time.Hour:
		return Faultf("terminationGracePeriod", "must be at most 24h")
	}
	return cmp.Or(
		validateText("command", s.Command),
		validateRetention("whenScaled", s.Retention.WhenScaled),
		validateRetention("whenDeleted", s.Retention.WhenDeleted),
		s.validateEnv(), s.validatePorts(), s.validatePeers(), s.validateChecks(), s.validateTemplates(),
		s.validateProvisions())
}

func validateRetention(key, value string) error {
	if !slices.Contains([]string{"", retain, remove}, value) {
		return Faultf("persistentVolumeClaimRetentionPolicy."+key, "%q is not %s or %s", value, retain, remove)
	}
	return nil
}

func (s *StatefulSet) validateEnv() error {
	own := identityVariables(s.Name, s.Name, 0, s.Ports, make([]uint16, len(s.Ports)))
	maps.Copy(own, s.peerVariables(Launch{}))
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		if !variableName.MatchString(name) {
			return Faultf("env."+name, "%q is not the name of a variable", name)
		}
		if _, taken := own[name]; taken {
			return Faultf("env."+name, "%s is set by Stowage for each member", name)
		}
		if s.Env[name] == hiddenValue {
			return Faultf("env."+name, "the value was hidden from a read-only token: export the spec with the admin token")
		}
		if err := validateText("env."+name, s.Env[name]); err != nil {
			return err
		}
	}
	return nil
}

func (s *StatefulSet) validatePorts() error {
	if len(s.Ports) > maxListed {
		return Faultf("ports", "has more than %d entries", maxListed)
	}
	for i, port := range s.Ports {
		field := fmt.Sprintf("ports[%d]", i)
		if port.Name != "" && !dnsLabel.MatchString(port.Name) {
			return Faultf(field, "%q %s", port.Name, notALabel)
		}
		for _, earlier := range s.Ports[:i] {
			if port.Name != "" && port.Name == earlier.Name || port.Number != 0 && port.Number == earlier.Number {
				return Faultf(field, "repeats the name or the number of an earlier port")
			}
		}
	}
	return nil
}

func (s *StatefulSet) validateTemplates() error {
	if len(s.Templates) > maxListed {
		return Faultf("volumeClaimTemplates", "has more than %d entries", maxListed)
	}
	for i, template := range s.Templates {
		field := fmt.Sprintf("volumeClaimTemplates[%d]", i)
		switch {
		case template.Name == "":
			return Faultf(field, "needs a name")
		case !dnsLabel.MatchString(template.Name):
			return Faultf(field+".name", "%q %s", template.Name, notALabel)
		case template.Size <= 0:
			return Faultf(field+".size", "is required, such as 1GiB")
		case template.Size > maxBytes:
			return Faultf(field+".size", "must be at most %s", maxBytes)
		}
		if err := cmp.Or(s.validatePath(field+".path", template.Path), template.AutoGrow.validate(field+".autoGrow", template.Size)); err != nil {
			return err
		}
		for _, earlier := range s.Templates[:i] {
			if earlier.Name == template.Name {
				return Faultf(field+".name", "%s is the name of an earlier template", template.Name)
			}
			if earlier.Path == template.Path {
				return Faultf(field+".path", "%s is the path of the template %s", template.Path, earlier.Name)
			}
		}
	}
	return nil
}
