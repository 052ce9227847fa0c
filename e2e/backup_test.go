package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/internal/testkit/testtree"
)

const vaultPassword = "correct horse battery"

// vault is a repository and the files that open it. It outlives any one cluster of its test.
type vault struct {
	t                        testing.TB
	repository, passwordFile string
	// env has NAME=VALUE for the policy's envFile.
	env []string
}

func newVault(t testing.TB) vault {
	testenv.NeedRestic(t)
	dir := t.TempDir()
	v := vault{t: t, repository: dir + "/repository", passwordFile: dir + "/password"}
	v.setPassword(vaultPassword)
	return v
}

func (v vault) setPassword(text string) {
	testenv.Must(v.t, os.WriteFile(v.passwordFile, []byte(text+"\n"), 0o600))
}

// policy writes a spec that covers the volumes, and returns its path.
func (v vault) policy(c cli, volumes, more string) string {
	envFile := c.WriteFile("restic.env", strings.Join(v.env, "\n"))
	return c.WriteFile("policy.yaml", fmt.Sprintf(
		"kind: BackupPolicy\nname: nightly\nvolumes: [%s]\nrepository: %s\npasswordFile: %s\nenvFile: %s\nmaxFreeze: 2m\n%s\n",
		volumes, v.repository, v.passwordFile, envFile, more))
}

// restic runs the program as someone would who has no Stowage.
func (v vault) restic(args ...string) string {
	v.t.Helper()
	cmd := exec.Command("restic", append([]string{"-r", v.repository, "-p", v.passwordFile, "--no-cache", "--quiet"}, args...)...)
	cmd.Env = append(os.Environ(), v.env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		v.t.Fatalf("restic %v: %v\n%s", args, err, output)
	}
	return string(output)
}

func (c cli) backups(args ...string) (backups []backupapi.Backup) {
	c.t.Helper()
	c.JSON(&backups, append([]string{"backup", "ls"}, args...)...)
	return backups
}

// mounted returns the directory of a volume, once a task has had it.
func (c cli) mounted(name string) string {
	c.t.Helper()
	c.Stowage("run", "-v", name+":d", "true")
	return c.inspect(name).Path + "/"
}

func (c cli) awaitNoJob() {
	c.t.Helper()
	c.Eventually("the jobs to end", func() bool {
		result := c.Try("job", "ls", "--running", "-o", "json")
		return result.Stderr == "" && strings.TrimSpace(result.Stdout) == "[]"
	})
}

func TestABackupIsExactAndOutlivesItsCluster(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	v, c := newVault(t), startCLI(t, 1)
	c.Stowage("volume", "create", "v", "--size", "32MiB")
	source := c.mounted("v")
	testtree.Fill(t, source)
	const mark = blockdev.AttributePrefix + "claim"
	c.must(unix.Setxattr(source, mark, []byte("of this disk"), 0))
	c.fails("has no backup policy", "backup", "create", "v")
	c.prints("made a new repository", "apply", "-f", v.policy(c, "v", ""))
	c.prints("backed up v@", "backup", "create", "v")
	b := c.backups("v")[0]
	if got := v.restic("dump", b.ID, b.Path+"/d/a"); got != "a\n" || b.Size != 32*mib || b.Profile != "default" {
		t.Errorf("plain restic read %q from %+v", got, b)
	}

	fresh := startCLI(t, 1)
	v.setPassword("mistyped")
	fresh.fails("the password does not open", "apply", "-f", v.policy(fresh, "v", ""))
	v.setPassword(vaultPassword)
	fresh.Stowage("apply", "-f", v.policy(fresh, "v", ""))
	fresh.Stowage("apply", "--role", "other", "-f", v.policy(fresh, "v", ""))
	fresh.fails("role other has no backup", "volume", "create", "theirs", "--from-backup", "v", "--role", "other")
	fresh.prints("volume back restored from v@"+b.ShortID(), "volume", "create", "back", "--from-backup", "v")
	target := fresh.mounted("back")
	testtree.WantSame(t, source, target)
	if _, err := unix.Getxattr(target, mark, nil); err == nil {
		t.Error("the restored volume has the mark of another disk")
	}

	packs, _ := filepath.Glob(v.repository + "/data/*/*")
	for _, pack := range packs {
		c.must(os.Remove(pack))
	}
	c.fails("not every repository is sound", "backup", "verify")
	c.fails("failed its last check", "doctor")
	fresh.fails("restic ", "volume", "create", "half", "--from-backup", "v")
	fresh.Eventually("the half-made volume to go", func() bool { return len(fresh.volumes()) == 1 })
	fresh.awaitFree((1024 - 32) * mib)
}

