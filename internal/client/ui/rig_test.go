package ui

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/internal/testkit/fleet"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

const gib = int64(1) << 30

// serve returns the page's address, without a slash at its end.
func serve(t testing.TB, f *fleet.Fleet) (url string, stop func()) {
	t.Helper()
	c, err := cluster.New(cluster.Options{Master: f.Master, Owner: fleet.Owner})
	testenv.Must(t, err)
	server, err := Listen(c, Options{Listen: "127.0.0.1:0"})
	testenv.Must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- server.Serve(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		testenv.Must(t, <-ended)
	})
	t.Cleanup(stop)
	return "http://" + server.listener.Addr().String(), stop
}

// get takes headers as names and values in turn.
func get(t testing.TB, url string, headers ...string) (code int, body string) {
	t.Helper()
	request, err := http.NewRequest(http.MethodGet, url, nil)
	testenv.Must(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	if host := request.Header.Get("Host"); host != "" {
		request.Host = host
	}
	response, err := http.DefaultClient.Do(request)
	testenv.Must(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	testenv.Must(t, err)
	return response.StatusCode, string(data)
}

// addSet gives each member a volume, and puts them on the hosts in turn, from the first.
func addSet(state *fleet.State, name string, first int, profile string, size int64, percentsUsed ...int64) {
	began := time.Now().Add(-9 * 24 * time.Hour)
	service := schedulerapi.Service{Name: name, Created: began, Revision: "5f2c81d0", Spec: &spec.Service{
		StatefulSet: &spec.StatefulSet{
			Kind: spec.KindStatefulSet, Name: name, Replicas: len(percentsUsed), Command: "exec " + name, CPUs: 1, Mem: 1 << 30,
			Env: map[string]string{"PASSWORD": "hunter2"},
		},
	}}
	for i, percent := range percentsUsed {
		host, member := state.Hosts[(first+i)%len(state.Hosts)], spec.MemberName(name, i)
		host.Volumes = append(host.Volumes,
			&fleet.Volume{Name: "data-" + member, Profile: profile, Size: size, Used: size * percent / 100, Task: member})
		service.Members = append(service.Members, schedulerapi.Member{
			Name: member, Host: host.Name, Status: schedulerapi.Running, Started: began, Volumes: []string{"data-" + member},
		})
	}
	state.Services = append(state.Services, service)
}

// smallCluster has three hosts, some of everything, and no problem.
func smallCluster() (state fleet.State) {
	now := time.Now()
	for i, free := range []int64{1130, 840, 1410} {
		host := &fleet.Host{Name: fmt.Sprint("node", i+1), Free: map[string]int64{"fast": 190 * gib, "bulk": free * gib}}
		for _, disk := range [][2]string{{"nvme0n1", "fast"}, {"sdb", "bulk"}, {"sdc", "bulk"}} {
			host.Devices = append(host.Devices, deviceapi.Device{
				Name: disk[0], ID: disk[0], Path: "/dev/" + disk[0], Size: 931 * gib, ClaimedBy: disk[1],
				Claim: &deviceapi.Claim{Provider: "local", Use: "pool"},
			})
		}
		state.Hosts = append(state.Hosts, host)
	}
	addSet(&state, "postgres", 0, "fast", 200*gib, 71, 68)
	addSet(&state, "etcd", 0, "fast", 8*gib, 22, 21, 22)
	addSet(&state, "kafka", 0, "bulk", 400*gib, 54, 61, 47)
	first := state.Hosts[0]
	first.Volumes = append(first.Volumes, &fleet.Volume{Name: "media", Profile: "bulk", Size: 300 * gib, Used: 240 * gib})
	for _, host := range state.Hosts {
		for i, v := range host.Volumes {
			claim := host.Devices[0].Claim
			if v.Profile == "bulk" {
				claim = host.Devices[1+i%2].Claim
			}
			claim.Volumes, claim.VolumeIDs = claim.Volumes+1, append(claim.VolumeIDs, v.ID())
		}
	}
	first.Snapshots = []node.Snapshot{
		{ID: "1", Name: "before-upgrade", VolumeID: "id-data-postgres-0", Bytes: 200 * gib, Taken: now.Add(-26 * time.Hour)},
	}
	first.Jobs = []node.Job{{
		ID: "7be41c09", Kind: backupapi.BackupJob, State: node.JobRunning, VolumeIDs: []string{"id-media"},
		DoneBytes: 150 * gib, TotalBytes: 240 * gib, Started: now.Add(-12 * time.Minute),
	}}
	for _, host := range state.Hosts {
		policy := backupapi.Status{Policy: backupapi.Policy{Role: fleet.Owner.Role, Spec: spec.BackupPolicy{Name: "nightly"}, Updated: now}}
		for _, v := range host.Volumes {
			policy.Volumes = append(policy.Volumes,
				backupapi.Volume{Name: v.Name, ID: v.ID(), Last: now.Add(-7 * time.Hour), Due: now.Add(17 * time.Hour)})
		}
		host.Policies = append(host.Policies, policy)
	}
	state.Events = []schedulerapi.Event{{Time: now.Add(-time.Hour), Service: "kafka", Member: "kafka-2", Host: "node3", Message: "kafka-2 is running on node3"}}
	return state
}

// largeCluster has 50 hosts with 5,000 volumes, of which 1,500 are those of 500 sets.
func largeCluster() (state fleet.State) {
	for i := range 50 {
		state.Hosts = append(state.Hosts, &fleet.Host{Name: fmt.Sprint("node-", i), Free: map[string]int64{"default": 900 * gib}})
	}
	for i := range 500 {
		addSet(&state, fmt.Sprint("set", i), 3*i, "default", 10*gib, 30, 40, 50)
	}
	for i := range 3500 {
		host := state.Hosts[i%len(state.Hosts)]
		host.Volumes = append(host.Volumes,
			&fleet.Volume{Name: fmt.Sprint("volume-", i), Profile: "default", Size: 10 * gib, Used: int64(i%80) * gib / 10})
	}
	return state
}

func fillUp(state *fleet.State) {
	v := state.Hosts[0].Volumes[0]
	v.Used = v.Size
}

func crashLoops(state *fleet.State) {
	m := &state.Services[2].Members[2]
	m.Status, m.Trouble, m.Reason = schedulerapi.Waiting, schedulerapi.CrashLoop, "it has exited 5 times in a row"
	m.Restarts, m.LastExit = 5, &schedulerapi.Exit{Time: time.Now(), Message: "Command exited with status 1"}
}
