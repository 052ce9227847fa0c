// Package vm gives a test a throwaway Debian machine, with what a container lacks: systemd, cgroups, udev,
// device-mapper, the kernel's NFS client, disks with serial numbers, reboots and power cuts.
//
// qemu emulates it in software, with one processor and no network. The image is made once, booted once, and its memory
// saved, so Start only has to resume a copy. With MESOS_PREFIX set, the machine has that Mesos at the same path.
//
// Tests skip unless STOWAGE_VM is set. With STOWAGE_VM=hold, the machine of a test that fails stays up for vmsh.
// STOWAGE_VM_TRACE=1 logs each script, and how long it took.
package vm

import (
	"fmt"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/internal/testkit/vm/wire"
)

// Patience is how long a test waits for a script, a boot or a condition.
const Patience = 5 * time.Minute

const (
	qemu        = "qemu-system-x86_64"
	rootDisk    = "root.qcow2"
	savedMemory = "memory"
	kernelArgs  = "root=/dev/vda rw console=ttyS0 quiet mitigations=off norandmaps fsck.mode=skip "
)

// Cgroups is a layout of cgroups, as the kernel arguments that choose it. Mesos refuses the hybrid one.
type Cgroups string

const (
	CgroupsV1 Cgroups = "systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1"
	CgroupsV2 Cgroups = "systemd.unified_cgroup_hierarchy=1"
)

// Machine is one VM. Scripts may run in it from several goroutines, but only the test's may change its power or disks.
type Machine struct {
	t     testing.TB
	image image
	// dir has the disks, sockets and logs.
	dir   string
	disks []Disk
	saved bool

	process *os.Process
	// off is closed when qemu has ended.
	off     chan struct{}
	monitor *monitor
	agent   *rpc.Client
}

// Start returns a fresh machine that has booted and been through the stages. It is thrown away when the test ends.
// Its clock goes on from when it was saved, until it boots again: a jump would set off its daemons' timeouts.
func Start(t testing.TB, stages ...Stage) *Machine {
	t.Helper()
	return CgroupsV1.Start(t, stages...)
}

// Start returns such a machine with this layout.
func (c Cgroups) Start(t testing.TB, stages ...Stage) *Machine {
	t.Helper()
	need(t)
	i := prepareImage(t, c)
	for _, stage := range stages {
		i = i.after(t, stage)
	}
	return i.resume(t)
}

func (i image) resume(t testing.TB) *Machine {
	t.Helper()
	m := newMachine(t, i, filepath.Join(i.saved, rootDisk), "qcow2")
	memory, err := os.Open(filepath.Join(i.saved, savedMemory))
	testenv.Must(t, err)
	defer memory.Close()
	m.launch(memory)
	return m
}

func newMachine(t testing.TB, i image, base, format string) *Machine {
	t.Helper()
	// A test's own directory can be too long for a socket.
	dir, err := os.MkdirTemp("", "stowage-vm-")
	testenv.Must(t, err)
	m := &Machine{t: t, image: i, dir: dir}
	t.Cleanup(m.discard)
	onHost(t, exec.Command("qemu-img", "create", "-q", "-f", "qcow2", "-b", base, "-F", format, m.path(rootDisk)))
	return m
}

func (m *Machine) path(name string) string { return filepath.Join(m.dir, name) }

func (i image) qemuArgs(dir string) []string {
	args := []string{
		"-accel", "tcg", "-cpu", "Nehalem", "-smp", "1", "-m", "4G",
		"-nodefaults", "-display", "none", "-nic", "none", "-no-reboot",
		"-kernel", i.disk + "/kernel", "-initrd", i.disk + "/initrd", "-append", kernelArgs + string(i.cgroups),
		"-drive", "if=virtio,format=qcow2,cache=unsafe,file=" + filepath.Join(dir, rootDisk),
		// With event indexes, the emulated controller once stopped for good under a deep queue.
		"-device", "virtio-scsi-pci,event_idx=off", "-device", "virtio-rng-pci", "-device", "virtio-serial-pci",
		"-chardev", "file,id=console,append=on,path=" + dir + "/console.log", "-serial", "chardev:console",
		"-qmp", "unix:" + dir + "/monitor,server=on,wait=off",
	}
	for _, port := range []string{wire.TestPort, wire.ShellPort} {
		args = append(args, "-chardev", fmt.Sprintf("socket,id=%s,path=%s/%[1]s,server=on,wait=off", port, dir),
			"-device", fmt.Sprintf("virtserialport,chardev=%s,name=%[1]s", port))
	}
	return args
}

