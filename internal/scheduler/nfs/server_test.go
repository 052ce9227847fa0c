package nfs

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"github.com/stowage/stowage/internal/spec/nfsspec"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

const (
	opGetAttributes = 9
	sizeAttribute   = 1 << 4
	opLookup        = 15
	opPutHandle     = 22
	errAccess       = statusError(13)
)

// rig is a server over volumes on loop devices of its own.
type rig struct {
	testing.TB
	*Server
	key  ed25519.PrivateKey
	logs *test.Hook
	stop func()
}

func newRig(t testing.TB, fsTypes ...string) *rig {
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "ganesha.nfsd", "nfs-ganesha and nfs-ganesha-vfs")
	testenv.NeedProgram(t, "dbus-daemon", "dbus")
	testenv.NeedProgram(t, "nfs-cp", "libnfs-utils")
	public, private, _ := ed25519.GenerateKey(nil)
	log, logs := test.NewNullLogger()
	r := &rig{
		TB:   t,
		key:  private,
		logs: logs,
		Server: &Server{Sandbox: t.TempDir(), StateDir: t.TempDir(), Log: log, Settings: nfsspec.Settings{
			Format: nfsspec.Format, Name: "test", Bind: "127.0.0.1", Port: freePort(t), LogLevel: "event", GraceSeconds: 2,
			Control: fmt.Sprint("127.0.0.1:", freePort(t)), Key: public, Task: "task",
		}},
	}
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	r.must(err)
	r.Server.Output = output
	t.Cleanup(func() {
		if text, _ := os.ReadFile(output.Name()); output.Close() == nil && t.Failed() {
			t.Logf("Ganesha wrote:\n%s", text[max(0, len(text)-6000):])
		}
	})
	for _, fsType := range fsTypes {
		testenv.NeedProgram(t, "mkfs."+fsType, map[string]string{"ext4": "e2fsprogs", "xfs": "xfsprogs"}[fsType])
		r.shell(
			`truncate -s 512M "$1.img" && mkfs.$2 -q "$1.img" && mkdir "$1" && mount -o loop "$1.img" "$1" && chmod 777 "$1" && echo "$2" > "$1/f"`,
			r.dir(fsType), fsType)
		t.Cleanup(func() { r.shell(`umount "$1"`, r.dir(fsType)) })
		r.Settings.Exports = append(
			r.Settings.Exports,
			nfsspec.Export{
				ID:      nfsspec.DefaultID(fsType),
				Volume:  fsType,
				Path:    "/share/" + fsType,
				Clients: []nfsspec.Rule{rule("127.0.0.1", "rw", "none")},
			},
		)
	}
	return r
}

func rule(address, access, squash string) nfsspec.Rule {
	return nfsspec.Rule{Addresses: []string{address}, Access: access, Squash: squash}
}

func freePort(t testing.TB) uint16 {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return uint16(listener.Addr().(*net.TCPAddr).Port)
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) shell(script string, args ...string) string {
	r.Helper()
	output, err := exec.Command("sh", append([]string{"-c", script, "sh"}, args...)...).CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v: %s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (r *rig) dir(volume string) string { return filepath.Join(r.Sandbox, nfsspec.VolumePath(volume)) }

// start runs a copy of the server, and returns once it serves.
func (r *rig) start() {
	r.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	server, starts, ended := *r.Server, len(r.pids()), make(chan error, 1)
	go func() { ended <- server.Run(ctx) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		r.must(<-ended)
	})
	r.Cleanup(r.stop)
	r.eventually("Ganesha to start", func() bool { return len(r.pids()) > starts || len(ended) > 0 })
	if len(ended) > 0 {
		r.stop()
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("waited in vain for %s", what)
		}
	}
}

// pids lists every Ganesha that has served.
func (r *rig) pids() (pids []int) {
	for _, entry := range r.logs.AllEntries() {
		if pid, ok := entry.Data["pid"].(int); ok && entry.Level == logrus.InfoLevel {
			pids = append(pids, pid)
		}
	}
	return pids
}

func nfsURL(port uint16, path string) string {
	return fmt.Sprintf("nfs://127.0.0.1%s?version=4&nfsport=%d", path, port)
}

func (r *rig) reads(volume string) bool {
	output, err := exec.Command("nfs-cat", nfsURL(r.Settings.Port, "/share/"+volume+"/f")).Output()
	return err == nil && string(output) == volume+"\n"
}

// writer returns the user that a client's root becomes, or -1 if it may not write.
func (r *rig) writer(volume string) int {
	name := uuid.NewString()
	_ = exec.Command("nfs-cp", "/etc/passwd", nfsURL(r.Settings.Port, "/share/"+volume+"/"+name)).Run() // the file tells
	info, err := os.Stat(filepath.Join(r.dir(volume), name))
	if err != nil {
		return -1
	}
	return int(info.Sys().(*syscall.Stat_t).Uid)
}

