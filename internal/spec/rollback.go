package spec

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
)

// Version is the short form of Revision that people see.
func (s Service) Version() string { return s.Revision()[:8] }

// RolledBackTo returns a set with the revision of an earlier spec. What is no part of a revision stays as it is now,
// so a rollback never removes a member, shrinks a volume, or brings back a policy that deletes.
func (s Service) RolledBackTo(earlier Service) Service {
	now, set := s.StatefulSet, *earlier.StatefulSet
	set.Replicas, set.Order, set.Retention, set.MinReady = now.Replicas, now.Order, now.Retention, now.MinReady
	if len(set.Templates) > 0 {
		set.Placement = now.Placement
	}
	set.Templates = slices.Clone(set.Templates)
	for i, template := range set.Templates {
		for _, current := range now.Templates {
			if current.Name == template.Name {
				set.Templates[i].Size, set.Templates[i].AutoGrow = current.Size, current.AutoGrow
			}
		}
	}
	return Service{StatefulSet: &set}
}

// ChangedSince lists the keys of a set's spec that make its revision differ from an earlier one.
func (s Service) ChangedSince(earlier Service) (keys []string) {
	now, before := valuesByKey(s.StatefulSet), valuesByKey(s.RolledBackTo(earlier).StatefulSet)
	all := maps.Clone(now)
	maps.Copy(all, before)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if !bytes.Equal(now[key], before[key]) || key == "secrets" && !maps.Equal(s.SecretVersions, earlier.SecretVersions) {
			keys = append(keys, key)
		}
	}
	return keys
}

func valuesByKey(set *StatefulSet) (values map[string]json.RawMessage) {
	encoded, _ := json.Marshal(set)      // a valid spec always has a JSON form
	_ = json.Unmarshal(encoded, &values) // and that is an object
	return values
}
