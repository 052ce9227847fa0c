package vm

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var cuts = flag.Int("cuts", 2, "how many power cuts to make")

// The member counts in a file that it flushes, and says outside the volume how far it has come.
const counter = `kind: StatefulSet
name: counter
command: >-
  n=$(wc -l < data/log || echo 0); touch data/log; sync data;
  while n=$((n + 1)); echo $n >> data/log && sync data/log; do echo $n >> /run/flushed; sleep 0.2; done
volumeClaimTemplates:
  - {name: data, size: 32MiB}
`

// tenant makes and removes volumes until the power goes, and remembers what it was told had finished.
type tenant struct {
	name string
	// flags are further ones for volume create.
	flags  string
	serial int
	made   []string
	// making and removing name the volume of the command that was cut short.
	making, removing string
	finished         atomic.Int32
}

func (n *tenant) create() string {
	return "stowage volume create --size 16MiB " + n.making + " " + n.flags
}

func (n *tenant) work(h host) error {
	for {
		n.serial++
		n.making = fmt.Sprint(n.name, n.serial)
		if _, err := h.Try(n.create()); err != nil {
			return err
		}
		n.made, n.making = append(n.made, n.making), ""
		if len(n.made) > 1 {
			n.made, n.removing = n.made[1:], n.made[0]
			if _, err := h.Try("stowage volume rm --purge " + n.removing); err != nil {
				return err
			}
			n.removing = ""
			n.finished.Add(1)
		}
	}
}

// repeat runs the command that was cut short again, as its user would.
func (n *tenant) repeat(h host) {
	if n.making != "" {
		h.Run(n.create())
		n.made, n.making = append(n.made, n.making), ""
	}
	if n.removing != "" {
		_, _ = h.Try("stowage volume rm --purge " + n.removing) // It may have been complete.
		n.removing = ""
	}
}

// load sets the tenants to work. The function cuts the power under them.
func (h host) load(tenants []*tenant) (cutPower func()) {
	var working sync.WaitGroup
	var off atomic.Bool
	for _, n := range tenants {
		n.finished.Store(0)
		working.Go(func() {
			if err := n.work(h); !off.Load() {
				h.t.Error(err)
			}
		})
	}
	return func() {
		off.Store(true)
		h.CutPower()
		working.Wait()
	}
}

// expectVolumes repeats what a cut broke off, and checks that the volumes are the tenants' and the others, once each.
// Each is given and returned as its name and state.
func (h host) expectVolumes(tenants []*tenant, others ...string) (got []string) {
	h.t.Helper()
	want := slices.Clone(others)
	for _, n := range tenants {
		n.repeat(h)
		for _, name := range n.made {
			want = append(want, name+" available")
		}
	}
	for _, v := range h.volumes() {
		got = append(got, v.Name+" "+v.State)
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		h.t.Fatalf("after a cut the volumes are %q, want %q", got, want)
	}
	return got
}

// expectCounted checks that the member goes on from beyond a number, and that each of its logs has all up to that.
func (h host) expectCounted(flushed string, logs []string) {
	h.t.Helper()
	h.Await("test -s /run/flushed")
	h.Run("test $(head -n 1 /run/flushed) -gt " + flushed)
	for _, log := range logs {
		h.Run(fmt.Sprintf("head -n %s %s | cmp - <(seq %[1]s)", flushed, log))
	}
}

func TestPowerCutsUnderLoadLoseNothingThatWasReported(t *testing.T) {
	h := startHost(t)
	h.Run("sync")
	h.apply(counter)
	log := h.path("data-counter-0") + "/log"
	tenants := []*tenant{{name: "a"}, {name: "b"}}

	for range *cuts {
		cutPower := h.load(tenants)
		h.Eventually("the load", func() bool {
			return t.Failed() || tenants[0].finished.Load() > 0 && tenants[1].finished.Load() > 0
		})
		time.Sleep(rand.N(10 * time.Second))
		flushed := h.Run("tail -n 1 /run/flushed")
		cutPower()
		h.PowerOn()
		h.awaitReady()
		h.expectCounted(flushed, []string{log})
		volumes := h.expectVolumes(tenants, "data-counter-0 in-use")
		h.Await(fmt.Sprintf("test $(ls /var/lib/stowage/pool/volumes | wc -l) = %d", len(volumes)))
	}
	h.expectHealthy()
}
