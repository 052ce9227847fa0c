// Package blockdev does the low-level work on Linux block devices and image files: loop devices, identity, probing,
// formatting and zeroing.
package blockdev

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// MiB is the unit in which Mesos counts disk space.
const MiB = 1 << 20

// inheritedFile is how a tool names the open file that it was given, so that it cannot reach another by mistake.
const inheritedFile = "/proc/self/fd/3"

// Size returns the length of a device or an image.
func Size(f *os.File) (int64, error) { return f.Seek(0, io.SeekEnd) }

// Number returns the major and minor number of an open device.
func Number(f *os.File) (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &stat); err != nil {
		return 0, fmt.Errorf("stat %s: %w", f.Name(), err)
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return 0, fmt.Errorf("%s is not a block device", f.Name())
	}
	return stat.Rdev, nil
}

// SysDir returns the sysfs directory of a device number.
func SysDir(number uint64) string {
	return fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(number), unix.Minor(number))
}

// Attribute returns a sysfs file's text, or nothing if the device has no such file.
func Attribute(dir, name string) string {
	// os.ReadFile would double the system calls, which are most of a scan's cost.
	fd, err := unix.Open(dir+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var page [4096]byte
	n, _ := unix.Read(fd, page[:])
	return string(bytes.TrimSpace(page[:max(n, 0)]))
}

// FindTool looks on PATH, then where system tools live: a plugin's container may have no PATH at all.
func FindTool(name string) (string, error) {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name, "/usr/bin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed: %w", name, exec.ErrNotFound)
}

// toolError is a tool's failure, with what the tool said.
type toolError struct {
	tool, said string
	cause      error
}

func (e *toolError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("%s: %v: %s", e.tool, e.cause, e.said), ": ")
}

func (e *toolError) Unwrap() error { return e.cause }

// toolCommand prepares a program to run on an open file, whose name becomes the last argument. It shares the file's
// locks.
func toolCommand(ctx context.Context, f *os.File, tool string, args ...string) (*exec.Cmd, error) {
	path, err := FindTool(tool)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, path, append(args, inheritedFile)...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.ExtraFiles = []*os.File{f}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = time.Second
	return cmd, nil
}

// runTool runs a toolCommand, and returns what it printed.
func runTool(ctx context.Context, f *os.File, tool string, args ...string) (string, error) {
	cmd, err := toolCommand(ctx, f, tool, args...)
	if err != nil {
		return "", err
	}
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		said := strings.ReplaceAll(strings.Join(strings.Fields(stderr.String()), " "), inheritedFile, f.Name())
		return "", &toolError{tool, said, errors.Join(ctx.Err(), err)}
	}
	return stdout.String(), nil
}
