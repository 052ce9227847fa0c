// Package placement says which hosts a spec applies to, in Ceph's words.
package placement

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/stowage/stowage/mesos"
)

// Rule selects the hosts that meet all of its parts. The zero value selects every host.
type Rule struct {
	Hosts       []string `json:"hosts,omitempty"`
	Label       string   `json:"label,omitempty"`
	HostPattern string   `json:"host_pattern,omitempty"`
}

// Validate refuses a rule that cannot mean what its author wanted.
func (r Rule) Validate() error {
	if r.Hosts != nil && len(r.Hosts) == 0 {
		return errors.New("hosts is empty: leave it out to mean every host")
	}
	if slices.Contains(r.Hosts, "") {
		return errors.New("hosts has an empty name")
	}
	if _, err := path.Match(r.HostPattern, ""); err != nil {
		return fmt.Errorf("host_pattern %q is not a glob like node-*", r.HostPattern)
	}
	return nil
}

// Matches reports whether the rule selects a host that has these labels.
func (r Rule) Matches(host string, labels []string) bool {
	if len(r.Hosts) > 0 && !slices.Contains(r.Hosts, host) {
		return false
	}
	if r.Label != "" && !slices.Contains(labels, r.Label) {
		return false
	}
	matched, _ := path.Match(r.HostPattern, host)
	return matched || r.HostPattern == ""
}

// String is the rule as the PLACEMENT column shows it.
func (r Rule) String() string {
	parts := slices.Clone(r.Hosts)
	if r.Label != "" {
		parts = append(parts, "label:"+r.Label)
	}
	if r.HostPattern != "" {
		parts = append(parts, r.HostPattern)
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
