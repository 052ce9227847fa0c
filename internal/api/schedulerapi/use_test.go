package schedulerapi

import (
	"testing"

	"github.com/stowage/stowage/internal/spec"
)

func TestWhoseAVolumeIs(t *testing.T) {
	set := &spec.StatefulSet{Name: "db", Replicas: 1, Templates: []spec.ClaimTemplate{{Name: "data"}}}
	services := []Service{
		{Name: "db", Spec: &spec.Service{StatefulSet: set}, Members: []Member{{Name: "db-0", Host: "h1"}}},
		{Name: "lost", Members: []Member{{Name: "lost-0", Host: "h2", Volumes: []string{"log-lost-0"}}}},
		{Name: "shared", Members: []Member{{Name: "shared-0", Host: "h3", Volumes: []string{"media"}}}},
	}
	for volume, want := range map[string]Use{
		"data-db-0":   {Kind: spec.KindStatefulSet, Service: "db", Member: "db-0", Host: "h1"},
		"data-db-7":   {Kind: spec.KindStatefulSet, Service: "db", Member: "db-7", Dormant: true},
		"log-lost-0":  {Kind: spec.KindStatefulSet, Service: "lost", Member: "lost-0", Host: "h2"},
		"log-lost-2":  {Kind: spec.KindStatefulSet, Service: "lost", Member: "lost-2", Dormant: true},
		"media":       {Kind: spec.KindNFS, Service: "shared", Member: "shared-0", Host: "h3"},
		"log-db-0":    {},
		"data-lost-0": {},
	} {
		if got, found := UseOf(services, volume); got != want || found != (want != Use{}) {
			t.Errorf("%s is %+v, want %+v", volume, got, want)
		}
	}
}
