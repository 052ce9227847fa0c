package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
)

var (
	reshapes = flag.Int("reshapes", 6, "how many resizes and renames race launches and DESTROYs")
	jobKills = flag.Int("job-kills", 5, "how often to kill a command, the worker or the plugin in mid-job")
)

// rival is a framework that launches on, or destroys and persists again, any volume that it is offered.
type rival struct {
	session *framework.Session
	// dir has a directory for each volume while a task is on it, and the file "shared" if two ever were.
	dir                 string
	launches, destroyed int
}

func (r *rival) run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case event, open := <-r.session.Events():
			if !open {
				return r.session.Err()
			}
			var err error
			if status := event.GetUpdate().GetStatus(); status != nil {
				err = r.session.AcknowledgeTask(ctx, status)
			}
			for _, offer := range event.GetOffers().GetOffers() {
				err = r.session.Accept(ctx, []*mesos.OfferID{offer.GetId()}, 100*time.Millisecond, r.use(offer)...)
			}
			if err != nil && ctx.Err() == nil {
				return err
			}
		}
	}
}

func (r *rival) use(offer *mesos.Offer) (ops []*mesos.Offer_Operation) {
	owner := framework.Owner{Role: framework.DefaultRole}
	hasCPU := slices.ContainsFunc(offer.GetResources(), func(r *mesos.Resource) bool { return r.GetName() == "cpus" })
	for _, disk := range offer.GetResources() {
		switch {
		case !naming.Labelled(disk) || disk.VolumeID() == "":
		case !disk.IsPersistent():
			return append(ops, owner.Advance(disk, framework.Goal{}))
		case rand.N(8) == 0:
			r.destroyed++
			return append(ops, framework.Retreat(disk))
		case rand.N(4) == 0 && hasCPU:
			r.launches++
			id, lock := fmt.Sprint("rival-", r.launches), filepath.Join(r.dir, disk.VolumeID())
			task := &mesos.TaskInfo{
				Name: &id, TaskId: &mesos.TaskID{Value: &id}, AgentId: offer.GetAgentId(),
				Command: &mesos.CommandInfo{Value: new(fmt.Sprintf("mkdir %s || touch %s/shared; sleep 0.2; rmdir %[1]s", lock, r.dir))},
				Resources: []*mesos.Resource{
					disk, mesos.Scalar("cpus", 0.01).AllocatedTo(owner.Role), mesos.Scalar("mem", 32).AllocatedTo(owner.Role),
				},
			}
			return append(ops, &mesos.Offer_Operation{
				Type: mesos.Offer_Operation_LAUNCH.Enum(), Launch: &mesos.Offer_Operation_Launch{TaskInfos: []*mesos.TaskInfo{task}},
			})
		}
	}
	return ops
}

func TestResizesAndRenamesRaceLaunchesAndDestroys(t *testing.T) {
	t.Parallel()
	const racers = 3
	h := startHost(t, "2GiB")
	c := cli{h.Cluster, t}
	for n := range racers {
		c.Stowage("volume", "create", fmt.Sprint("v", n), "--size", "16MiB")
	}
	master, err := mesos.NewClient(h.Master, nil)
	h.check(err)
	owner := framework.Owner{Role: framework.DefaultRole}
	session, err := framework.Subscribe(t.Context(), master, owner.Info("rival", currentUserName(t), owner.Role))
	h.check(err)
	defer session.Close()
	r, ended := &rival{session: session, dir: t.TempDir()}, make(chan error, 1)
	racing, stop := context.WithCancel(t.Context())
	defer stop()
	go func() { ended <- r.run(racing) }()

	var commands sync.WaitGroup
	for n := range racers {
		commands.Go(func() {
			// A command may lose its race, and is refused then. Only those that get through count.
			name, size := fmt.Sprint("v", n), 16
			for done := 0; done*racers < *reshapes && t.Context().Err() == nil && !t.Failed(); {
				next, args := name, []string{"volume", "resize", name, fmt.Sprint(size+1, "MiB")}
				if done%2 == 1 {
					next = fmt.Sprint("v", n, "x", done)
					args = []string{"volume", "rename", name, next}
				}
				result := c.Try(append(args, "--timeout", "1m")...)
				lost := []string{"is in use", "has changed since", "only half made", "is being removed", "not a finished volume"}
				switch {
				case result.Code == 0:
					name, size, done = next, size+1, done+1
				case !slices.ContainsFunc(lost, func(text string) bool { return strings.Contains(result.Stderr, text) }):
					t.Errorf("%v gave %+v", args, result)
				}
			}
		})
	}
	commands.Wait()
	stop()
	h.check(<-ended)
	var operations []status.Operation
	c.JSON(&operations, "operation", "ls", "--failed")
	t.Logf("%d resizes and renames raced %d launches and %d DESTROYs; %d operations crossed an update",
		*reshapes, r.launches, r.destroyed, len(operations))
	if _, err := os.Stat(filepath.Join(r.dir, "shared")); err == nil {
		t.Error("two tasks were on one volume")
	}
	subscriptions, _ := h.metric("stowage_provider_subscriptions_total")
	if got := c.volumes(); len(got) != racers || subscriptions != 1 {
		t.Errorf("the agent dropped the provider, or the volumes are not the same: %+v", got)
	}
}