// launch starts qemu, from saved memory if there is any, and waits for the agent.
func (m *Machine) launch(memory *os.File) {
	m.t.Helper()
	cmd := exec.Command(qemu, m.image.qemuArgs(m.dir)...)
	for _, disk := range m.disks {
		cmd.Args = append(cmd.Args, "-blockdev", m.json(m.backend(disk)), "-device", m.json(disk.device()))
	}
	if memory != nil {
		cmd.Args, cmd.ExtraFiles = append(cmd.Args, "-incoming", "fd:3"), []*os.File{memory}
	}
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testenv.Must(m.t, cmd.Start())
	off := make(chan struct{})
	m.process, m.off = cmd.Process, off
	go func() {
		_ = cmd.Wait() // A power cut is a kill.
		close(off)
	}()

	m.Eventually("qemu to start", func() bool {
		if !m.running() {
			m.t.Fatal("qemu ended: ", cmd.ProcessState)
		}
		m.monitor, _ = dialMonitor(m.path("monitor"))
		return m.monitor != nil
	})
	m.Eventually("the VM to run", func() bool { return m.status() == "running" })
	var err error
	m.agent, err = wire.Dial(m.path(wire.TestPort), Patience)
	testenv.Must(m.t, err)
}

func (m *Machine) running() bool {
	select {
	case <-m.off:
		return false
	default:
		return m.off != nil
	}
}

// PowerOn boots the machine, and waits until systemd has tried to start every unit, and udev has named the disks.
func (m *Machine) PowerOn() {
	m.t.Helper()
	m.launch(nil)
	m.Run("systemctl is-system-running --wait || true; udevadm settle")
}

// Shutdown has systemd shut the machine down, and waits until it is off.
func (m *Machine) Shutdown() {
	m.t.Helper()
	_, _ = m.Try("systemctl poweroff") // The agent may be stopped before it answers.
	m.Eventually("the VM to shut down", func() bool { return !m.running() })
	m.CutPower()
}

// Reboot is Shutdown and PowerOn.
func (m *Machine) Reboot() {
	m.t.Helper()
	m.Shutdown()
	m.PowerOn()
}

// CutPower turns the machine off at once. It loses its page cache, and some of what its disks were not told to flush.
func (m *Machine) CutPower() {
	if m.process == nil {
		return
	}
	_ = m.process.Kill() // It may be off already.
	<-m.off
	if m.monitor != nil {
		m.monitor.conn.Close()
	}
	if m.agent != nil {
		m.agent.Close()
	}
}

// discard removes the machine, but keeps the logs of a test that failed.
func (m *Machine) discard() {
	if !m.t.Failed() || m.saved {
		m.CutPower()
		testenv.Must(m.t, os.RemoveAll(m.dir))
		return
	}
	if m.running() && m.agent != nil {
		journal, _ := m.Try("journalctl --no-hostname --output short-precise")
		_ = os.WriteFile(m.path("journal.log"), []byte(journal), 0o600)
		if os.Getenv("STOWAGE_VM") == "hold" {
			fmt.Printf("%s failed. Until it is powered off: go run ./internal/testkit/vm/vmsh %s SCRIPT\n", m.t.Name(), m.dir)
			<-m.off
		}
	}
	m.CutPower()
	disks, _ := filepath.Glob(m.path("*.qcow2"))
	for _, disk := range disks {
		_ = os.Remove(disk)
	}
	m.t.Log("the VM's logs are in", m.dir)
}

// Eventually waits for a condition.
func (m *Machine) Eventually(what string, holds func() bool) {
	m.t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 50 * time.Millisecond; !holds(); pause = min(2*pause, time.Second) {
		if time.Now().After(deadline) {
			m.t.Fatalf("waited %v for %s", Patience, what)
		}
		time.Sleep(pause)
	}
}
