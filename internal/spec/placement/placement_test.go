package placement

import (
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
		{Rule{HostPattern: "node-*"}, true},
		{Rule{HostPattern: "node"}, false},
		{Rule{HostPattern: "node-*", Label: "fast"}, false},
	} {
		if got := test.rule.Matches("node-1", labels); got != test.want {
			t.Errorf("%s matches node-1: %v, want %v", test.rule, got, test.want)
		}
	}
}

func TestValidate(t *testing.T) {
	for _, rule := range []Rule{{Hosts: []string{}}, {Hosts: []string{""}}, {HostPattern: "node-["}} {
		if rule.Validate() == nil {
			t.Errorf("%#v passed", rule)
		}
	}
	if err := (Rule{HostPattern: "node-[12]"}).Validate(); err != nil {
		t.Error(err)
	}
}
