package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/mesos"
)

func diskOf(provider, volumeID string) *mesos.Resource {
	r := mesos.Scalar("disk", 16)
	r.ProviderId = &mesos.ResourceProviderID{Value: &provider}
	r.Disk = &mesos.Resource_DiskInfo{Source: &mesos.Resource_DiskInfo_Source{Id: &volumeID, Vendor: new("plugin")}}
	r.Disk.Persistence = &mesos.Resource_DiskInfo_Persistence{Id: &volumeID}
	return r
}

func hostWith(disks ...*mesos.Resource) *Host {
	info := &mesos.ResourceProviderInfo{
		Id:   &mesos.ResourceProviderID{Value: new("p1")},
		Type: new("org.rp"),
		Name: new("local"),
	}
	return &Host{
		ID:        &mesos.AgentID{Value: new("now")},
		Connected: true,
		Providers: []*Provider{{Info: info, Resources: disks}},
	}
}

func TestWhichProvidersAreOutOfReach(t *testing.T) {
	local := node.Provider{Type: "org.rp", Name: "local", Ready: true}
	sick := node.Provider{Type: "org.rp", Name: "local", Reason: "no plugin"}
	damaged := node.Provider{Type: "org.rp", Name: "second", Reason: "the store is damaged"}
	stocked, busy := hostWith(diskOf("p1", "a")), hostWith(diskOf("p1", "a"))
	busy.Allocated = []*mesos.Resource{diskOf("p1", "a"), diskOf("p2", "b")}
	const ownPlugin, strayPlugin = "org-rp-local--io-plugin-local--NODE_SERVICE", "org-rp-second--io-plugin-second--NODE_SERVICE"
	for name, test := range map[string]struct {
		got  []Absence
		want string
	}{
		"sound":                   {unlisted(stocked, node.Status{Providers: []node.Provider{local}}), ""},
		"ready with no disks":     {unlisted(hostWith(), node.Status{Providers: []node.Provider{local}}), ""},
		"sick, its disks listed":  {unlisted(stocked, node.Status{Providers: []node.Provider{sick}}), ""},
		"serve with no config":    {unlisted(&Host{}, node.Status{}), ""},
		"sick, no disks listed":   {unlisted(hostWith(), node.Status{Providers: []node.Provider{sick}}), "has not reported its disks"},
		"down beside a sound one": {unlisted(stocked, node.Status{Providers: []node.Provider{local, damaged}}), "the store is damaged"},
		"bad config":              {unlisted(stocked, node.Status{Providers: []node.Provider{local}, Unconfigured: []string{"org.rp.second"}}), "cannot be read"},
		"crash loop":              {unlisted(&Host{}, node.Status{Worker: node.Worker{CrashLoop: true}}), "cannot start one"},
		"no storage":              {traces(&Host{}, nil), ""},
		"own plugin":              {traces(stocked, []string{ownPlugin}), ""},
		"stray plugin":            {traces(stocked, []string{ownPlugin, strayPlugin}), strayPlugin},
		"stray task":              {traces(busy, nil), "has a task on a disk"},
		"starting":                {traces(hostWith(), nil), "has not reported its disks"},
	} {
		if (len(test.got) == 0) != (test.want == "") || len(test.got) > 1 ||
			!strings.Contains(fmt.Sprint(test.got), test.want) {
			t.Errorf("%s: got %v, want %q", name, test.got, test.want)
		}
	}
}

func TestAnAgentWhoseVolumesAreInSightHasReturned(t *testing.T) {
	task := func(agent, volumeID string) *mesos.Task {
		return &mesos.Task{
			AgentId:   &mesos.AgentID{Value: &agent},
			Resources: []*mesos.Resource{mesos.Scalar("cpus", 1), diskOf("p0", volumeID)},
		}
	}
	got := returnedAgents([]*Host{hostWith(diskOf("p1", "a"))},
		[]*mesos.Task{task("before", "a"), task("lost", "b"), task("now", "a")})
	if len(got) != 1 || !got["before"] {
		t.Errorf("got %v", got)
	}
}
