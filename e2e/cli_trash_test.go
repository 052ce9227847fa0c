package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/testkit/testcluster"
)

func startCLIWith(t testing.TB, options testcluster.Options) cli {
	return cli{testcluster.Start(t, options), t}
}

func (c cli) trash() (volumes []cluster.Volume) {
	c.t.Helper()
	c.JSON(&volumes, "volume", "ls", "--trash")
	return volumes
}

// wantTrash checks the names in the trash, the oldest first.
func (c cli) wantTrash(want ...string) {
	c.t.Helper()
	var got []string
	for _, v := range c.trash() {
		got = append(got, v.Name)
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("the trash has %q, want %q", got, want)
	}
}

// createHolding makes a volume whose file f holds text, and returns its ID.
func (c cli) createHolding(name, text string, flags ...string) string {
	c.t.Helper()
	var v cluster.Volume
	c.JSON(&v, append([]string{"volume", "create", name, "--size", "16MiB"}, flags...)...)
	c.Stowage("run", "-v", name+":d", "sh", "-c", "echo "+text+" >d/f && sync d/f")
	return v.ID
}

func (c cli) wantHolding(name, text string) {
	c.t.Helper()
	if got := c.Stowage("run", "-v", name+":d", "cat", "d/f"); got != text+"\n" {
		c.t.Fatalf("volume %s holds %q, want %q", name, got, text)
	}
}

// answering runs a command on a terminal, at which the answer has been typed.
func (c cli) answering(answer string, args ...string) (output string, succeeded bool) {
	c.t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		c.t.Fatal(err)
	}
	defer keyboard.Close()
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	if err != nil || unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0) != nil {
		c.t.Fatal("cannot unlock a terminal: ", err)
	}
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		c.t.Fatal(err)
	}
	defer terminal.Close()
	fmt.Fprintln(keyboard, answer)
	cmd := c.Command(args...)
	cmd.Stdin = terminal
	text, err := cmd.CombinedOutput()
	return string(text), err == nil
}

func TestCLIARemovedVolumeWaitsInTheTrash(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{})
	whole := c.pools()
	first := c.createHolding("v", "first")
	c.fails("nothing to undelete", "volume", "undelete", "v")
	c.prints("to bring it back: stowage volume undelete v", "volume", "rm", "v")
	if got := c.trash(); len(got) != 1 || got[0].ID != first ||
		got[0].Expires.Sub(got[0].Deleted).Round(time.Minute) != 24*time.Hour ||
		len(c.volumes()) > 0 {
		t.Fatalf("the trash is %+v, and the volumes are %+v", got, c.volumes())
	}
	var providers []status.Provider
	c.JSON(&providers, "status")
	if pool := c.pools()[0]; pool.Trash != 16<<20 || pool.Volumes != 0 || pool.Free != whole[0].Free-pool.Trash ||
		providers[0].Trash != pool.Trash ||
		providers[0].Volumes != 0 {
		t.Fatalf("the pool is %+v, and the provider %+v", pool, providers[0])
	}
	c.prints(first, "volume", "ls", "--trash")
	c.prints("Expires:", "volume", "inspect", first)
	c.prints("1 in the trash", "doctor")
	c.prints("v\n", "__complete", "volume", "undelete", "")
	c.fails("stowage volume undelete v", "run", "-v", "v", "true")
	c.fails("stowage volume rm --purge v", "volume", "rm", "v")
	c.fails("add --purge", "volume", "rm", first)
	c.fails("bring it back with stowage volume undelete "+first, "volume", "import", "w", first)
	c.fails("use --role", "volume", "undelete", "v", "--role", "other")
	c.fails("use --role", "volume", "rm", "--purge", first, "--role", "other")
	c.fails("must start with a letter", "volume", "undelete", "v", "../w")

	second := c.createHolding("v", "second")
	c.fails(`the name "v" is taken`, "volume", "undelete", "v")
	c.fails("give the ID of one", "volume", "rm", "--purge", "v")
	c.Stowage("volume", "rm", "v")
	c.fails("give the ID of one", "volume", "rm", "--purge", "v")
	c.Stowage("volume", "undelete", "v")
	c.wantHolding("v", "second")
	c.Stowage("volume", "rm", second)
	c.Stowage("volume", "undelete", first, "old")
	c.wantHolding("old", "first")

	c.prints("erased", "volume", "rm", "--purge", "old", "v")
	if got := c.pools(); !slices.Equal(got, whole) || len(c.trash())+len(c.volumes()) > 0 {
		t.Fatalf("when rm --purge returned, the pools were %+v", got)
	}
}

