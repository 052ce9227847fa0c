package placement

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/mesos"
)

func TestMatches(t *testing.T) {
	labels := append(AttributeLabels([]*mesos.Attribute{
		{Name: new("rack"), Type: mesos.Value_TEXT.Enum(), Text: &mesos.Value_Text{Value: new("a1")}},
		{Name: new("level"), Type: mesos.Value_SCALAR.Enum(), Scalar: &mesos.Value_Scalar{Value: new(2.0)}},
	}), "storage")
	for _, test := range []struct {
		rule Rule
		want bool
	}{
		{Rule{}, true},
		{Rule{Hosts: []string{"node-2", "node-1"}}, true},
		{Rule{Hosts: []string{"node"}}, false},
		{Rule{Label: "storage"}, true},
		{Rule{Label: "rack"}, true},
		{Rule{Label: "rack:a1"}, true},
		{Rule{Label: "level:2"}, true},
		{Rule{Label: "rack:a2"}, false},
		{Rule{HostPattern: Pattern{Text: "node-*"}}, true},
		{Rule{HostPattern: Pattern{Text: "node"}}, false},
		{Rule{HostPattern: Pattern{Text: "node-*"}, Label: "fast"}, false},
	} {
		if got := test.rule.Matches("node-1", labels); got != test.want {
			t.Errorf("%s matches node-1: %v, want %v", test.rule, got, test.want)
		}
	}
}

func TestPatternsMeanWhatTheyDoInCeph(t *testing.T) {
	hosts := []string{"node1", "node2:5051", "node-3", "xnode1", "store10"}
	for text, want := range map[string]string{
		"[!x]*":                     "node1 node2:5051 node-3 store10",
		"node[!1]":                  "node2:5051",
		"*[!2]":                     "node1 node-3 xnode1 store10",
		"node*1":                    "node1",
		"*:5051":                    "node2:5051",
		"node[-_]?":                 "node-3",
		"node[!-]*":                 "node1 node2:5051",
		"regex:store[0-9]|node1":    "node1 store10",
		"regex:.*1$":                "node1 xnode1",
		`regex:(?:no|st)\w{1,4}\d$`: "node1 node2:5051 store10",
	} {
		rule, err := Parse(text)
		got := slices.DeleteFunc(slices.Clone(hosts), func(host string) bool { return !rule.Matches(host, nil) })
		if err = errors.Join(err, rule.Vet()); err != nil || strings.Join(got, " ") != want || rule.String() != text {
			t.Errorf("%s, read as %s, selects %v (%v)", text, rule, got, err)
		}
	}
}

func TestNewInputIsRefusedAndStoredRulesOpen(t *testing.T) {
	for text, want := range map[string]string{
		`{"hosts": ["node-*"]}`:                                          "use host_pattern",
		`{"hosts": ["count:2"]}`:                                         "no host's name",
		`{"label": "a count:2"}`:                                         "one label",
		`{"host_pattern": "[^x]*"}`:                                      `write "[!x]*"`,
		`{"host_pattern": "[!]"}`:                                        "not a glob",
		`{"host_pattern": "node{1,2}"}`:                                  "pattern_type: regex",
		`{"host_pattern": "a|b"}`:                                        "pattern_type: regex",
		`{"host_pattern": "regex:a"}`:                                    "pattern_type: regex",
		`{"host_pattern": "n[[:digit:]]"}`:                               "[0-9]",
		`{"host_pattern": "n[8-12]"}`:                                    "range 8-1",
		`{"host_pattern": {"pattern": "(?!a)", "pattern_type":"regex"}}`: "lookahead",
		`{"host_pattern": {"pattern": "a{,2}", "pattern_type":"regex"}}`: "{0,N}",
		`{"host_pattern": {"pattern": "a", "pattern_type": "glob"}}`:     "neither",
	} {
		var rule Rule
		if err := json.Unmarshal([]byte(text), &rule); err != nil || rule.Validate() != nil {
			t.Errorf("%s does not open: %v, %v", text, err, rule.Validate())
		}
		if err := rule.Vet(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
	for _, rule := range []Rule{{Hosts: []string{}}, {Hosts: []string{""}}} {
		if rule.Validate() == nil {
			t.Errorf("%#v passed", rule)
		}
	}
}