func (r *rig) send(generation uint64, rules ...nfsspec.Rule) error {
	exports := slices.Clone(r.Settings.Exports)
	exports[0].Clients = rules
	return Send(r.Context(), r.Settings.Control, r.key,
		Update{Format: nfsspec.Format, Task: "task", Generation: generation, Exports: exports})
}

func (r *rig) dial() net.Conn {
	conn, err := net.Dial("tcp", r.Settings.LocalAddress())
	r.must(err)
	r.Cleanup(func() { _ = conn.Close() })
	return conn
}

func opaque(data []byte) []byte {
	return slices.Concat(words(uint32(len(data))), data, make([]byte, -len(data)&3))
}

func (r *rig) handleOf(volume string) []byte { return r.handleOn(r.dial(), volume) }

func (r *rig) handleOn(conn net.Conn, volume string) []byte {
	r.Helper()
	operations := words(opPutRoot)
	for _, name := range []string{"share", volume, "f"} {
		operations = slices.Concat(operations, words(opLookup), opaque([]byte(name)))
	}
	results, err := compound(conn, 0, 5, append(operations, words(opGetHandle)...))
	r.must(err)
	// Each result starts with its operation and its status.
	handle := results[5*8:]
	return handle[4 : 4+binary.BigEndian.Uint32(handle)]
}

func use(conn net.Conn, handle []byte) error {
	_, err := compound(conn, 0, 2,
		slices.Concat(words(opPutHandle), opaque(handle), words(opGetAttributes, 1, sizeAttribute)))
	return err
}

func TestChangedRulesTakeEffectWithoutARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t, "ext4", "xfs")
	r.start()
	const denied, squashed = -1, 1<<32 - 2
	conn, handle := r.dial(), r.handleOf("ext4")
	for i, step := range []struct {
		rules  []nfsspec.Rule
		reads  bool
		writer int
	}{
		{[]nfsspec.Rule{rule("127.0.0.1", "rw", "none")}, true, 0},
		{[]nfsspec.Rule{rule("127.0.0.1", "ro", "")}, true, denied},
		{[]nfsspec.Rule{rule("10.0.0.0/8", "rw", ""), rule("fd00::/64", "rw", ""), rule("::1", "rw", "")}, false, denied},
		{[]nfsspec.Rule{rule("127.0.0.0/8", "rw", "")}, true, squashed},
		{nil, false, denied},
		{[]nfsspec.Rule{rule("*", "rw", "all")}, true, squashed},
		{[]nfsspec.Rule{rule("127.0.0.1", "none", ""), rule("*", "rw", "")}, false, denied},
		{[]nfsspec.Rule{rule("::/0", "none", ""), rule("0.0.0.0/0", "ro", "")}, true, denied},
	} {
		r.must(r.send(uint64(i), step.rules...))
		if reads, writer := r.reads("ext4"), r.writer("ext4"); reads != step.reads || writer != step.writer {
			t.Errorf("under %v a client reads: %v, and writes as %d", step.rules, reads, writer)
		}
		if err := use(conn, handle); step.reads && err != nil || !step.reads && !errors.Is(err, errAccess) {
			t.Errorf("under %v a client that was connected before gets %v", step.rules, err)
		}
	}
	if err := r.send(100, rule("127.0.0.1; } EXPORT {", "rw", "")); err == nil || !r.reads("ext4") || !r.reads("xfs") {
		t.Errorf("a bad rule gave %v, or harmed an export", err)
	}
	if pids := r.pids(); len(pids) != 1 {
		t.Errorf("Ganesha ran as %v", pids)
	}
}

func TestHandlesAndIdentitySurviveKillsAndRenumbering(t *testing.T) {
	t.Parallel()
	r := newRig(t, "ext4", "xfs")
	r.start()
	handles := [][]byte{r.handleOf("ext4"), r.handleOf("xfs")}
	identity, _ := loadIdentity(r.StateDir)
	check := func(after string) {
		t.Helper()
		for i, volume := range []string{"ext4", "xfs"} {
			if err := use(r.dial(), handles[i]); err != nil || !bytes.Equal(r.handleOf(volume), handles[i]) {
				t.Errorf("after %s, the old handle on %s gives %v, or has changed", after, volume, err)
			}
		}
	}
	if !r.reads("ext4") || !strings.Contains(r.shell(`find "$1"`, r.StateDir), "Libnfs") {
		t.Error("the client is not in the recovery state")
	}
	if seen := r.shell(`nfs-ls "$1"`, nfsURL(r.Settings.Port, "/share/xfs")); strings.Contains(seen, "\n") {
		t.Errorf("a client sees more than its own file:\n%s", seen)
	}

	r.must(syscall.Kill(r.pids()[0], syscall.SIGKILL))
	r.eventually("Ganesha to restart", func() bool {
		return len(r.pids()) == 2 && Probe(t.Context(), r.Settings.LocalAddress()) == nil
	})
	check("a kill")

	r.stop()
	brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if Probe(brief, r.Settings.LocalAddress()) == nil {
		t.Error("the probe passes with no server")
	}
	for _, volume := range []string{"ext4", "xfs"} {
		// The second device is attached while the first is in use, so its number differs.
		r.shell(`new=$(losetup -f --show "$1.img") && umount "$1" && mount "$new" "$1" && losetup -d "$new"`, r.dir(volume))
	}
	slices.Reverse(r.Settings.Exports)
	r.start()
	check("renumbering")
	if now, err := loadIdentity(r.StateDir); now != identity || err != nil {
		t.Errorf("the identity %s became %s (%v)", identity, now, err)
	}
}

