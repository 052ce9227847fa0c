package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// roomForOne is a pool that holds one member of namesSet, so that two need two hosts.
const roomForOne = "120MiB"

// troubleOn returns what doctor finds on a machine that is not ok.
func troubleOn(t *testing.T, m *testcluster.Machine) []status.Finding {
	t.Helper()
	var findings []status.Finding
	testenv.Must(t, json.Unmarshal([]byte(m.Try("doctor", "-o", "json").Stdout), &findings))
	return slices.DeleteFunc(findings, func(f status.Finding) bool { return f.Level == status.OK })
}

func membersOn(t *testing.T, m *testcluster.Machine) (members []status.Daemon) {
	t.Helper()
	testenv.Must(t, json.Unmarshal([]byte(m.Stowage("ps", "--service", "db", "-o", "json")), &members))
	return members
}

func initArgs(c *testcluster.Cluster, m *testcluster.Machine, more ...string) []string {
	return append([]string{
		"init", "--master", c.Master, "--host", m.Hostname, "--capacity", roomForOne,
		"--port", m.FreePort(), "--scheduler-port", m.FreePort(),
	}, more...)
}

func spreadSet(c *testcluster.Cluster, hosts int) string {
	return c.WriteFile("db.yaml", strings.Replace(namesSet, "replicas: 3", fmt.Sprint("replicas: ", hosts), 1))
}

func TestTwoBareAgentsAreAClusterAfterThreeCommands(t *testing.T) {
	t.Parallel()
	testcluster.NeedMesos(t)
	c, machines := testcluster.StartMachines(t, 2)
	one, two := machines[0], machines[1]
	bundle := filepath.Join(c.Dir, "two.bundle")

	one.Stowage(initArgs(c, one)...)
	one.Stowage("host", "add", two.Hostname, "-o", bundle)
	two.Stowage("join", bundle, "--capacity", roomForOne, "--port", two.FreePort())

	set := spreadSet(c, 2)
	one.Stowage("apply", "-f", set, "--wait")
	for _, m := range machines {
		if members := membersOn(t, m); len(members) != 2 || members[0].Host == members[1].Host {
			t.Errorf("%s sees the members %+v", m.Hostname, members)
		}
		if trouble := troubleOn(t, m); len(trouble) > 0 {
			t.Errorf("doctor on %s finds %+v", m.Hostname, trouble)
		}
	}

	one.Stowage("host", "label", "add", two.Hostname, "by-admin")
	two.Stowage("host", "label", "add", two.Hostname, "by-itself")
	pki := filepath.Join(one.Root, "etc/stowage/pki")
	for _, result := range []testcluster.Result{
		two.Try("host", "label", "add", one.Hostname, "x"),
		two.Try("provider", "rm", "local", "--host", one.Hostname),
		two.Try("reload", one.Hostname),
		two.Try("apply", "-f", set),
		one.Try("reload", two.Hostname, "--admin-cert-file", pki+"/host.pem", "--admin-key-file", pki+"/host.key"),
	} {
		wantRefusal(t, result, "can only read here")
	}
	wantRefusal(t, two.Try("host", "add", one.Hostname, "-o", "-"), "where stowage init was run")

	// A certificate that is nearly due is renewed from the first host, and nothing restarts.
	one.Stowage("host", "renew", "--valid-days", "3")
	c.Eventually("a warning of the second host's certificate", func() bool {
		return slices.ContainsFunc(troubleOn(t, one), func(f status.Finding) bool {
			return f.Host == two.Hostname && f.Check == "certificates" && f.Level == status.Warning
		})
	})
	one.Stowage("host", "renew")
	c.Eventually("doctor to be green", func() bool { return len(troubleOn(t, one))+len(troubleOn(t, two)) == 0 })
	if again := two.Stowage("join", bundle); strings.Contains(again, "update ") || one.Restarts+two.Restarts > 0 {
		t.Errorf("after %d and %d restarts, a second join says\n%s", one.Restarts, two.Restarts, again)
	}
}

func TestInitSetsUpAHostAndCanBeRunAgain(t *testing.T) {
	t.Parallel()
	c, machines := testcluster.StartMachines(t, 1)
	m := machines[0]
	said := m.Stowage(initArgs(c, m, "--valid-days", "3")...)
	for _, want := range []string{m.WorkDir, "etc/stowage/providers/local.json", "RESULT", "remedy: run stowage host renew"} {
		if !strings.Contains(said, want) {
			t.Errorf("init did not say %q:\n%s", want, said)
		}
	}
	if !m.Enabled("stowage.service") || !m.Enabled("stowage-scheduler.service") {
		t.Error("a unit is not enabled")
	}
	m.Stowage("apply", "-f", spreadSet(c, 1), "--wait")
	task := membersOn(t, m)[0].TaskID

	m.Stowage("host", "renew")
	if m.Stowage("init"); m.Restarts > 0 {
		t.Errorf("a second init made %d restarts", m.Restarts)
	}
	m.Stowage("reload", "--work-dir", m.WorkDir)
	port := m.FreePort()
	m.Stowage("init", "--port", port)
	if advertised := fmt.Sprint(m.Providers()); !strings.Contains(advertised, "https://127.0.0.1:"+port) {
		t.Errorf("the new port %s is not advertised: %s", port, advertised)
	}
	c.Eventually("doctor to be green", func() bool { return len(troubleOn(t, m)) == 0 })
	if now := membersOn(t, m)[0].TaskID; now != task {
		t.Errorf("the member's task was %s, and is %s", task, now)
	}
	wantRefusal(t, c.Try("init", "--no-start", "--root", c.Dir+"/second"), "has a scheduler already", "stowage join")
}

func TestJoinSetsUpAHostFromItsBundle(t *testing.T) {
	t.Parallel()
	c, machines := testcluster.StartMachines(t, 1)
	m, first, bundle := machines[0], c.Dir+"/first", c.Dir+"/bundle"
	// The joining host has no such file.
	master := c.WriteFile("masters", c.Master+","+c.Master+"\n")
	c.Stowage("init", "--no-start", "--root", first, "--master", "file://"+master)
	c.Stowage("host", "add", m.Hostname, "-o", bundle, "--root", first, "--master", "file://"+master)
	testenv.Must(t, os.Remove(master))
	m.Stowage("join", bundle, "--capacity", roomForOne, "--port", m.FreePort())
	m.Stowage("volume", "create", "v", "--size", "16MiB")
	m.Stowage("host", "label", "add", m.Hostname, "by-itself")
	if trouble := troubleOn(t, m); len(trouble) > 0 || m.Enabled("stowage-scheduler.service") {
		t.Errorf("the scheduler is enabled, or doctor finds %+v", trouble)
	}
}
