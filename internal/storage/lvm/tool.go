package lvm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"golang.org/x/sys/unix"
)

// lockDir is the host's, so that every daemon and plugin on it meets the same locks.
const lockDir = "/run/stowage-lvm"

// ErrPartial means that some of a group's disks are there, and some are not.
var ErrPartial = errors.New("lacks the disk")

// Member is a claimed disk of a volume group that Stowage made.
type Member struct {
	UUID, DeviceID string
	// Path is empty while the disk is missing.
	Path string
	// Leaving means that it is being released.
	Leaving bool
}

// Tool runs LVM's commands on one volume group.
type Tool struct {
	Name string
	// Members is nil for a group that Stowage did not make. Otherwise LVM reads no other device.
	Members func() ([]Member, error)
}

// session is a Tool's turn at its group.
type session struct {
	Tool
	lock    *os.File
	members []Member
	// known are the disks of a group that Stowage did not make, by the last report.
	known []string
	// changed means that the last report no longer holds.
	changed bool
}

// CheckTools says what this host lacks for logical volumes, if anything.
func CheckTools() error {
	for _, needed := range [][2]string{{"lvm", "lvm2"}, {"dmsetup", "dmsetup"}, {"thin_check", "thin-provisioning-tools"}} {
		if _, err := blockdev.FindTool(needed[0]); err != nil {
			return fmt.Errorf("%w: install the package %s", err, needed[1])
		}
	}
	control, err := os.Open(mapperControl)
	if err != nil {
		return fmt.Errorf("the kernel's device-mapper is unusable: %w", err)
	}
	return control.Close()
}

