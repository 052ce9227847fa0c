package spec

import (
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/base/document"
)

func setWithTemplate(template string) (Service, error) {
	text := "kind: StatefulSet\nname: db\ncommand: sleep 1\nvolumeClaimTemplates:\n  - {name: data, " + template + "}\n"
	doc, err := document.ParseOne("db.yaml", []byte(text))
	if err != nil {
		return Service{}, err
	}
	return Decode(doc)
}

func TestGrowthMakesNoNewRevision(t *testing.T) {
	earlier, _ := setWithTemplate("size: 1GiB")
	want := earlier.Revision()
	for _, template := range []string{"size: 2GiB", "size: 3GiB, autoGrow: {limit: 5GiB}", "size: 1GiB"} {
		next, err := setWithTemplate(template)
		if err != nil {
			t.Fatal(err)
		}
		if earlier = next.After(earlier); earlier.Revision() != want {
			t.Errorf("%s makes a new revision", template)
		}
	}
	if moved, _ := setWithTemplate("size: 2GiB, path: other"); moved.After(earlier).Revision() == want {
		t.Error("a new path makes no new revision")
	}
}

func TestABadRuleForGrowthIsRefused(t *testing.T) {
	for rule, want := range map[string]string{
		"{at: 85%}":                 "needs a limit",
		"{limit: 1MiB}":             "must be from the volume's size",
		"{at: 0.85, limit: 5GiB}":   "such as 85%",
		"{at: 100%, limit: 5GiB}":   "at most 99%",
		"{by: 25, limit: 5GiB}":     "neither a share",
		"{by: -5%, limit: 5GiB}":    "above zero",
		"{every: 25%, limit: 5GiB}": "every",
	} {
		if _, err := setWithTemplate("size: 1GiB, autoGrow: " + rule); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", rule, err, want)
		}
	}
}
