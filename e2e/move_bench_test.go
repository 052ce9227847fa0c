package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/internal/testkit/testpki"
)

// ends returns the host that has a volume, and the other one.
func (c cli) ends(name string) (from, to site) {
	from, to = c.siteOn(c.Nodes[0]), c.siteOn(c.Nodes[1])
	if !from.has(c.inspect(name)) {
		return to, from
	}
	return from, to
}

// rsyncOverTLS serves a directory with rsync behind socat, and returns the command that copies it to another.
func rsyncOverTLS(c cli, source, target string) *exec.Cmd {
	testenv.NeedProgram(c.t, "socat", "socat")
	authority := testpki.NewAuthority(c.t)
	certificate, key := authority.Issue("localhost")
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	c.must(err)
	_, port, _ := net.SplitHostPort(probe.Addr().String())
	c.must(probe.Close())
	config := c.WriteFile("rsyncd.conf", "log file = /dev/null\nreverse lookup = no\n[v]\nuid = 0\ngid = 0\npath = "+source+"\n")
	server := exec.CommandContext(c.t.Context(), "socat", "-d", "-d", "-b", "262144",
		fmt.Sprintf("OPENSSL-LISTEN:%s,bind=127.0.0.1,reuseaddr,verify=0,cert=%s,key=%s", port, certificate, key),
		"EXEC:rsync --server --daemon --config="+config+" .")
	log, err := os.Create(filepath.Join(c.Dir, "socat.log"))
	c.must(err)
	defer log.Close()
	server.Stderr = log
	c.must(server.Start())
	go func() { _ = server.Wait() }()
	c.Eventually("socat to listen", func() bool {
		text, _ := os.ReadFile(log.Name())
		return strings.Contains(string(text), "listening on")
	})
	client := exec.Command("sh", "-c", `rsync -aHAXS --numeric-ids --inplace localhost::v/ "$0" && sync -f "$0"`, target)
	client.Env = append(os.Environ(), "RSYNC_CONNECT_PROG=socat -b 262144 - OPENSSL:127.0.0.1:"+port+",cafile="+authority.File)
	return client
}

// BenchmarkAMovesFirstPass times the one pass of an idle volume, with the wait for its new disk.
func BenchmarkAMovesFirstPass(b *testing.B) {
	for name, fill := range map[string]string{
		"large": "head -c 2G /dev/urandom | split -b 256M -",
		"small": "for i in $(seq 100); do mkdir $i; head -c 21474000 /dev/urandom | split -a 3 -b 21474 - $i/; done",
	} {
		b.Run(name, func(b *testing.B) {
			c, watch, peak := startJoined(b, "10GiB"), stopwatch{}, 0.0
			c.Stowage("volume", "create", "v", "--size", "4GiB")
			looptest.Run(b, "sh", "-c", `cd "$0" && `+fill+" && sync -f .", c.mounted("v"))
			for b.Loop() {
				from, to := c.ends("v")
				old := c.inspect("v")
				c.Stowage("volume", "create", "by-hand", "--size", "4GiB", "--host", to.node.Hostname)
				byHand := rsyncOverTLS(c, old.Path, c.mounted("by-hand"))
				looptest.Run(b, "sh", "-c", `find "$0" -type f -exec cat {} + >/dev/null`, old.Path)
				watch.time("by-hand", func() {
					if output, err := byHand.CombinedOutput(); err != nil {
						b.Fatalf("%v: %s", err, output)
					}
				})
				c.Stowage("volume", "rm", "--purge", "by-hand")

				looptest.Run(b, "sh", "-c", `find "$0" -type f -exec cat {} + >/dev/null`, old.Path)
				earlier, memory := len(from.moves()), from.watchAnonymous(slices.Concat(from.servePIDs(), to.servePIDs()))
				move := c.Command("volume", "move", "v", "--to", to.node.Hostname)
				c.must(move.Start())
				from.awaitPhase(earlier, node.MoveFinishing)
				watch.time("move", func() { from.awaitPhase(earlier, node.MoveSwitching) })
				c.must(move.Wait())
				peak = max(peak, memory())
				c.Stowage("volume", "rm", "--purge", old.ID)
			}
			watch.report(b)
			b.ReportMetric(peak/mib, "both-serves-MiB")
		})
	}
}

// clockedSet changes its files as it stops. It notes the time after that, and when it starts.
const clockedSet = `kind: StatefulSet
name: db
minReadySeconds: 0
command: |
  date +%%s%%N >%[1]s/started
  stop() { for f in $(ls data/x* | head -2); do dd if=/dev/urandom of=$f bs=1M count=16 conv=notrunc,fsync; done; date +%%s%%N >%[1]s/stopped; exit; }
  trap stop TERM
  while sleep 0.05; do :; done
terminationGracePeriod: 1m
volumeClaimTemplates: [{name: data, size: 6GiB, path: data}]
`

// BenchmarkAMembersDowntime compares the time between two tasks in a move with that in a restart.
func BenchmarkAMembersDowntime(b *testing.B) {
	for _, shape := range []struct{ name, total, each string }{
		{"512MiB", "512M", "16M"}, {"5GiB", "5G", "16M"}, {"one-file-of-5GiB", "5G", "5G"},
	} {
		b.Run(shape.name, func(b *testing.B) {
			c, watch, peak := startJoined(b, "8GiB"), stopwatch{}, 0.0
			outside := filepath.Dir(c.WriteFile("outside/stopped", "0"))
			clock := func(file string) int64 {
				text, _ := os.ReadFile(filepath.Join(outside, file))
				nanos, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
				return nanos
			}
			gap := func(what string, begin func()) {
				before := clock("started")
				begin()
				c.Eventually("the next task", func() bool { return clock("started") > before })
				watch[what] = append(watch[what], time.Duration(clock("started")-clock("stopped")))
			}
			c.Stowage("volume", "create", "data-db-0", "--size", "6GiB")
			looptest.Run(b, "sh", "-c", `cd "$0" && head -c $1 /dev/urandom | split -b $2 && sync -f .`, c.mounted("data-db-0"), shape.total, shape.each)
			c.Stowage("apply", "--wait", "-f", c.WriteFile("db.yaml", fmt.Sprintf(clockedSet, outside)))
			for b.Loop() {
				gap("restart", func() { c.Stowage("restart", "db-0") })
				from, to := c.ends("data-db-0")
				old, memory := c.inspect("data-db-0").ID, from.watchAnonymous(slices.Concat(from.servePIDs(), to.servePIDs()))
				gap("move", func() {
					earlier := len(from.moves())
					c.Stowage("volume", "move", "data-db-0", "--to", to.node.Hostname, "--detach")
					from.awaitPhase(earlier, node.MoveSwitched)
				})
				c.awaitMoved()
				peak = max(peak, memory())
				c.Stowage("volume", "rm", "--purge", old)
			}
			watch.report(b)
			b.ReportMetric(peak/mib, "both-serves-MiB")
		})
	}
}
