package core

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

const (
	withPeers  = "podManagementPolicy: Parallel\nports: [{name: peer, base: 31001}]\n"
	onePerHost = "placement: {count_per_host: 1}\n"
	diskless   = "kind: StatefulSet\nname: db\nreplicas: 3\ncommand: serve\n"
)

func (w *world) variable(member, name string) string {
	for _, variable := range w.taskOf(member).GetCommand().GetEnvironment().GetVariables() {
		if variable.GetName() == name {
			return variable.GetValue()
		}
	}
	return ""
}

// writePeerLists writes each list even if it then reports pushError, as when a reply is lost.
func (w *world) writePeerLists() {
	for _, list := range w.peerLists {
		if task := w.task(&mesos.TaskID{Value: &list.Task}); task == nil || task.host.unreachable {
			w.core.PeersSent(list, errors.New("there is no such container"))
		} else {
			task.peers = list.Text
			w.core.PeersSent(list, w.pushError)
		}
	}
	w.peerLists = nil
}

// wantCurrentPeers compares each task's list with the tasks that there are.
func (w *world) wantCurrentPeers() {
	w.t.Helper()
	lists, tasks := map[string]string{}, w.liveTasks()
	slices.SortFunc(tasks, func(a, b *simTask) int { return cmp.Compare(a.GetName(), b.GetName()) })
	for _, task := range tasks {
		line := task.GetName() + " " + task.host.name
		for _, port := range task.GetDiscovery().GetPorts().GetPorts() {
			line += fmt.Sprintf(" %s=%d", port.GetName(), port.GetNumber())
		}
		lists[w.setOf(task.GetName())] += line + "\n"
	}
	for _, task := range tasks {
		set, _, _ := spec.SplitMember(task.GetName())
		if got := cmp.Or(task.peers, w.variable(task.GetName(), "STOWAGE_PEERS")+"\n"); w.specs[set].Shape().Peers && got != lists[set] {
			w.t.Fatalf("%s has the peers\n%sand not\n%s", task.GetName(), got, lists[set])
		}
	}
}

func TestTheListOfPeersStaysCurrentWithNoRestart(t *testing.T) {
	set := db + "ports: [any, {name: peer, base: 31001}]\n"
	w := settled(t, 2, set)
	w.wantCurrentPeers()
	w.apply(edit(set, "replicas: 3", "replicas: 4"))
	w.settle()
	w.wantCurrentPeers()

	// The list without db-3 is written unconfirmed, and then the one before it is right again.
	w.pushError = errors.New("the agent says no")
	w.apply(set)
	w.run(200)
	if m := w.member("db-0"); m.Settled || !strings.Contains(m.Reason, "the agent says no") {
		t.Errorf("db-0 is %+v", m)
	}
	w.pushError = nil
	w.restartScheduler()
	w.apply(edit(set, "replicas: 3", "replicas: 4"))
	w.settle()
	w.wantCurrentPeers()
	w.wantLog("launch db-3, kill db-3, launch db-3")
}

func TestNoMemberOfAParallelSetStartsUntilAllHaveAHost(t *testing.T) {
	for name, set := range map[string]string{"volumes": db, "no volumes": diskless} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 2, 4, 1024)
			w.apply(set + withPeers + onePerHost)
			w.run(200)
			w.restartScheduler()
			w.run(10)
			w.wantLog("")
			w.wantReason("db-0", schedulerapi.Waiting, "once db-2 has a host")
			w.wantReason("db-2", schedulerapi.Waiting, "count_per_host")

			w.addHost(4, 1024)
			w.settle()
			for member, port := range map[string]string{"db-0": "31001", "db-1": "31002", "db-2": "31003"} {
				if peers, own := w.variable(member, "STOWAGE_PEERS_PEER"), w.variable(member, "PORT_PEER"); own != port ||
					peers != "db-0=host0:31001,db-1=host1:31002,db-2=host2:31003" {
					t.Errorf("%s has the port %s and the peers %s", member, own, peers)
				}
			}
		})
	}
}

func TestAMemberThatCannotBePlacedHoldsUpNoRestartOfTheOthers(t *testing.T) {
	w := settled(t, 3, db+withPeers+onePerHost)
	w.apply(edit(db, "replicas: 3", "replicas: 4") + withPeers + onePerHost)
	w.setReachable(w.hosts[2], false)
	w.endTask(w.taskOf("db-0"), mesos.TaskState_TASK_FAILED)
	w.run(20)
	want := "db-0 host0 peer=31001\ndb-1 host1 peer=31002\ndb-2 host2 peer=31003\ndb-3 - peer=31004"
	if got := w.variable("db-0", "STOWAGE_PEERS"); got != want {
		t.Errorf("db-0 restarts with the peers\n%s", got)
	}
}

func TestASeatIsGivenUpWhenItsHostGoes(t *testing.T) {
	w := newWorld(t, 2, 4, 1024)
	w.apply(diskless + withPeers + onePerHost)
	w.run(10)
	w.setReachable(w.hosts[0], false)
	w.run(200)
	w.addHost(4, 1024)
	w.addHost(4, 1024)
	w.settle()
	if got := w.variable("db-1", "STOWAGE_PEERS_PEER"); got != "db-0=host2:31001,db-1=host1:31002,db-2=host3:31003" {
		t.Errorf("db-1 has the peers %s", got)
	}
}

func TestAPortThatABaseCoversIsNotGivenToAnotherSet(t *testing.T) {
	w := newWorld(t, 1, 4, 1024)
	w.apply(edit(diskless, "db", "any")+"ports: [http]\n", db+"ports: [{name: peer, base: 31005}]\n")
	w.settle()
	if got := w.member("db-2").Ports; got[0] != 31007 {
		t.Errorf("db-2 has the ports %v", got)
	}
}

func TestCountPerHostSpreadsASetWithoutVolumesAndSaysWhereItCannot(t *testing.T) {
	w := settled(t, 1, diskless, edit(db, "name: db", "name: tied"))
	w.addHost(4, 1024)
	w.addHost(4, 1024)
	w.apply(diskless + onePerHost)
	w.settle()
	if a, b, c := w.hostOf("db-0"), w.hostOf("db-1"), w.hostOf("db-2"); a == b || b == c || a == c {
		t.Errorf("the members are on %s, %s and %s", a.name, b.name, c.name)
	}
	notes := w.core.describe(w.decode(edit(db, "name: db", "name: tied") + onePerHost)).Notes
	if len(notes) != 1 || notes[0] != "host0 keeps more members than count_per_host allows, because their volumes are there" {
		t.Errorf("the notes are %q", notes)
	}
}
