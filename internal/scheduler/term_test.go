package scheduler

import (
	"strconv"
	"testing"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/scheduler/core"
	"github.com/stowage/stowage/internal/scheduler/state"
	"github.com/stowage/stowage/mesos"
)

func termLabels(term int) *mesos.Labels {
	return mesos.LabelsOf(map[string]string{core.TermLabel: strconv.Itoa(term)})
}

func TestWhoMayHaveTheRole(t *testing.T) {
	earlier := func(term int, host string, connected bool) *cluster.Framework {
		return &cluster.Framework{
			Connected:     &connected,
			FrameworkInfo: &mesos.FrameworkInfo{Hostname: &host, Labels: termLabels(term)},
		}
	}
	used, upgraded := state.Identity{FrameworkID: "f", Term: 5}, state.Identity{FrameworkID: "f"}
	for name, c := range map[string]struct {
		earlier  *cluster.Framework
		self     state.Identity
		takeOver bool
		want     verdict
	}{
		"the master knows no framework":           {nil, used, false, proceed},
		"its own last process":                    {earlier(5, "here", true), used, false, proceed},
		"a predecessor that is down":              {earlier(4, "there", false), used, false, proceed},
		"a predecessor that is back":              {earlier(4, "there", true), used, false, yieldToRival},
		"the original of a copied store":          {earlier(5, "there", true), used, false, yieldToRival},
		"a successor":                             {earlier(6, "there", true), used, false, yieldToSuccessor},
		"a successor that is down":                {earlier(6, "here", false), used, false, yieldToSuccessor},
		"taking over from one that is down":       {earlier(6, "there", false), used, true, proceed},
		"taking over from one that runs":          {earlier(6, "there", true), used, true, yieldToRival},
		"a new store":                             {earlier(6, "there", false), state.Identity{}, false, proceed},
		"a new store beside one that runs":        {earlier(6, "here", true), state.Identity{}, false, yieldToRival},
		"an upgrade":                              {earlier(0, "here", false), upgraded, false, proceed},
		"a replaced store of the first release":   {earlier(6, "there", false), upgraded, false, yieldToSuccessor},
		"a successor that is of the same release": {earlier(0, "there", true), upgraded, false, yieldToRival},
	} {
		if got := judge(c.earlier, c.self, &mesos.FrameworkInfo{Hostname: new("here")}, c.takeOver); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestATaskFromBetweenTwoTermsShowsASuccessor(t *testing.T) {
	for launched, want := range map[int]bool{0: false, 5: false, 7: true, 9: false} {
		if got := (term{previous: 5, current: 9}).interloper([]*mesos.Task{{Labels: termLabels(launched)}}); (got != nil) != want {
			t.Errorf("a task of term %d gave %v", launched, got)
		}
	}
}