func TestAKillInMidJobLeavesTheOldStateOrTheNew(t *testing.T) {
	t.Parallel()
	const capacity = 1024 * mib
	r := startConfigRig(t)
	h, c := hostOf(t, r.Cluster), cli{r.Cluster, t}
	config := strings.Replace(r.extra("extra"), "256MiB", "1GiB", 1)
	h.check(os.WriteFile(filepath.Join(r.node.ConfigDir, "extra.json"), []byte(config), 0o644))
	r.awaitVendor("io.stowage.local.extra")
	c.createHolding("v", "kept", "--provider", "extra")
	c.Stowage("snapshot", "create", "v", "base")

	random := rand.New(rand.NewPCG(1, uint64(*jobKills)))
	for round := range *jobKills {
		args := [][]string{
			{"snapshot", "create", "v", "s"}, {"volume", "resize", "v", fmt.Sprint(17+round/5, "MiB")},
			{"volume", "clone", "v", "copy"}, {"volume", "revert", "v@base"}, {"snapshot", "rm", "v@s"},
		}[round%5]
		command := c.Command(args...)
		h.check(command.Start())
		time.Sleep(time.Duration(random.IntN(250)) * time.Millisecond)
		victim := []int{command.Process.Pid, h.workerAfter(0), r.pluginPID()}[random.IntN(3)]
		// The command may have ended, and the plugin may not be back yet.
		_ = syscall.Kill(victim, syscall.SIGKILL)
		_ = command.Wait()

		c.awaitNoJob()
		c.Eventually("the volume", func() bool {
			return c.Try("status").Code == 0 && strings.Contains(c.Try("volume", "inspect", "v").Stdout, cluster.StateAvailable)
		})
		// A write would hang on a volume that was left frozen.
		c.Stowage("run", "-v", "v:d", "sh", "-c", "grep -q kept d/f && echo x >d/written && sync d/written")
		if args[1] == "clone" {
			c.Stowage(args...)
			c.wantHolding("copy", "kept")
			c.Stowage("volume", "rm", "--purge", "copy")
		}
		for _, v := range c.trash() {
			c.Stowage("volume", "rm", "--purge", v.ID)
		}
		c.Eventually("the pool, the volume and its snapshots to add up", func() bool {
			var snapshots []volumes.Snapshot
			c.JSON(&snapshots, "snapshot", "ls")
			var sum int64
			for _, s := range snapshots {
				sum += s.Size
			}
			for _, v := range c.volumes() {
				sum += v.Size
			}
			return slices.ContainsFunc(c.pools(), func(p cluster.Pool) bool { return p.Provider == "extra" && p.Free == capacity-sum })
		})
	}
}

func currentUserName(t *testing.T) string {
	t.Helper()
	u, err := user.Current()
	testenv.Must(t, err)
	return u.Username
}
