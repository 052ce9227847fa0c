// Package placement says which hosts a spec applies to, in Ceph's words.
package placement

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/stowage/stowage/mesos"
)

// Rule selects the hosts that meet all of its parts. The zero value selects every host.
type Rule struct {
	Hosts       []string `json:"hosts,omitempty"`
	Label       string   `json:"label,omitempty"`
	HostPattern Pattern  `json:"host_pattern,omitzero"`
}

// Validate refuses a rule that no version of Stowage has stored. New input must pass Vet too.
func (r Rule) Validate() error {
	if r.Hosts != nil && len(r.Hosts) == 0 {
		return errors.New("hosts is empty: leave it out to mean every host")
	}
	if slices.Contains(r.Hosts, "") {
		return errors.New("hosts has an empty name")
	}
	return nil
}

// Vet refuses a rule that cannot mean what its author wanted.
func (r Rule) Vet() error {
	const separatorsAndWildcards = " \t,;*?["
	for _, host := range r.Hosts {
		if strings.ContainsAny(host, separatorsAndWildcards+"=") || isCount(host) {
			return fmt.Errorf("hosts has %.80q, which is no host's name: list each host, or use host_pattern", host)
		}
	}
	if strings.ContainsAny(r.Label, separatorsAndWildcards) {
		return fmt.Errorf("label %.80q must be one label, spelt in full", r.Label)
	}
	if err := r.HostPattern.vet(); err != nil {
		return fmt.Errorf("host_pattern %.80q %w", r.HostPattern.Text, err)
	}
	return r.Validate()
}

var isCount = regexp.MustCompile(`^(count:|count-per-host:|\d+$)`).MatchString

// Parse reads Ceph's short form, which String writes: hosts, label:NAME, a glob or regex:PATTERN.
func Parse(text string) (r Rule, _ error) {
	separators := " ;"
	if !strings.Contains(text, "[") && !strings.Contains(text, regexPrefix) {
		separators += ","
	}
	for _, part := range strings.FieldsFunc(text, func(c rune) bool { return strings.ContainsRune(separators, c) }) {
		label, isLabel := strings.CutPrefix(part, "label:")
		expression, isRegex := strings.CutPrefix(part, regexPrefix)
		isPattern := !isLabel && (isRegex || strings.ContainsAny(part, "*?["))
		switch {
		case isCount(part):
			return r, fmt.Errorf("has the count %.40q, but it applies to every host that matches: name the hosts", part)
		case label == "" || expression == "":
			return r, fmt.Errorf("is empty after %s", part)
		case isLabel && r.Label != "" || isPattern && r.HostPattern.Text != "":
			return r, errors.New("may have one label and one pattern at most")
		case isLabel:
			r.Label = label
		case isRegex:
			r.HostPattern = Pattern{Text: expression, Type: Regex}
		case isPattern:
			r.HostPattern = Pattern{Text: part}
		default:
			r.Hosts = append(r.Hosts, part)
		}
	}
	if r.Hosts == nil && r.Label == "" && r.HostPattern.Text == "" {
		return r, errors.New("is empty: leave it out to mean every host")
	}
	return r, nil
}

// Matches reports whether the rule selects a host that has these labels.
func (r Rule) Matches(host string, labels []string) bool {
	if len(r.Hosts) > 0 && !slices.Contains(r.Hosts, host) {
		return false
	}
	if r.Label != "" && !slices.Contains(labels, r.Label) {
		return false
	}
	return r.HostPattern.Text == "" || r.HostPattern.matches(host)
}

// String is the rule as the PLACEMENT column shows it.
func (r Rule) String() string {
	parts := slices.Clone(r.Hosts)
	if r.Label != "" {
		parts = append(parts, "label:"+r.Label)
	}
	if r.HostPattern.Text != "" {
		parts = append(parts, r.HostPattern.String())
	}
	if len(parts) == 0 {
		return "*"
	}
	return strings.Join(parts, ";")
}

// AttributeLabels returns the labels that an agent's attributes count as: rack:a1 is both "rack" and "rack:a1".
func AttributeLabels(attributes []*mesos.Attribute) []string {
	var labels []string
	for _, attribute := range attributes {
		name := attribute.GetName()
		labels = append(labels, name)
		switch attribute.GetType() {
		case mesos.Value_TEXT:
			labels = append(labels, name+":"+attribute.GetText().GetValue())
		case mesos.Value_SCALAR:
			labels = append(labels, name+":"+strconv.FormatFloat(attribute.GetScalar().GetValue(), 'f', -1, 64))
		}
	}
	return labels
}
