package blockdev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/csiclient/maintenancepb"
)

// maxOutputBytes is how much is kept of each end of what a checker prints.
const maxOutputBytes = 32 << 10

// Repair runs a filesystem's checker on a device that nothing has mounted. Damage is an outcome, not an error.
func Repair(ctx context.Context, device *os.File, fsType string, discardLog bool) (*maintenancepb.RepairResponse, error) {
	c := &checker{ctx: ctx, device: device, name: "e2fsck"}
	repair := c.repairExt4
	if fsType == XFS {
		c.name, c.discardLog, repair = "xfs_repair", discardLog, c.repairXFS
	}
	outcome, err := repair()
	if err != nil {
		return nil, err
	}
	report := &maintenancepb.RepairResponse{Outcome: outcome, Checker: c.name, Output: c.output.String()}
	if outcome == maintenancepb.RepairResponse_CLEAN || outcome == maintenancepb.RepairResponse_REPAIRED {
		if report.LostAndFound, err = tidyLostAndFound(device, fsType); err != nil {
			report.Outcome, report.Output = maintenancepb.RepairResponse_DAMAGED, report.Output+err.Error()+"\n"
		}
	}
	return report, device.Sync()
}

type checker struct {
	ctx        context.Context
	device     *os.File
	name       string
	discardLog bool
	output     excerpt
}

// run returns the checker's exit status. The config, if there is one, is an e2fsck.conf.
func (c *checker) run(config *os.File, args ...string) (status int, err error) {
	cmd, err := toolCommand(c.ctx, c.device, c.name, args...)
	if err != nil {
		return 0, err
	}
	if config != nil {
		cmd.ExtraFiles, cmd.Env = append(cmd.ExtraFiles, config), append(cmd.Env, "E2FSCK_CONFIG=/proc/self/fd/4")
	}
	fmt.Fprintln(&c.output, "$", c.name, strings.Join(args, " "))
	cmd.Stdout, cmd.Stderr = &c.output, &c.output
	err = cmd.Run()
	if exit, ended := errors.AsType[*exec.ExitError](err); ended && exit.Exited() {
		return exit.ExitCode(), nil
	} else if err != nil {
		return 0, fmt.Errorf("%s: %w", c.name, err)
	}
	return 0, nil
}

// noLostAndFound keeps e2fsck from calling a volume damaged because it was made without that directory
// (PR_3_NO_LF_DIR).
const noLostAndFound = "[problems]\n0x030004 = {\nforce_no = true\nno_ok = true\nno_nomsg = true\npreen_nomessage = true\n}\n"

const leaveAlone = "nodiscard,no_optimize_extents"

// preenExt4 checks the whole filesystem, and mends only what is safe to mend unasked.
func (c *checker) preenExt4() (status int, err error) {
	fd, err := unix.MemfdCreate("e2fsck.conf", unix.MFD_CLOEXEC)
	if err != nil {
		return 0, err
	}
	config := os.NewFile(uintptr(fd), "e2fsck.conf")
	defer config.Close()
	if _, err := config.WriteString(noLostAndFound); err != nil {
		return 0, err
	}
	return c.run(config, "-f", "-p", "-E", leaveAlone)
}

func (c *checker) repairExt4() (maintenancepb.RepairResponse_Outcome, error) {
	const clean, corrected, correctedInUse = 0, 1, 2
	switch status, err := c.preenExt4(); {
	case err != nil || status == clean:
		return maintenancepb.RepairResponse_CLEAN, err
	case status == corrected:
		return maintenancepb.RepairResponse_REPAIRED, nil
	}
	// Only this mode tries a backup superblock, and moves the files that have lost their names to lost+found.
	if status, err := c.run(nil, "-f", "-y", "-E", leaveAlone); err != nil || status&^(corrected|correctedInUse) != 0 {
		return maintenancepb.RepairResponse_DAMAGED, err
	}
	return maintenancepb.RepairResponse_REPAIRED, nil
}

func (c *checker) repairXFS() (maintenancepb.RepairResponse_Outcome, error) {
	const clean, dirtyLog, corrected = 0, 2, 4
	status, err := c.run(nil, "-e")
	if err == nil && status == dirtyLog {
		// Only the kernel can replay the log.
		if root, err := openRoot(c.device, XFS, false, besideOriginal(XFS)...); err != nil {
			fmt.Fprintln(&c.output, "The log cannot be replayed:", err)
		} else {
			root.Close()
			fmt.Fprintln(&c.output, "The log was replayed.")
		}
		status, err = c.run(nil, "-e")
	}
	if err == nil && status == dirtyLog && c.discardLog {
		if status, err = c.run(nil, "-e", "-L"); status == clean {
			status = corrected
		}
	}
	switch status {
	case clean:
		return maintenancepb.RepairResponse_CLEAN, err
	case corrected:
		return maintenancepb.RepairResponse_REPAIRED, err
	case dirtyLog:
		return maintenancepb.RepairResponse_LOG_UNREADABLE, err
	}
	return maintenancepb.RepairResponse_DAMAGED, err
}

// tidyLostAndFound counts what is in that directory, and removes an empty one, which many databases would trip over.
func tidyLostAndFound(device *os.File, fsType string) (int64, error) {
	root, err := openRoot(device, fsType, false, besideOriginal(fsType)...)
	if err != nil {
		return 0, err
	}
	defer root.Close()
	_ = unix.Unlinkat(int(root.Fd()), "lost+found", unix.AT_REMOVEDIR)
	fd, err := unix.Openat(int(root.Fd()), "lost+found", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, nil // There is no such directory.
	}
	dir := os.NewFile(uintptr(fd), "lost+found")
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	return int64(len(names)), err
}

// excerpt keeps the start and the end of a text of any length.
type excerpt struct {
	head, tail []byte
	cut        bool
}

func (e *excerpt) Write(data []byte) (int, error) {
	fits := min(len(data), maxOutputBytes-len(e.head))
	e.head, e.tail = append(e.head, data[:fits]...), append(e.tail, data[fits:]...)
	if excess := len(e.tail) - maxOutputBytes; excess > 0 {
		e.tail, e.cut = e.tail[excess:], true
	}
	return len(data), nil
}

func (e *excerpt) String() string {
	gap := ""
	if e.cut {
		gap = "\n[...]\n"
	}
	return strings.ToValidUTF8(strings.ReplaceAll(string(e.head)+gap+string(e.tail), inheritedFile, "volume"), "?")
}