func TestCLIAVolumeWhoseTimeIsUpCannotBeUndeleted(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{ServeArgs: []string{"--keep-trash", "1ms"}})
	c.Stowage("volume", "create", "v", "--size", "16MiB")
	c.Stowage("volume", "rm", "v")
	c.fails("about to be erased", "volume", "undelete", "v")
	c.fails("whose time in the trash is up", "volume", "rm", "--purge", "v", "--timeout", "3s")
}

func TestCLICreateErasesOnlyTheTrashThatItNeeds(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{Capacity: "128MiB"})
	for _, v := range []struct{ name, size, role string }{{"theirs", "32MiB", "other"}, {"small", "16MiB", "storage"}, {"large", "48MiB", "storage"}, {"late", "32MiB", "storage"}} {
		c.Stowage("volume", "create", v.name, "--size", v.size, "--role", v.role)
		c.Stowage("volume", "rm", v.name, "--role", v.role)
	}
	c.fails("The trash takes 128MiB, of which other roles have 32MiB", "volume", "create", "v", "--size", "100MiB")
	c.fails("--purge", "volume", "create", "v", "--size", "16MiB", "--role", "third")
	if output, ok := c.answering("n",
		"volume", "create", "v", "--size", "40MiB"); ok ||
		!strings.Contains(output, "erase volume large") {
		t.Fatalf("after a no on a terminal: %s", output)
	}
	c.wantTrash("theirs", "small", "large", "late")

	if output, ok := c.answering("y", "volume", "create", "v", "--size", "40MiB"); !ok {
		t.Fatalf("after a yes on a terminal: %s", output)
	}
	c.wantTrash("theirs", "small", "late")
	if got := c.Try("volume",
		"create", "w", "--size", "24MiB", "-o",
		"json"); got.Code != 0 || !strings.Contains(got.Stderr, "erasing volume small") ||
		got.Stdout[0] != '{' {
		t.Fatalf("in a script: %+v", got)
	}
	c.wantTrash("theirs", "late")

	if output, ok := c.answering("n", "volume", "rm", "v"); ok || !strings.Contains(output, "Move volume v (40MiB") {
		t.Fatalf("after a no on a terminal: %s", output)
	}
	c.Stowage("volume", "rm", "v")
	c.Stowage("volume", "create", "v", "--size", "72MiB")
	c.wantTrash("theirs")
}

func TestCLITrashMakesRoomForAnotherProfileOfTheSamePool(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{Capacity: "32MiB"})
	const profile = `{csi_plugin_type_selector: {plugin_type: io.stowage.local}, volume_capabilities: {mount: {fs_type: ext4, mount_flags: [%s]}, access_mode: {mode: SINGLE_NODE_WRITER}}}`
	if err := os.Rename(c.WriteFile("profiles", fmt.Sprintf("profile_matrix: {default: "+profile+", quick: "+profile+"}", "", "noatime")), c.Nodes[0].ProfilesFile); err != nil {
		t.Fatal(err)
	}
	c.Eventually("the second pool", func() bool { return strings.Contains(c.Stowage("pool", "ls"), "quick") })
	c.Stowage("volume", "create", "v", "--size", "32MiB", "--profile", "quick")
	c.Eventually("the other pool to shrink", func() bool { return len(c.pools()) == 1 })
	c.Stowage("volume", "rm", "v")
	c.fails("the profiles are", "volume", "create", "w", "--size", "32MiB", "--profile", "absent")
	c.wantTrash("v")
	c.Stowage("volume", "create", "w", "--size", "32MiB", "--profile", "default")
	c.wantTrash()
}

