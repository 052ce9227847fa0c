package spec

import (
	"strings"
	"testing"
)

func TestBadBasesCountsAndReadinessChecksAreRefused(t *testing.T) {
	for addition, refusal := range map[string]string{
		"ports: [{name: a, base: 31000, port: 31005}]":            "both port and base",
		"ports: [{name: a, base: 65534}]":                         "the port 65536, above 65535",
		"ports: [{name: a, base: 0}]":                             "the base 0 is not a port",
		"ports: [{name: a, base: 70000}]":                         "the base 70000 is not a port",
		"ports: [{name: a, base: 31000}, {name: b, base: 31002}]": "shares the port 31002 with ports[0]",
		"ports: [31001, {name: a, base: 31000}]":                  "shares the port 31001 with ports[0]",
		"peers: true\nenv: {STOWAGE_HOST: x}":                     "is set by Stowage",
		"placement: {count_per_host: 0}":                          "count_per_host: must be at least 1",
		"placement: {count_per_host: -1}":                         "count_per_host: must be at least 1",
		"readinessCheck: {command: ok, failures: 3}":              "only healthCheck restarts",
		"readinessCheck: {tcp: {port: sql}}":                      "readinessCheck.tcp.port: must name an entry",
	} {
		if _, err := decode(db + addition); err == nil || !strings.Contains(err.Error(), refusal) {
			t.Errorf("%s: got %v, want %q", addition, err, refusal)
		}
	}
	set := mustDecode(t, db+"ports: [{name: a, base: 31000}, {name: b, base: 31003}]")
	for _, replicas := range []int{4, maxPeers + 1} {
		if _, err := set.Scaled(replicas); err == nil {
			t.Errorf("it scales to %d", replicas)
		}
	}
}

func TestPeersHaveEachPortThatIsKnown(t *testing.T) {
	set := mustDecode(t, db+"ports: [{name: peer-sync, base: 31000}, any, 31500]")
	task := set.Task(Launch{Address: "fd00::1", PortNumbers: []uint16{31000, 31999, 31500}, Peers: []Peer{
		set.Peer(0, "fd00::1", []uint16{31000, 31999, 31500}), set.Peer(1, "10.0.0.2", nil), set.Peer(2, "", nil),
	}})
	variables := variablesOf(task.GetCommand())
	for name, want := range map[string]string{
		"STOWAGE_HOST":            "fd00::1",
		"STOWAGE_PEERS_PEER_SYNC": "db-0=[fd00::1]:31000,db-1=10.0.0.2:31001",
		"STOWAGE_PEERS_ANY":       "db-0=[fd00::1]:31999",
		"STOWAGE_PEERS": "db-0 fd00::1 peer-sync=31000 any=31999 port2=31500\n" +
			"db-1 10.0.0.2 peer-sync=31001 port2=31500\ndb-2 - peer-sync=31002 port2=31500",
	} {
		if variables[name] != want {
			t.Errorf("%s is %q, not %q", name, variables[name], want)
		}
	}
}
