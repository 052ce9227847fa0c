package drivegroup

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
)

// Selector chooses among a host's available devices.
type Selector struct {
	Paths            []Path `json:"paths,omitempty"`
	Model            string `json:"model,omitempty"`
	Vendor           string `json:"vendor,omitempty"`
	Rotational       *Flag  `json:"rotational,omitempty"`
	Size             string `json:"size,omitempty"`
	DeviceFilter     string `json:"deviceFilter,omitempty"`
	DevicePathFilter string `json:"devicePathFilter,omitempty"`
	All              Flag   `json:"all,omitempty"`
	UseAllDevices    bool   `json:"useAllDevices,omitempty"`
	// Limit counts the devices that the group already has on the host, missing ones too.
	Limit       *int   `json:"limit,omitempty"`
	FilterLogic string `json:"filter_logic,omitempty"`
}

// Flag is true or false, which Ceph also writes as 1 or 0.
type Flag bool

func (f *Flag) UnmarshalJSON(data []byte) error {
	switch strings.ToLower(strings.Trim(string(data), `"`)) {
	case "1", "true", "yes":
		*f = true
	case "0", "false", "no":
		*f = false
	default:
		return errors.New("must be true, false, 1 or 0")
	}
	return nil
}

// Path names one device. Ceph also writes it as a mapping with the key "path".
type Path string

func (p *Path) UnmarshalJSON(data []byte) error {
	var long struct{ Path string }
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if json.Unmarshal(data, &long.Path) != nil && decoder.Decode(&long) != nil {
		return errors.New("must be a device's path, or a mapping with no other key than path")
	}
	*p = Path(long.Path)
	return nil
}

func (s *Selector) normalise() {
	if s.FilterLogic = strings.ToUpper(s.FilterLogic); s.FilterLogic == "AND" {
		s.FilterLogic = ""
	}
	s.All, s.UseAllDevices = s.All || Flag(s.UseAllDevices), false
}

// vetPatterns refuses the wildcards of a shell, which mean something else or nothing in a selector.
func (s Selector) vetPatterns() *fieldError {
	if err := VetNameFilter(s.DeviceFilter); err != nil {
		return fault("devices.deviceFilter", "%v", err)
	}
	if err := vetFilter(s.DevicePathFilter, ""); err != nil {
		return fault("devices.devicePathFilter", "%v", err)
	}
	const substring = "is a substring, and takes no wildcard: leave out the *"
	switch {
	case strings.Contains(s.Model, "*"):
		return fault("devices.model", substring)
	case strings.Contains(s.Vendor, "*"):
		return fault("devices.vendor", substring)
	case slices.ContainsFunc(s.Paths, func(p Path) bool { return strings.ContainsAny(string(p), "*?[{") }):
		return fault("devices.paths", "takes no wildcard: list each device, or use devicePathFilter")
	}
	return nil
}

func (s Selector) check() *fieldError {
	if err := s.vetPatterns(); err != nil {
		return err
	}
	filters, err := s.filters()
	switch {
	case err != nil:
		return err
	case s.DeviceFilter != "" && s.DevicePathFilter != "":
		return fault("devices.devicePathFilter", "cannot go together with deviceFilter: Rook would ignore it")
	case s.FilterLogic != "" && s.FilterLogic != "OR":
		return fault("devices.filter_logic", "%.20q is neither AND nor OR", s.FilterLogic)
	case s.Limit != nil && *s.Limit < 1:
		return fault("devices.limit", "must be at least 1: leave it out for no limit")
	case slices.Contains(s.Paths, "") || s.Paths != nil && len(s.Paths) == 0:
		return fault("devices.paths", "is empty, or has an empty path")
	case bool(s.All) && len(filters)+len(s.Paths) > 0:
		return fault("devices", "all or useAllDevices cannot go together with paths or filters")
	case len(s.Paths) > 0 && len(filters) > 0:
		return fault("devices.paths", "cannot go together with filters")
	case !bool(s.All) && len(filters)+len(s.Paths) == 0:
		return fault("devices", "selects nothing: give paths or a filter, or all: true for every blank disk")
	}
	return nil
}

// Facts is what a selector may ask of a device.
type Facts struct {
	Name, ID string
	// Paths are its node and its links.
	Paths         []string
	Model, Vendor string
	Rotational    bool
	Bytes         int64
}

func (s Selector) filters() (filters []func(Facts) bool, _ *fieldError) {
	if s.Model != "" {
		filters = append(filters, func(f Facts) bool { return strings.Contains(f.Model, s.Model) })
	}
	if s.Vendor != "" {
		filters = append(filters, func(f Facts) bool { return strings.Contains(f.Vendor, s.Vendor) })
	}
	if s.Rotational != nil {
		filters = append(filters, func(f Facts) bool { return f.Rotational == bool(*s.Rotational) })
	}
	if s.Size != "" {
		low, high, err := parseRange(s.Size)
		if err != nil {
			return nil, fault("devices.size", "%v", err)
		}
		filters = append(filters, func(f Facts) bool { return low <= f.Bytes && f.Bytes <= high })
	}
	if s.DeviceFilter != "" {
		pattern, err := regexp.Compile(s.DeviceFilter)
		if err != nil {
			return nil, fault("devices.deviceFilter", "%v", err)
		}
		filters = append(filters, func(f Facts) bool { return pattern.MatchString(f.Name) })
	}
	if s.DevicePathFilter != "" {
		pattern, err := regexp.Compile(s.DevicePathFilter)
		if err != nil {
			return nil, fault("devices.devicePathFilter", "%v", err)
		}
		filters = append(filters, func(f Facts) bool { return slices.ContainsFunc(f.Paths, pattern.MatchString) })
	}
	return filters, nil
}

// Named reports whether a kernel name, a stable ID, a node or a link means this device.
func (f Facts) Named(name string) bool {
	return name != "" && (name == f.Name || name == f.ID || slices.Contains(f.Paths, name))
}

// Selects reports whether the selector wants a device and, if it names the device, by which of its paths.
func (s Selector) Selects(f Facts) (by string, selected bool) {
	for _, path := range s.Paths {
		if f.Named(string(path)) {
			return string(path), true
		}
	}
	filters, err := s.filters()
	if err != nil || len(filters) == 0 {
		return "", err == nil && bool(s.All)
	}
	decisive := s.FilterLogic == "OR"
	for _, passes := range filters {
		if passes(f) == decisive {
			return "", decisive
		}
	}
	return "", !decisive
}
