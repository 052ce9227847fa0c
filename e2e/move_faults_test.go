package e2e

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

var everyKill = flag.Bool("every-kill", false, "kill each party to a move in each of its phases, and not only a few")

// site is a provider of a host.
type site struct {
	host
	node     *testcluster.Node
	provider string
}

func (c cli) siteOn(n *testcluster.Node) site {
	admin, err := node.NewClient("unix://"+workdir.At(n.WorkDir).AdminSocket(), nil)
	c.must(err)
	return site{host: host{Cluster: c.Cluster, t: c.t, admin: admin}, node: n, provider: "local"}
}

// shuttlePort is one that both sites offer, for a server that keeps its port.
const shuttlePort = "31430"

// shuttle moves volumes between two sites: two hosts on Mesos, and two providers on standalone.
type shuttle struct {
	cli
	sites [2]site
}

func startShuttle(t testing.TB) shuttle {
	testenv.NeedProgram(t, "rsync", "rsync")
	s := shuttle{cli: startCLIWith(t, testcluster.Options{Agents: 2, CommonPorts: shuttlePort + "-" + shuttlePort})}
	for i := range s.sites {
		s.sites[i] = s.siteOn(s.Nodes[i%len(s.Nodes)])
	}
	if !s.Real {
		s.sites[1].provider = "second"
		s.addProvider("second", "[]")
	}
	return s
}

func (s site) has(v cluster.Volume) bool {
	return v.Host == s.node.Hostname && v.Provider == s.provider
}

func (s site) killWorker() {
	pid := s.servePIDs()[1]
	s.check(syscall.Kill(pid, syscall.SIGKILL))
	s.workerAfter(pid)
}

// awaitPhase returns the phase in which it finds the move after the given number of earlier ones: that, or a later one.
func (s site) awaitPhase(earlier int, wanted node.MovePhase) node.MovePhase {
	order := []node.MovePhase{node.MoveCopying, node.MoveReady, node.MoveFinishing, node.MoveSwitching, node.MoveSwitched, ""}
	var job node.Job
	s.Eventually("the move to begin", func() bool {
		moves := s.moves()
		if len(moves) > earlier {
			job = moves[earlier]
		}
		return job.Move != nil
	})
	for slices.Index(order, job.Move.Phase) < slices.Index(order, wanted) {
		var err error
		job, err = s.admin.AwaitJob(s.t.Context(), job.ID)
		s.check(err)
	}
	return job.Move.Phase
}

func (s site) moves() []node.Job {
	jobs, err := s.admin.Jobs(s.t.Context())
	s.check(err)
	return slices.DeleteFunc(jobs, func(job node.Job) bool { return job.Move == nil })
}

// wantOneNamed checks that the master shows the name as taken, and as at most one volume's that a task could get.
func (s shuttle) wantOneNamed(name string) {
	s.t.Helper()
	client, err := cluster.New(cluster.Options{Master: s.Master})
	s.must(err)
	hosts, err := client.Hosts(s.t.Context())
	s.must(err)
	var usable, held int
	for _, d := range cluster.Disks(hosts) {
		switch reason := d.Hold().Reason; {
		case naming.Of(d.Resource) != name:
		case reason == "":
			usable++
		case reason == naming.Move:
			held++
		}
	}
	if usable > 1 || usable+held == 0 {
		s.t.Fatalf("%d volumes called %s are in service, and %d are held for a move", usable, name, held)
	}
}

// moveAndKill moves a volume to the other site, kills one party in a phase, and waits for the outcome.
func (s shuttle) moveAndKill(name, victim string, phase node.MovePhase) {
	s.t.Helper()
	from, to, before := s.sites[0], s.sites[1], s.inspect(name)
	if to.has(before) {
		from, to = to, from
	}
	earlier := len(from.moves())
	// The limit makes the passes last.
	command := s.Command("volume", "move", name, "--to", to.node.Hostname, "--to-provider", to.provider, "--bwlimit", "4MiB")
	s.must(command.Start())
	found := from.awaitPhase(earlier, phase)
	map[string]func(){
		"command":   func() { s.must(command.Process.Kill()) },
		"scheduler": s.KillScheduler, "source": from.killWorker, "target": to.killWorker,
	}[victim]()
	s.Eventually("the move to end", func() bool {
		s.wantOneNamed(name)
		jobs, err := from.admin.Jobs(s.t.Context())
		return err == nil && len(jobs) > 0 && !slices.ContainsFunc(jobs, func(job node.Job) bool { return job.Ended.IsZero() })
	})
	outcome := command.Wait()
	s.awaitMoved()
	job, after := from.moves()[earlier], s.inspect(name)
	s.t.Logf("%s, with the %s killed in the phase %q: %s (%s)", name, victim, found, job.State, job.Message)
	moved := job.State == node.JobDone
	// Only the command holds an idle volume, and the target's invitation is in its memory until the source has called.
	mayUndo := phase == node.MoveCopying && victim != "scheduler" || phase == node.MoveReady && victim == "command" && !job.Move.Live
	if moved != to.has(after) || moved == (after.ID == before.ID) || !moved && !mayUndo {
		s.t.Fatalf("after the job %+v the volume is %+v", job, after)
	}
	if victim != "command" && (outcome == nil) != moved {
		s.t.Errorf("the job is %s, and the command ended with: %v", job.State, outcome)
	}
	if moved {
		s.Stowage("volume", "rm", "--purge", before.ID)
	}
	s.Eventually("nothing else to be left", func() bool { return len(s.trash()) == 0 })
}

