package mirror

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/internal/testkit/testtree"
)

type rig struct {
	*testing.T
	Sender
	from, to string
	// total is what the last pass had to look at.
	total int64
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	testenv.NeedProgram(t, "rsync", "rsync")
	r := &rig{T: t, from: t.TempDir(), to: t.TempDir()}
	r.Progress = func(_, total int64) { r.total = total }
	t.Cleanup(r.Close)
	return r
}

func (r *rig) sh(script string) {
	r.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = r.from
	if output, err := cmd.CombinedOutput(); err != nil {
		r.Fatalf("%s: %v\n%s", script, err, output)
	}
}

func (r *rig) try(ctx context.Context, idle bool) error {
	near, far := net.Pipe()
	received := make(chan error)
	go func() { received <- Receive(r.Context(), far, r.to, r.Device) }()
	defer func() { <-received }()
	return r.Send(ctx, near, r.from, idle)
}

func (r *rig) pass(idle bool) {
	r.Helper()
	testenv.Must(r, r.try(r.Context(), idle))
}

// age makes all that has been written older than the next mark.
func (r *rig) age() { time.Sleep(tick + 50*time.Millisecond) }

func (r *rig) wantExact() {
	r.Helper()
	testtree.WantSame(r, r.from, r.to)
}

func (r *rig) set(path, key, value string) {
	r.Helper()
	testenv.Must(r, unix.Lsetxattr(path, key, []byte(value), 0))
}

func TestACopyIsExact(t *testing.T) {
	testenv.NeedRoot(t)
	r := newRig(t)
	testtree.Fill(t, r.from)
	r.set(r.from, "trusted.stowage.source", "s")
	r.set(r.from, "trusted.stowage.both", "s")
	r.set(r.to, "trusted.stowage.both", "t")
	testenv.Must(t, os.Mkdir(r.to+"/lost+found", 0o700))
	r.pass(false)
	r.pass(true)
	r.wantExact()
	value := make([]byte, 1)
	if _, err := unix.Getxattr(r.to, "trusted.stowage.source", value); err == nil {
		t.Error("the plugin's mark was copied")
	}
	if _, err := unix.Getxattr(r.to, "trusted.stowage.both", value); err != nil || string(value) != "t" {
		t.Errorf("the target's own mark is %q: %v", value, err)
	}
}

func TestTheLastPassFindsEveryChangeAndReadsNoMore(t *testing.T) {
	r := newRig(t)
	r.sh(`mkdir -p busy/deep a b p q; head -c 4M /dev/urandom >busy/deep/large
		for f in rewritten mapped replaced spare labelled parted joined a/f b/f p/f q/f kind; do
			head -c 100 /dev/urandom >$f; touch -d 2020-01-01 $f
		done
		ln parted parted2; cp -p joined joined2; cp -p joined twin; ln twin twin2; mkdir dir; touch dir/f`)
	file, err := os.OpenFile(r.from+"/mapped", os.O_RDWR, 0)
	testenv.Must(t, err)
	defer file.Close()
	mapped, err := unix.Mmap(int(file.Fd()), 0, 100, unix.PROT_WRITE|unix.PROT_READ, unix.MAP_SHARED)
	testenv.Must(t, err)
	defer func() { testenv.Must(t, unix.Munmap(mapped)) }()
	mapped[0]++
	r.age()
	r.pass(false)

	mapped[1]++
	r.set(r.from+"/labelled", "user.new", "x")
	r.sh(`head -c 100 /dev/urandom | dd of=rewritten conv=notrunc; mv spare replaced; mv a c; mv b a; mv c b
		rm parted2; head -c 100 /dev/urandom >parted2; ln -f joined joined2; cp -p twin t; mv t twin2
		touch -d 2020-01-01 rewritten parted2; touch busy/new busy/deep/new
		rm -r kind dir; mkdir kind; ln -s busy dir`)
	// As if the pass had found the two directories swapped, and they were back by now.
	r.sh(fmt.Sprintf("mv p c; mv q p; cp -p p/f %s/p/f; mv p q; mv c p", r.to))
	stamping := r.copied != nil
	r.pass(true)
	r.wantExact()
	if stamping && r.total > 10_000 {
		t.Errorf("the last pass read %d bytes", r.total)
	}
}

func TestAChangeInTheSameTickAsTheMarkIsFound(t *testing.T) {
	r := newRig(t)
	r.sh("echo 1 >f; touch -d 2020-01-01 f")
	r.pass(false)
	r.sh("echo 2 >f; touch -d 2020-01-01 f")
	r.pass(true)
	r.wantExact()
}

