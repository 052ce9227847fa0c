package blockdev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// reflinker is the name under which this program does one reflink and exits.
const reflinker = "stowage-reflink"

// This is an init so that it works in every program that can call Reflink, tests included.
func init() {
	if os.Args[0] != reflinker {
		return
	}
	const to, from = 3, 4
	if err := unix.IoctlFileClone(to, from); err != nil {
		fmt.Fprintln(os.Stderr, err)
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

// Reflink gives a file the blocks of an image on the same xfs. The kernel holds back the image's writers meanwhile,
// so the file is the image at one instant. It does not sync.
func Reflink(ctx context.Context, to, from *os.File) error {
	// Only a fatal signal interrupts the system call, so it runs in a process that the context can kill.
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.ExtraFiles = []string{reflinker}, []*os.File{to, from}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if out, err := cmd.CombinedOutput(); err != nil {
		return &toolError{"reflink " + from.Name(), strings.TrimSpace(string(out)), errors.Join(ctx.Err(), err)}
	}
	return nil
}

// ReflinkInSteps is Reflink in many short pauses, so the file is of no one instant if the image is being written. A
// Reflink after it is much quicker, since it passes over the extents that are still shared.
func ReflinkInSteps(ctx context.Context, to, from *os.File) error {
	const shortestStep, longestStep, pause = MiB, 64 * MiB, 10 * time.Millisecond
	size, err := Size(from)
	if err != nil {
		return err
	}
	for at, step := int64(0), int64(longestStep/4); at < size && ctx.Err() == nil; {
		length, began := min(step, size-at), time.Now()
		err := unix.IoctlFileCloneRange(int(to.Fd()), &unix.FileCloneRange{
			Src_fd: int64(from.Fd()), Src_offset: uint64(at), Src_length: uint64(length), Dest_offset: uint64(at),
		})
		if err != nil {
			return os.NewSyscallError("reflink "+from.Name(), err)
		}
		if at += length; time.Since(began) > pause {
			step = max(step/2, shortestStep)
		} else {
			step = min(step*2, longestStep)
		}
	}
	return ctx.Err()
}