func TestPruningSparesAnEarlierVolumeOfTheSameName(t *testing.T) {
	t.Parallel()
	v, c := newVault(t), startCLI(t, 1)
	c.createHolding("v", "old")
	c.Stowage("apply", "-f", v.policy(c, "v", "keep: {last: 1}"))
	c.Stowage("backup", "create", "v")
	c.Stowage("volume", "rm", "--purge", "v")
	c.createHolding("v", "new")
	c.Stowage("backup", "create", "v")

	v.setPassword("mistyped")
	c.fails("the password does not open", "backup", "create", "v")
	c.fails("the backup of v failed", "doctor")
	if failed, _ := hostOf(t, c.Cluster).metric("stowage_backup_failed"); failed != 1 {
		t.Errorf("the metric of the failure is %v", failed)
	}
	v.setPassword(vaultPassword)
	var latest volumes.Job
	c.JSON(&latest, "backup", "create", "v")
	c.Eventually("pruning", func() bool {
		files, _ := os.ReadDir(v.repository + "/snapshots")
		return len(files) == 2
	})
	kept := c.backups("v")
	if len(kept) != 2 || kept[0].Lineage == kept[1].Lineage || kept[1].Job != latest.ID {
		t.Fatalf("after job %s the backups are %+v", latest.ID, kept)
	}
	c.fails("2 different volumes have been called v", "volume", "create", "back", "--from-backup", "v")
	c.Stowage("volume", "create", "back", "--from-backup", "v@"+kept[0].ShortID())
	c.wantHolding("back", "old")
}

func TestAHostKeepsItsScheduleAloneAndARestoreOutlivesAKill(t *testing.T) {
	t.Parallel()
	v, c := newVault(t), startCLIWith(t, testcluster.Options{OwnServe: true})
	h := hostOf(t, c.Cluster)
	c.createHolding("v", "kept")
	c.StopScheduler()
	c.Stowage("apply", "-f", v.policy(c, "v", `schedule: "@every 1s"`))
	c.Eventually("a scheduled backup", func() bool {
		return strings.Contains(c.Stowage("job", "ls"), "done")
	})
	c.Stowage("apply", "-f", v.policy(c, "v", ""))
	c.awaitNoJob()

	worker := h.workerAfter(0)
	c.Stowage("volume", "create", "back", "--from-backup", "v", "--detach")
	c.must(syscall.Kill(worker, syscall.SIGKILL))
	h.workerAfter(worker)
	// Whenever a task gets the volume, it must be whole.
	c.Eventually("a task on the restored volume", func() bool {
		result := c.Try("run", "-v", "back:d", "sh", "-c", "echo started; cat d/f")
		if result.Stdout != "" && result.Stdout != "started\nkept\n" {
			t.Fatalf("a task found %+v", result)
		}
		return result.Code == 0
	})
	c.awaitNoJob()
	c.awaitFree((1024 - 2*16) * mib)
}

func TestWithoutRoomForACopyOnlyAnIdleVolumeIsBackedUp(t *testing.T) {
	t.Parallel()
	v, c := newVault(t), startCLIWith(t, testcluster.Options{Capacity: "24MiB"})
	c.createHolding("v", "kept")
	c.Stowage("apply", "-f", v.policy(c, "v", ""))
	open, err := os.Open(c.mounted("v") + "f")
	c.must(err)
	c.fails("the volume is in use by", "backup", "create", "v")
	c.must(open.Close())
	c.prints("backed up v@", "backup", "create", "v")
}
