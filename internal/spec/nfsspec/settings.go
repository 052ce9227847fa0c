// Package nfsspec holds the settings that an NFS server's task is given, and checks them.
package nfsspec

import (
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"
)

// SettingsVariable is the environment variable in which a server's task gets its Settings, as JSON.
const SettingsVariable = "STOWAGE_NFS"

// Format is the version of Settings and Update. A scheduler and its tasks may be different builds.
const Format = 1

// maxGrace is Ganesha's bound on the grace period, in seconds.
const maxGrace = 180

// Settings is all that a server's task is told.
type Settings struct {
	Format       int      `json:"format"`
	Name         string   `json:"name"`
	Role         string   `json:"role,omitempty"`
	Bind         string   `json:"bind,omitempty"`
	Port         uint16   `json:"port"`
	LogLevel     string   `json:"logLevel"`
	GraceSeconds int      `json:"graceSeconds"`
	Exports      []Export `json:"exports"`

	// Control is where the task listens for an Update, which Key must have signed for this Task.
	Control string `json:"control,omitempty"`
	Key     []byte `json:"key,omitempty"`
	Task    string `json:"task,omitempty"`
	// Generation counts the changes that Exports has been through.
	Generation uint64 `json:"generation"`
}

// Export is one volume, shared whole.
type Export struct {
	ID     uint16 `json:"id"`
	Volume string `json:"volume"`
	// Path is where clients find it.
	Path    string `json:"path"`
	Clients []Rule `json:"clients,omitempty"`
}

// Rule says what some clients may do. Of the rules that match a client, the first counts.
type Rule struct {
	Addresses []string `json:"addresses"`
	Access    string   `json:"access"`
	Squash    string   `json:"squash,omitempty"`
}

// Each of these maps a word of a spec to Ganesha's, so that no such word is ever copied into its configuration.
var (
	accessTypes = map[string]string{"rw": "RW", "ro": "RO", "none": "None"}
	squashTypes = map[string]string{"": "Root_Squash", "root": "Root_Squash", "all": "All_Squash", "none": "No_Root_Squash"}
	logLevels   = map[string]string{
		"error": "NIV_CRIT",
		"warn":  "NIV_WARN",
		"event": "NIV_EVENT",
		"info":  "NIV_INFO",
		"debug": "NIV_DEBUG",
	}
)

// GaneshaAccess is the rule's Access_Type.
func (r Rule) GaneshaAccess() string { return accessTypes[r.Access] }

// GaneshaSquash is the rule's Squash.
func (r Rule) GaneshaSquash() string { return squashTypes[r.Squash] }

// GaneshaLogLevel is the value of Ganesha's flag -N.
func (s Settings) GaneshaLogLevel() string { return logLevels[s.LogLevel] }

var (
	plainName  = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	exportPath = regexp.MustCompile(`^(/[A-Za-z0-9._-]+)+$`)
)

const maxPathBytes = 255

// FieldError is a fault at one place in Settings, named as in a spec: exports[0].path.
type FieldError struct {
	Field string
	Err   error
}

func (e *FieldError) Error() string { return e.Field + ": " + e.Err.Error() }

func faultAt(field, format string, args ...any) error {
	return &FieldError{Field: field, Err: fmt.Errorf(format, args...)}
}

// DefaultID derives an export's ID from its volume's name. The ID is part of every
// file handle, so it must depend neither on the order of exports nor on any stored state.
func DefaultID(volume string) uint16 {
	hash := fnv.New32a()
	hash.Write([]byte(volume))
	return uint16(hash.Sum32()%math.MaxUint16) + 1
}

// VolumePath is where a volume appears in the task's sandbox.
func VolumePath(volume string) string { return "volume-" + volume }

// Validate refuses whatever Ganesha would refuse, or read in another way than was meant.
func (s Settings) Validate() error {
	switch {
	case s.Format != Format:
		return faultAt("format",
			"is %d, and this stowage reads %d: install the scheduler's version on this host", s.Format, Format)
	case !plainName.MatchString(s.Name):
		return faultAt("name", "%q is not a server's name", s.Name)
	case logLevels[s.LogLevel] == "":
		return faultAt("logLevel", "%q is not error, warn, event, info or debug", s.LogLevel)
	case s.GraceSeconds < 0 || s.GraceSeconds > maxGrace:
		return faultAt("gracePeriod", "must be from 0 to %d seconds", maxGrace)
	case len(s.Exports) == 0:
		return faultAt("exports", "must list at least one volume")
	}
	if address, err := netip.ParseAddr(s.Bind); s.Bind != "" && (err != nil || address.Zone() != "") {
		return faultAt("bind", "%q is not an IP address", s.Bind)
	}
	for i, export := range s.Exports {
		if err := export.validate(fmt.Sprintf("exports[%d]", i), s.Exports[:i]); err != nil {
			return err
		}
	}
	return nil
}