func TestCLIImportErasesAWholeDiskThatIsInTheTrash(t *testing.T) {
	t.Parallel()
	s := startShelf(t, "disk")
	c := cli{s.Cluster, t}
	s.slots["disk"].Attach(s.blank("disk"))
	s.apply("kind: DriveGroup\nname: whole\ndevices: {all: true}\n")
	id := s.devices()["disk"].ID
	s.awaitImportable(id)
	c.Stowage("volume", "import", "v", id)
	c.Stowage("run", "-v", "v", "sh", "-c", "echo precious >v/f")
	c.Stowage("volume", "rm", "v")
	c.fails("in the trash of role storage", "volume", "import", "w", id, "--role", "other")
	c.fails(`no profile "absent"`, "volume", "import", "w", id, "--profile", "absent")
	c.fails("The trash takes", "volume", "create", "w", "--size", "1025MiB")
	c.wantTrash("v")
	if got := c.Try("volume", "import", "w", id); got.Code != 0 || !strings.Contains(got.Stderr, "erasing volume v") {
		t.Fatalf("%+v", got)
	}
	if left := c.Stowage("run", "-v", "w", "ls", "-A", "w/"); left != "" {
		t.Errorf("the next owner found %q", left)
	}
}

func TestCLITrashMakesRoomWhenNoDiskOfAPoolHasEnough(t *testing.T) {
	t.Parallel()
	s := startShelf(t, "a", "b")
	c := cli{s.Cluster, t}
	for name, slot := range s.slots {
		slot.Attach(s.blank(name))
	}
	s.apply("kind: DriveGroup\nname: bulk\nuse: pool\ndevices: {all: true}\n")
	var free int64
	c.Eventually("both disks", func() bool {
		free = c.pools()[0].Free
		return c.pools()[0].Profile == "bulk" && free > shelfDiskBytes
	})
	// Two of these leave more than a third's worth free, half of it on each disk.
	size := fmt.Sprint(free>>20*3/10, "MiB")
	for _, name := range []string{"first", "second"} {
		c.Stowage("volume", "create", name, "--size", size, "--profile", "bulk")
	}
	c.Stowage("volume", "rm", "first")
	c.Stowage("volume", "create", "third", "--size", size, "--profile", "bulk")
	c.wantTrash()
}

// The cluster fails the test if Mesos aborts, or if standalone is sent what would abort it.
func TestCLIRacingRemovalsAndCreatesOnAFullPool(t *testing.T) {
	t.Parallel()
	const racers, rounds = 4, 3
	c := startCLIWith(t, testcluster.Options{Capacity: fmt.Sprint(racers*16, "MiB")})
	race := func(commands func(racer int) []string) (outputs string) {
		var racing sync.WaitGroup
		var mu sync.Mutex
		for racer := range racers {
			racing.Go(func() {
				for _, command := range commands(racer) {
					output, err := c.Command(strings.Fields(command)...).CombinedOutput()
					mu.Lock()
					outputs += fmt.Sprintf("%s: %s%v\n", command, output, err)
					mu.Unlock()
				}
			})
		}
		racing.Wait()
		return outputs
	}
	outputs := race(func(racer int) []string {
		create := fmt.Sprintf("volume create v%d --size 16MiB", racer)
		return append([]string{create}, slices.Repeat([]string{fmt.Sprint("volume rm v", racer), create}, rounds)...)
	})
	if strings.Contains(outputs, "exit status") || len(c.volumes()) != racers ||
		strings.Count(outputs, "erasing") != racers*rounds {
		t.Fatalf("the racers left %+v, and printed\n%s", c.volumes(), outputs)
	}

	race(func(int) []string { return []string{"volume rm v0"} })
	c.wantTrash("v0")
	outputs = race(func(racer int) []string { return []string{fmt.Sprint("volume undelete v0 back", racer)} })
	if strings.Count(outputs, "is back") != 1 || len(c.volumes()) != racers {
		t.Fatalf("the racers left %+v, and printed\n%s", c.volumes(), outputs)
	}
}

func TestCLISaysThatAnOlderProviderIgnoresARemoval(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{Release: true, OwnServe: true})
	c.createHolding("v", "kept")
	c.Upgrade()
	c.fails("until stowage serve is upgraded", "volume", "rm", "v", "--timeout", "5s")
	c.Nodes[0].KillProvider()
	c.Eventually("the upgraded provider to carry out the request", func() bool {
		trash := c.trash()
		return len(trash) == 1 && trash[0].State == cluster.StateTrash
	})
	c.Stowage("volume", "undelete", "v")
	c.wantHolding("v", "kept")
}