func TestACutPassEndsRsyncAndLeavesAllInDoubt(t *testing.T) {
	r := newRig(t)
	r.sh("head -c 2M /dev/urandom >large; echo 1 >f")
	ctx, cut := context.WithCancel(t.Context())
	defer cut()
	r.BytesPerSecond, r.Progress = 1<<20, func(done, _ int64) {
		if done > 100_000 {
			cut()
		}
	}
	if err := r.try(ctx, false); !errors.Is(err, context.Canceled) {
		t.Fatal("the pass ended with ", err)
	}
	// As if the target had lost power before its data was written.
	r.sh(fmt.Sprintf("echo 0 >%s/f; touch -r f %[1]s/f", r.to))
	r.BytesPerSecond = 0
	r.pass(true)
	r.wantExact()
}

func TestLinksLeadNoPassOutOfItsVolume(t *testing.T) {
	r := newRig(t)
	outside := t.TempDir()
	testenv.Must(t, os.WriteFile(outside+"/f", []byte("outside"), 0o600))
	before := testtree.Describe(t, outside)
	r.sh(fmt.Sprintf("ln -s %s d; ln -s %[1]s/f f", outside))
	r.pass(false)
	r.sh("rm d f; mkdir d; echo in >d/f; echo in >f")
	r.pass(true)
	r.wantExact()

	for _, bad := range []part{
		{Dir: []string{"..", filepath.Base(outside)}, Changed: []entry{{Name: "f"}}}, {Changed: []entry{{Name: outside + "/f"}}},
	} {
		near, far := net.Pipe()
		go func() {
			_ = gob.NewEncoder(near).Encode(bad)
			_ = gob.NewDecoder(near).Decode(&reply{})
			_ = near.Close()
		}()
		if err := Receive(t.Context(), far, r.to, false); err == nil || !strings.Contains(err.Error(), "not a file's name") {
			t.Errorf("%+v gave %v", bad, err)
		}
	}
	if diff := cmp.Diff(before, testtree.Describe(t, outside)); diff != "" {
		t.Error(diff)
	}
}

func TestTheReceiversJailHasOnlyItsVolume(t *testing.T) {
	testenv.NeedRoot(t)
	dir, outside := t.TempDir(), t.TempDir()
	testenv.Must(t, os.Symlink("/usr", dir+"/link"))
	cmd := exec.Command("/bin/sh", "-ec", `touch mine; test ! -e link/bin; test ! -e "$0"; test ! -w /usr; test ! -w /`, outside)
	cmd.Dir = dir
	testenv.Must(t, startJailed(cmd, "/bin/sh"))
	testenv.Must(t, cmd.Wait())
	testenv.Must(t, os.Remove(dir+"/mine"))
}

func TestAFullTargetIsNamed(t *testing.T) {
	testenv.NeedRoot(t)
	r := newRig(t)
	testenv.Must(t, unix.Mount("tmpfs", r.to, "tmpfs", 0, "size=1M"))
	defer func() { testenv.Must(t, unix.Unmount(r.to, unix.MNT_DETACH)) }()
	r.sh("head -c 8M /dev/urandom >large")
	if err := r.try(t.Context(), false); err == nil || errors.Is(err, ErrCut) || !strings.Contains(err.Error(), "No space left") {
		t.Error("the pass ended with ", err)
	}
}

func TestADeviceIsCopiedOverWhatTheTargetHad(t *testing.T) {
	r := newRig(t)
	r.Device, r.from, r.to = true, r.from+"/device", r.to+"/device"
	data, junk := make([]byte, 3*chunkBytes+512), make([]byte, 3*chunkBytes+512)
	_, _ = rand.Read(data[chunkBytes : 2*chunkBytes+1])
	_, _ = io.ReadFull(rand.Reader, junk)
	testenv.Must(t, errors.Join(os.WriteFile(r.from, data, 0o600), os.WriteFile(r.to, junk, 0o600)))
	r.pass(true)
	if got, _ := os.ReadFile(r.to); !bytes.Equal(got, data) {
		t.Error("the copy differs")
	}
	testenv.Must(t, os.Truncate(r.to, chunkBytes))
	if err := r.try(t.Context(), true); err == nil || !strings.Contains(err.Error(), "smaller") {
		t.Error("a small target gave ", err)
	}
}

func TestAMissingRsyncIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	near, _ := net.Pipe()
	if err := (&Sender{}).Send(t.Context(), near, t.TempDir(), true); err == nil || !strings.Contains(err.Error(), "package rsync") {
		t.Error("the pass ended with ", err)
	}
}