// open introduces a client and has it open the file f: anew by its name or, given its handle, as one that it had open before a restart.
func (r *rig) open(client string, reclaimed []byte) error {
	const opOpen, opSetClient, opConfirmClient, forReading, claimByName, claimPrevious = 18, 35, 36, 1, 0, 1
	conn := r.dial()
	callback := slices.Concat(words(0), opaque([]byte("tcp")),
		opaque([]byte(fmt.Sprintf("127.0.0.1.%d.%d", r.Settings.Port>>8, r.Settings.Port&0xff))), words(0))
	results, err := compound(conn, 0, 1, slices.Concat(words(opSetClient, 1, 1), opaque([]byte(client)), callback))
	r.must(err)
	idAndVerifier := results[8:24]
	_, err = compound(conn, 0, 1, slices.Concat(words(opConfirmClient), idAndVerifier))
	r.must(err)
	open := slices.Concat(words(opOpen, 0, forReading, 0), idAndVerifier[:8], opaque([]byte("owner")), words(0))
	if reclaimed != nil {
		_, err = compound(conn, 0, 2, slices.Concat(words(opPutHandle), opaque(reclaimed), open, words(claimPrevious, 0)))
		return err
	}
	directory := slices.Concat(words(opPutRoot, opLookup), opaque([]byte("share")), words(opLookup), opaque([]byte("ext4")))
	_, err = compound(conn, 0, 4, slices.Concat(directory, open, words(claimByName), opaque([]byte("f"))))
	return err
}

func TestAClientReclaimsItsOpenFileFromTheNextTask(t *testing.T) {
	const errNoGrace, errMinorVersion = statusError(10033), statusError(10021)
	t.Parallel()
	r := newRig(t, "ext4")
	r.Settings.GraceSeconds = 90
	r.start()
	handle := r.handleOf("ext4")
	r.must(r.open("known", nil))
	r.stop()
	r.start()
	if stranger, known := r.open("stranger", handle), r.open("known", handle); known != nil ||
		!errors.Is(stranger, errNoGrace) {
		t.Errorf("reclaiming gives the client %v, and a stranger %v", known, stranger)
	}
	for minor, want := range []error{nil, nil, nil, errMinorVersion} {
		if _, err := compound(r.dial(), uint32(minor), 0, nil); !errors.Is(err, want) {
			t.Errorf("NFS 4.%d gives %v", minor, err)
		}
	}
}

func TestTwoServersShareAHostAndHoldOnlyTheirOwnVolumes(t *testing.T) {
	t.Parallel()
	first, second := newRig(t, "ext4"), newRig(t, "ext4")
	first.start()
	second.start()
	first.must(first.send(1))
	if first.reads("ext4") || !second.reads("ext4") {
		t.Error("one server's rules reached the other")
	}
	mounts := first.shell(`cat "/proc/$1/mountinfo"`, fmt.Sprint(first.pids()[0]))
	if strings.Contains(mounts, second.dir("ext4")) || !strings.Contains(mounts, exportDir(nfsspec.DefaultID("ext4"))) {
		t.Errorf("the first server has these mounts:\n%s", mounts)
	}
}

func TestWhatCannotBeServedIsRefused(t *testing.T) {
	r := newRig(t)
	r.Settings.Exports = []nfsspec.Export{{ID: 1, Volume: "plain", Path: "/plain"}}
	r.must(os.Mkdir(r.dir("plain"), 0o755))
	if err := r.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "directory of a larger filesystem") {
		t.Errorf("a plain directory gives %v", err)
	}
}

func TestAMissingGaneshaNamesThePackages(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	server := Server{Settings: sampleSettings()}
	if err := server.Run(t.Context()); !errors.Is(err, ErrNotInstalled) ||
		!strings.Contains(err.Error(), "nfs-ganesha, nfs-ganesha-vfs and dbus") {
		t.Errorf("got %v", err)
	}
}

func TestWithoutAGracePeriodNobodyWaitsForAnAbsentClient(t *testing.T) {
	t.Parallel()
	r := newRig(t, "ext4")
	r.Settings.GraceSeconds = 0
	r.start()
	r.must(r.open("absent", nil))
	r.stop()
	r.start()
	r.must(r.open("new", nil))
}