func (e Export) validate(field string, earlier []Export) error {
	switch {
	case !plainName.MatchString(e.Volume):
		return faultAt(field+".volume", "%q is not a volume's name", e.Volume)
	case e.ID == 0:
		return faultAt(field+".id", "must be from 1 to %d", math.MaxUint16)
	case !exportPath.MatchString(e.Path) || path.Clean(e.Path) != e.Path || len(e.Path) > maxPathBytes:
		return faultAt(field+".path",
			"%q is not a path like /media: below /, at most %d bytes, of letters, digits, '.', '_' and '-'", e.Path,
			maxPathBytes)
	}
	for _, other := range earlier {
		switch {
		case other.Volume == e.Volume:
			return faultAt(field+".volume", "%s is exported twice", e.Volume)
		case strings.HasPrefix(e.Path+"/", other.Path+"/") || strings.HasPrefix(other.Path, e.Path+"/"):
			return faultAt(field+".path", "%s overlaps %s, the path of %s", e.Path, other.Path, other.Volume)
		case other.ID == e.ID:
			return faultAt(field, "%s and %s both have the export ID %d: give the newer one an id of its own",
				other.Volume, e.Volume, e.ID)
		}
	}
	for i, rule := range e.Clients {
		if err := rule.validate(fmt.Sprintf("%s.clients[%d]", field, i)); err != nil {
			return err
		}
	}
	return nil
}

func (r Rule) validate(field string) error {
	switch {
	case len(r.Addresses) == 0:
		return faultAt(field, `needs addresses; "*" means every client`)
	case r.Access == "":
		return faultAt(field, "needs access: rw, ro or none")
	case accessTypes[r.Access] == "":
		return faultAt(field+".access", "%q is not rw, ro or none", r.Access)
	case squashTypes[r.Squash] == "":
		return faultAt(field+".squash", "%q is not root, all or none", r.Squash)
	}
	for i, address := range r.Addresses {
		if _, err := clientPatterns(address); err != nil {
			return faultAt(fmt.Sprintf("%s.addresses[%d]", field, i), "%q %w", address, err)
		}
	}
	return nil
}

// Patterns are the addresses of a valid rule.
func (r Rule) Patterns() []string {
	var all []string
	for _, address := range r.Addresses {
		patterns, _ := clientPatterns(address)
		all = append(all, patterns...)
	}
	return all
}

// clientPatterns spells an address as Ganesha's Clients key takes it. A host name is
// refused: Ganesha resolves it once, and drops the whole export if that fails.
func clientPatterns(address string) ([]string, error) {
	if address == "*" {
		return []string{"*"}, nil
	}
	if ip, err := netip.ParseAddr(address); err == nil && ip.Zone() == "" {
		if ip = ip.Unmap(); ip.IsUnspecified() {
			return nil, errors.New(`is no client's address: "*" means every client`)
		}
		return []string{ip.String()}, nil
	}
	network, err := netip.ParsePrefix(address)
	switch {
	case err != nil || network.Addr().Is4In6():
		return nil, errors.New(`is not an IP address, a network like 10.0.0.0/24, or "*"`)
	case network != network.Masked():
		return nil, fmt.Errorf("is ambiguous: write %s for the network, or %s for the host",
			network.Masked(), network.Addr())
	case network.IsSingleIP():
		return clientPatterns(network.Addr().String())
	case network.Bits() == 0 && network.Addr().Is4():
		// Ganesha's grammar has no prefix of length 0.
		return []string{"0.0.0.0/1", "128.0.0.0/1"}, nil
	case network.Bits() == 0:
		return []string{"::/1", "8000::/1"}, nil
	case network.Bits() > 99:
		return nil, errors.New(
			"has a prefix of three digits, which Ganesha cannot read: list the addresses, or use /99 or less")
	}
	return []string{network.String()}, nil
}

// WithoutRules returns the part of exports that only a restart can change, in a fixed order.
func WithoutRules(exports []Export) []Export {
	bare := make([]Export, len(exports))
	for i, export := range exports {
		bare[i] = Export{ID: export.ID, Volume: export.Volume, Path: export.Path}
	}
	slices.SortFunc(bare, func(a, b Export) int { return strings.Compare(a.Volume, b.Volume) })
	return bare
}

// LocalAddress is where a program on the server's host reaches it.
func (s Settings) LocalAddress() string {
	address, err := netip.ParseAddr(s.Bind)
	if err != nil || address.IsUnspecified() {
		address = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.AddrPortFrom(address, s.Port).String()
}
