package services

import (
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/spec"
)

func TestAWaitSucceedsOnlyWhenEveryMemberRunsItsRevision(t *testing.T) {
	type service = schedulerapi.Service
	for name, test := range map[string]struct {
		alter          func(*service)
		doing, failure string
	}{
		"done":           {alter: func(*service) {}},
		"under way":      {alter: func(s *service) { s.Members[0].Settled = false }, doing: "waiting for db-0"},
		"rolled back":    {alter: func(s *service) { s.Revision = "old" }, failure: "another revision"},
		"removed":        {alter: func(s *service) { *s = service{Name: "other"} }, failure: "no longer has db"},
		"being removed":  {alter: func(s *service) { s.Removing = true }, failure: "no longer has db"},
		"store lost":     {alter: func(s *service) { s.Spec = nil }, failure: "apply the spec of db again"},
		"store restored": {alter: func(s *service) { s.Restored = true }, failure: "apply the spec of db again"},
		"stopped before it had the revision": {
			alter:   func(s *service) { s.Members[0].Status, s.Members[0].Updating = schedulerapi.Stopped, true },
			failure: "stowage start db-0",
		},
		"stopped after it had the revision": {alter: func(s *service) { s.Members[0].Status = schedulerapi.Stopped }},
	} {
		db := service{Name: "db", Spec: &spec.Service{}, Revision: "new", Members: []schedulerapi.Member{
			{Name: "db-0", Status: schedulerapi.Running, Settled: true},
		}}
		test.alter(&db)
		doing, err := progressOf([]schedulerapi.Change{{Name: "db", Action: schedulerapi.Updated, Revision: "new"}}, []service{db})
		if (doing == "") != (test.doing == "") || !strings.Contains(doing, test.doing) ||
			(err == nil) != (test.failure == "") || err != nil && !strings.Contains(err.Error(), test.failure) {
			t.Errorf("%s: got %q and %v", name, doing, err)
		}
	}
}
