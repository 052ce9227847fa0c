package testcluster

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/testkit/testenv"
)

// Replicated is a cluster with three masters. Master is their zk:// address, with credentials.
type Replicated struct {
	*Cluster
	// List is the masters as --master takes them, and Password is ZooKeeper's.
	List, Password string
	ZooKeepers     []*testenv.ZooKeeper
	masters        map[string]*daemon
}

// Replication shapes such a cluster.
type Replication struct {
	Options
	// ZooKeepers is the number of ZooKeeper's servers, by default one.
	ZooKeepers int
	// TLS has Mesos insist on TLS and client certificates. It allows one agent.
	TLS bool
}

// StartReplicated is Start on real Mesos, with ZooKeeper and a replicated registry.
func StartReplicated(t testing.TB, replication Replication) *Replicated {
	t.Helper()
	NeedMesos(t)
	ensemble := testenv.StartZooKeepers(t, max(1, replication.ZooKeepers))
	r := &Replicated{
		Cluster: newCluster(t, replication.Options), ZooKeepers: ensemble, Password: rand.Text(), masters: map[string]*daemon{},
	}
	var servers, urls []string
	for _, server := range ensemble {
		servers = append(servers, server.Address)
	}
	place := fmt.Sprintf("://mesos:%s@%s/mesos", r.Password, strings.Join(servers, ","))
	if r.Master = "zk" + place; replication.TLS {
		r.Master = "zk+https" + place
		r.issueCertificate()
		r.requireTLS()
	}
	for i := range 3 {
		name := fmt.Sprint("master", i+1)
		master, url := r.newMesosDaemon(name, "mesos-master", "127.0.0.1", "--work_dir="+r.Dir+"/"+name,
			"--zk=zk"+place, "--quorum=2", "--zk_session_timeout=3secs", "--registry_fetch_timeout=8secs")
		if master.start(); replication.TLS {
			r.needWorkingTLS(url)
		}
		r.masters[url], urls = master, append(urls, url)
	}
	r.List = strings.Join(urls, ",")
	r.leader()
	r.startHosts()
	r.AwaitReady()
	return r
}

// leader waits for a master that leads and has read its registry. It starts those again that have ended, as a
// supervisor would: a master exits when it loses its session with ZooKeeper, or cannot read the registry in time.
func (r *Replicated) leader(except ...*daemon) (leader *daemon) {
	r.t.Helper()
	client := http.Client{
		Timeout: time.Second, Transport: r.transport(),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	testenv.Eventually(r.t, "a leading master", func() bool {
		for url, master := range r.masters {
			if slices.Contains(except, master) {
				continue
			}
			if master.died() {
				if log, _ := os.ReadFile(master.logPath()); strings.Contains(string(log), "Check failed") {
					r.t.Fatalf("%s aborted", master.name)
				}
				master.start()
			}
			if response, err := client.Get(url + "/api/v1"); err == nil {
				if _ = response.Body.Close(); response.StatusCode == http.StatusMethodNotAllowed {
					leader = master
				}
			}
		}
		return leader != nil
	})
	return leader
}

// KillLeader ends the leading master with SIGKILL and starts it again. It returns once a master leads.
func (r *Replicated) KillLeader() {
	r.t.Helper()
	old := r.leader()
	old.kill()
	old.start()
	r.leader()
}

// FreezeLeader stops the leading master, so that its connections stay open and silent, as after a power cut.
// It returns once another leads. The function restarts the frozen one.
func (r *Replicated) FreezeLeader() (restart func()) {
	r.t.Helper()
	old := r.leader()
	r.must(old.cmd.Process.Signal(syscall.SIGSTOP))
	r.leader(old)
	return func() {
		old.kill()
		old.start()
	}
}

// FreezeAgent keeps a host's agent from finding a new leader until the function is called.
func (n *Node) FreezeAgent() (thaw func()) {
	n.c.t.Helper()
	n.c.must(n.agent.cmd.Process.Signal(syscall.SIGSTOP))
	return func() { n.c.must(n.agent.cmd.Process.Signal(syscall.SIGCONT)) }
}

// StopScheduler ends a scheduler that runs as a program of its own.
func (c *Cluster) StopScheduler() { c.scheduler.stop(syscall.SIGTERM) }

// StartScheduler starts it again, with the test's present environment.
func (c *Cluster) StartScheduler() {
	c.t.Helper()
	c.scheduler.start()
	c.awaitScheduler()
}