func TestAMoveOutlivesAKillInEachPhase(t *testing.T) {
	t.Parallel()
	s := startShuttle(t)
	l := ledgers{Cluster: s.Cluster, t: t, outside: filepath.Dir(s.WriteFile("outside/keep", ""))}
	const fill, sum = "head -c 2M /dev/urandom >d/big", "cksum <d/big"
	sums := map[string]string{}
	for _, name := range []string{"data-log-0", "idle"} {
		s.Stowage("volume", "create", name, "--size", "16MiB")
		sums[name] = s.Stowage("run", "-v", name+":d", "sh", "-c", fill+" && "+sum)
	}
	l.apply(1)
	few := []string{"data-log-0 source switching", "idle target finishing"}
	for _, phase := range []node.MovePhase{node.MoveCopying, node.MoveReady, node.MoveFinishing, node.MoveSwitching, node.MoveSwitched} {
		for _, victim := range []string{"command", "source", "target", "scheduler"} {
			for name := range sums {
				if !*everyKill && !slices.Contains(few, fmt.Sprint(name, " ", victim, " ", phase)) {
					continue
				}
				if s.moveAndKill(name, victim, phase); name != "idle" {
					l.check("log-0")
				}
				copied, err := exec.Command("sh", "-c", `cksum <"$0/big"`, s.inspect(name).Path).Output()
				if err != nil || string(copied) != sums[name] || len(s.volumes()) != len(sums) {
					t.Fatalf("%s has the sum %q (%v), want %q; the volumes are %+v", name, copied, err, sums[name], s.volumes())
				}
			}
		}
	}
}

// startJoined sets two hosts up as a user would, so that they talk over TLS. Commands run as on the first.
func startJoined(t testing.TB, capacity string) cli {
	testcluster.NeedMesos(t)
	testenv.NeedProgram(t, "rsync", "rsync")
	c, machines := testcluster.StartMachines(t, 2)
	one, two, bundle := machines[0], machines[1], filepath.Join(c.Dir, "two.bundle")
	one.Stowage(initArgs(c, one, "--capacity", capacity)...)
	one.Stowage("host", "add", two.Hostname, "-o", bundle)
	two.Stowage("join", bundle, "--capacity", capacity, "--port", two.FreePort())
	t.Setenv("STOWAGE_CONFIG", filepath.Join(one.Root, "etc/stowage/config.yaml"))
	return cli{c, t}
}

func TestPostgreSQLIsMovedAndEvacuatedUnderLoad(t *testing.T) {
	c := startJoined(t, "2GiB")
	db, here, there := newPostgres(t), c.Nodes[0].Hostname, c.Nodes[1].Hostname
	c.Stowage("volume", "create", "data-db-0", "--size", "320MiB", "--host", here)
	c.createHolding("notes", "kept", "--host", here)
	c.Stowage("volume", "create", "theirs", "--size", "16MiB", "--host", here, "--role", "storage/other")
	set := strings.Replace(postgresSet("db", db.bin, db.socketDir), ", profile: xfs", "", 1)
	c.Stowage("apply", "--wait", "-f", c.WriteFile("db.yaml", set))
	db.run("pgbench", "-i", "-q")

	// pgbench logs each transaction once it has committed, and ends when the server does.
	logs := t.TempDir()
	acknowledged := func() (count int) {
		files, _ := filepath.Glob(logs + "/*")
		for _, file := range files {
			count += strings.Count(readText(t, file), "\n")
		}
		return count
	}
	stored := func() (count int) {
		_, err := fmt.Sscan(db.query("select count(*) from pgbench_history"), &count)
		testenv.Must(t, err)
		return count
	}
	const clients = 2
	for round, args := range [][]string{
		{"volume", "move", "data-db-0", "--to", there}, {"volume", "move", "data-db-0", "--to", here}, {"host", "evacuate", here},
	} {
		was, before := c.inspect("data-db-0").Host, stored()
		// A server that is asked to stop waits for its clients, so these connect anew for each transaction.
		load := db.command("pgbench", "-n", "-C", "-c", fmt.Sprint(clients), "-T", "3600", "-l", "--log-prefix", fmt.Sprint(logs, "/", round))
		testenv.Must(t, load.Start())
		c.Eventually("transactions", func() bool { return stored() > before+50 })
		said := c.Stowage(args...)
		if load.Wait() == nil || c.inspect("data-db-0").Host == was || daemonsOf(c.Cluster, "db")["db-0"].Host == was {
			t.Fatalf("the server is still on %s after: %s", was, said)
		}
		// One that was under way at the stop may have committed unacknowledged.
		if got, want := stored(), acknowledged(); got < want || got > want+clients*(round+1) || want <= before+50-clients*(round+1) {
			t.Fatalf("after %q the database has %d transactions, and had acknowledged %d", args, got, want)
		}
		db.wantConsistent()
		t.Logf("%d transactions acknowledged, %d stored, after: %s", acknowledged(), stored(), said)
	}

	c.wantHolding("notes", "kept")
	c.prints("theirs stays: it is a volume of role storage/other", "host", "evacuate", here, "--dry-run")
	c.fails("has been evacuated", "volume", "move", "notes", "--to", here)
	c.fails("has been evacuated", "volume", "create", "new", "--size", "16MiB", "--host", here)
	c.Stowage("resume", here)
	c.Stowage("volume", "move", "notes", "--to", here)
	c.wantHolding("notes", "kept")
}
