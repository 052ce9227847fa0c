package spec

import (
	"regexp"
	"strings"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/spec/placement"
)

const (
	// MaxReplicas bounds a set, and with it the length of a member's name.
	MaxReplicas = 10000
	// A member's name is a host name, which has at most 63 characters.
	maxNameLength = 63
	maxListed     = 64
	maxBytes      = size.Bytes(1 << 60)
	// Linux passes no argument or variable of more than 128 KiB to a program.
	maxTextBytes = 100 << 10
	notALabel    = "is not a DNS label: use up to 63 lower-case letters, digits and inner hyphens"
)

var dnsLabel = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

func validateCommon(name string, cpus CPUs, mem size.Bytes, rule placement.Rule) error {
	longest := MemberName(name, MaxReplicas-1)
	switch {
	case name == "":
		return Faultf("name", "is required")
	case len(longest) > maxNameLength:
		return Faultf("name",
			"is too long: it may have %d characters, so that each member's name is a host name",
			maxNameLength-len(longest)+len(name))
	case !dnsLabel.MatchString(name):
		return Faultf("name", "%q %s", name, notALabel)
	case !(cpus >= 0.001 && cpus <= 1e6):
		return Faultf("cpus", "must be from 0.001 to 1000000")
	case mem < 1<<20 || mem > maxBytes:
		return Faultf("mem", "must be from 1MiB to %s", maxBytes)
	}
	if err := rule.Validate(); err != nil {
		return Faultf("placement", "%v", err)
	}
	return nil
}

func validateText(field, text string) error {
	switch {
	case strings.Contains(text, "\x00"):
		return Faultf(field, "holds a NUL character, which no program can be given")
	case len(text) > maxTextBytes:
		return Faultf(field, "is longer than %s", size.Format(maxTextBytes))
	}
	return nil
}

// Clash returns a *Fault if two services could ever give one name to two things.
func (s Service) Clash(other Service) error {
	if set, _, ok := SplitMember(s.Name()); ok && set == other.Name() {
		return Faultf("name", "%s is the name of a member of %s", s.Name(), set)
	}
	if set, _, ok := SplitMember(other.Name()); ok && set == s.Name() {
		return Faultf("name", "a member of %s would have the name of the service %s", set, other.Name())
	}
	// An ordinal has no hyphen, so two sets clash for every ordinal or for none.
	ordinals := []int{0}
	for _, theirs := range other.Volumes(0) {
		if ordinal, ok := s.Owner(theirs.Name); ok {
			ordinals = append(ordinals, ordinal)
		}
	}
	for _, ordinal := range ordinals {
		for _, volume := range s.Volumes(ordinal) {
			if _, ok := other.Owner(volume.Name); ok {
				return Faultf(volume.Field, "the volume name %s would collide with a volume of the %s", volume.Name, other)
			}
		}
	}
	return nil
}

// Follows returns a *Fault if the change from the old spec could not be carried out.
func (s Service) Follows(old Service) error {
	if old.Shape().Kind != s.Shape().Kind {
		return Faultf("kind", "the name is taken by the %s", old)
	}
	afresh := "; if none has been made yet, run stowage rm " + old.Name() + " and apply again"
	for _, volume := range s.Volumes(0) {
		for _, before := range old.Volumes(0) {
			switch {
			case before.Name != volume.Name || before.Size == 0 || volume.Size == 0:
			case before.Profile != volume.Profile:
				return Faultf(volume.Field+".profile",
					"cannot change from %q to %q: a volume keeps the profile that it was made with%s", before.Profile,
					volume.Profile, afresh)
			}
		}
	}
	return nil
}