// tryLock fails with EWOULDBLOCK if another has the lock.
func tryLock(name string) (*os.File, error) {
	if err := os.MkdirAll(lockDir, 0o700); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(filepath.Join(lockDir, name), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func unlock(f *os.File) {
	_ = unix.Flock(int(f.Fd()), unix.LOCK_UN) // A child between fork and exec would keep the lock past the close.
	f.Close()
}

// begin waits until no other Stowage process is at work on the group, nor any command that a killed one left running.
func (t Tool) begin(ctx context.Context) (s *session, err error) {
	if err := CheckTools(); err != nil {
		return nil, err
	}
	s = &session{Tool: t}
	for {
		if s.lock, err = tryLock(t.Name + ".busy"); !errors.Is(err, unix.EWOULDBLOCK) {
			break
		}
		if err := backoff.Sleep(ctx, 20*time.Millisecond); err != nil {
			return nil, fmt.Errorf("an earlier command on the volume group %s is still running: %w", t.Name, err)
		}
	}
	if err != nil {
		return nil, err
	}
	if s.members, err = t.members(); err != nil {
		s.end()
		return nil, err
	}
	return s, nil
}

func (t Tool) members() ([]Member, error) {
	if t.Members == nil {
		return nil, nil
	}
	return t.Members()
}

func (s *session) end() { unlock(s.lock) }

func (s *session) devices() (paths []string) {
	if s.Members == nil {
		return s.known
	}
	for _, m := range s.members {
		if m.Path != "" {
			paths = append(paths, m.Path)
		}
	}
	return paths
}

// hearsUdev is false in an IPC namespace, where a command would wait for ever for udev's semaphore.
func hearsUdev() bool {
	const firstIPCNamespace = 0xEFFFFFFF
	var stat unix.Stat_t
	return unix.Stat("/proc/self/ns/ipc", &stat) != nil || stat.Ino == firstIPCNamespace
}

// run lets a program finish whatever becomes of the caller: stopped half-way, it could leave a device suspended. It has
// the lock as its input, where any question of its own meets the end of a file, which counts as a no.
func (s *session) run(program string, args ...string) ([]byte, error) {
	path, err := blockdev.FindTool(program)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C", "LVM_SUPPRESS_FD_WARNINGS=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// Its output goes to files, since a write to the pipe of a dead parent would kill it.
	var outputs [2]*os.File
	for i := range outputs {
		fd, err := unix.MemfdCreate(program, unix.MFD_CLOEXEC)
		if err != nil {
			return nil, err
		}
		outputs[i] = os.NewFile(uintptr(fd), fmt.Sprint("/proc/self/fd/", fd))
		defer outputs[i].Close()
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = s.lock, outputs[0], outputs[1]
	// LVM also prints remarks, as when it meets a damaged disk, so a report needs a file of its own.
	if program == "lvm" && slices.Contains([]string{"fullreport", "pvs"}, args[0]) {
		cmd.Env, cmd.Stdout, cmd.ExtraFiles = append(cmd.Env, "LVM_REPORT_FD=3"), nil, outputs[:1]
	}
	if err := cmd.Run(); err != nil {
		said, _ := os.ReadFile(outputs[1].Name())
		return nil, fmt.Errorf("%s %s: %w: %s", program, args[0], err, bytes.Join(bytes.Fields(said), []byte(" ")))
	}
	return os.ReadFile(outputs[0].Name())
}

func (s *session) lvm(command string, args ...string) ([]byte, error) {
	// A tenant's bytes are never scanned, and dmeventd neither grows a pool nor unmounts its volumes.
	config := "devices/scan_lvs=0 devices/issue_discards=0 activation/monitoring=0 allocation/thin_pool_metadata_require_separate_pvs=0"
	if !hearsUdev() {
		config += " activation/udev_sync=0 activation/udev_rules=0"
	}
	if s.Members != nil {
		if len(s.devices()) == 0 {
			return nil, fmt.Errorf("no disk of the volume group %s is there: %w", s.Name, blockdev.ErrMissing)
		}
		// The archive would keep a month of copies of the metadata, none of which can bring a thin volume back.
		config += " backup/archive=0"
		args = slices.Concat([]string{"--devices", strings.Join(s.devices(), ",")}, args)
	}
	return s.run("lvm", slices.Concat([]string{command, "--config", config}, args)...)
}

func (s *session) do(command string, args ...string) error {
	_, err := s.lvm(command, args...)
	return err
}

// commit runs a command that writes the group's metadata.
func (s *session) commit(command string, args ...string) error {
	return errors.Join(s.do(command, args...), flush(s.devices()))
}

func (s *session) dmsetup(args ...string) error {
	if !hearsUdev() {
		args = append(args, "--noudevsync")
	}
	_, err := s.run("dmsetup", args...)
	return err
}

// path is how commands name a logical volume.
func (s *session) path(name string) string { return s.Name + "/" + name }

// report reads the group, and first mends what a power cut has left of its metadata.
func (s *session) report() (*Report, error) {
	r, err := s.reportAsItIs()
	suspects := s.devices()
	if err != nil && s.Members == nil {
		suspects = s.strays()
	}
	tried, unmended := s.mend(suspects)
	if tried {
		r, err = s.reportAsItIs()
	}
	if err != nil {
		return nil, errors.Join(err, unmended)
	}
	if tried && len(r.Missing()) == 0 {
		// This gives every disk the newest text, also one that had only just joined and has no earlier one.
		_ = s.commit("vgck", "--updatemetadata", s.Name) // The group works without.
	}
	return r, nil
}

// strays returns the physical volumes on which LVM finds no metadata that it can read.
func (s *session) strays() []string {
	paths, _ := s.lvm("pvs", "--noheadings", "-o", "pv_name", "--select", "pv_mda_count=0")
	return strings.Fields(string(paths))
}

func (s *session) reportAsItIs() (*Report, error) {
	output, err := s.lvm("fullreport", append(slices.Clone(reportArgs), s.Name)...)
	if err != nil {
		return nil, fmt.Errorf("the volume group %s cannot be read: %w: %w", s.Name, blockdev.ErrMissing, err)
	}
	r, err := parseReport(s.Name, output)
	if err != nil {
		return nil, err
	}
	for i, d := range r.Disks {
		r.Disks[i].closed = d.closed || slices.ContainsFunc(s.members, func(m Member) bool { return m.UUID == d.UUID && m.Leaving })
	}
	s.known = r.devices()
	return r, nil
}

// lacking is the error for missing disks, which it names as the operator knows them.
func (t Tool) lacking(disks []Disk) error {
	if len(disks) == 0 {
		return nil
	}
	members, _ := t.members() // Their UUIDs will do.
	var names []string
	for _, d := range disks {
		name := "with the UUID " + d.UUID
		if i := slices.IndexFunc(members, func(m Member) bool { return m.UUID == d.UUID }); i >= 0 {
			name = members[i].DeviceID
		}
		if d.Path != "" {
			name += fmt.Sprintf(" (vgextend --restoremissing %s %s takes it back)", t.Name, d.Path)
		}
		names = append(names, name)
	}
	return fmt.Errorf("the volume group %s %w %s: %w", t.Name, ErrPartial, strings.Join(names, " and the disk "),
		blockdev.ErrMissing)
}

func bytesArg(bytes int64) string { return fmt.Sprint(bytes, "b") }
