package blockdev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	fiFreeze = 0xc0045877
	fiThaw   = 0xc0045878
)

var (
	// ErrFrozen means that someone else has frozen a filesystem.
	ErrFrozen = errors.New("another program has frozen the filesystem")
	// ErrThawed means that someone else thawed a filesystem that had to stay frozen.
	ErrThawed = errors.New("another program thawed the filesystem")
)

// OpenMounted opens the root of the filesystem that is mounted from a device, in any namespace. It returns nil if
// there is none.
func OpenMounted(device *os.File) (*os.File, error) {
	fsType := MountedType(filepath.Base(device.Name()))
	if fsType == "" {
		return nil, nil
	}
	root, err := openRoot(device, fsType, false)
	if errors.Is(err, unix.EBUSY) {
		// A second mount must be as writable as the first.
		return openRoot(device, fsType, true)
	}
	return root, err
}

// Thaw undoes fsfreeze on a mount point. Unmounted while frozen, a filesystem would hold its device for ever.
func Thaw(mountPoint string) {
	if root, err := os.OpenFile(mountPoint, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0); err == nil {
		_ = thaw(root) // It fails for one that is not frozen.
		root.Close()
	}
}

// ThawDevice is Thaw for whatever is mounted from a device.
func ThawDevice(device *os.File) {
	if root, _ := OpenMounted(device); root != nil {
		_ = thaw(root) // It fails for one that is not frozen.
		root.Close()
	}
}

// ShutDown makes the filesystem that is mounted from a device, if there is one, fail every call from now on. It writes
// nothing more.
func ShutDown(device *os.File) error {
	const shutDown, withoutFlush = 0x8004587d, 2
	root, err := OpenMounted(device)
	if errors.Is(err, unix.EIO) {
		// It has shut down already.
		return nil
	} else if root == nil {
		return err
	}
	defer root.Close()
	if err := unix.IoctlSetPointerInt(int(root.Fd()), shutDown, withoutFlush); !errors.Is(err, unix.EIO) {
		return os.NewSyscallError("shut down "+root.Name(), err)
	}
	return nil
}

func thaw(root *os.File) error {
	err := unix.IoctlSetInt(int(root.Fd()), fiThaw, 0)
	if errors.Is(err, unix.EINVAL) {
		return ErrThawed
	}
	return os.NewSyscallError("thaw "+root.Name(), err)
}

// WhileFrozen runs work while no filesystem of these roots can change. After the limit they are thawed, work's context
// ends, and the error is context.DeadlineExceeded. They are thawed even if this process is killed or stopped.
func WhileFrozen(ctx context.Context, roots []*os.File, limit time.Duration, work func(context.Context) error) error {
	if len(roots) > 0 {
		dismiss, err := startThawer(roots, limit)
		if err != nil {
			return fmt.Errorf("start the process that thaws after a crash: %w", err)
		}
		defer dismiss()
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	failures := make([]error, len(roots))
	var frozen, thawed sync.WaitGroup
	frozen.Add(len(roots))
	for i, root := range roots {
		// Each filesystem has a goroutine, so that a slow flush or a stuck copy keeps no other one frozen.
		thawed.Go(func() {
			failures[i] = freeze(root)
			if failures[i] != nil {
				cancel()
				frozen.Done()
				return
			}
			frozen.Done()
			<-ctx.Done()
			failures[i] = thaw(root)
		})
	}
	frozen.Wait()
	err := ctx.Err()
	if err == nil {
		err = errors.Join(work(ctx), ctx.Err())
	}
	cancel()
	thawed.Wait()
	if failure := errors.Join(failures...); failure != nil && !errors.Is(err, context.DeadlineExceeded) {
		return failure
	}
	return err
}

func freeze(root *os.File) error {
	err := unix.IoctlSetInt(int(root.Fd()), fiFreeze, 0)
	if errors.Is(err, unix.EBUSY) {
		return ErrFrozen
	}
	return os.NewSyscallError("freeze "+root.Name(), err)
}

// thawerScript thaws when its time is up, and again when its input ends, which is when its parent has died. Its
// arguments are the paths of timeout, cat and fsfreeze, the seconds to wait, then the descriptors of the roots.
const thawerScript = `trap '' HUP INT TERM PIPE
timeout=$1 cat=$2 fsfreeze=$3 seconds=$4; shift 4
thaw() { for fd; do "$fsfreeze" --unfreeze "/proc/self/fd/$fd"; done; }
"$timeout" --foreground --signal=KILL "$seconds" "$cat"; thaw "$@"
"$cat"; thaw "$@"`

// startThawer starts a process that outlives this one, since the kernel does not thaw for a process that dies.
func startThawer(roots []*os.File, limit time.Duration) (dismiss func(), err error) {
	const firstInherited, grace = 3, 1.0
	var paths []string
	for _, tool := range []string{"sh", "timeout", "cat", "fsfreeze"} {
		path, err := FindTool(tool)
		if err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	cmd := exec.Command(paths[0], "-c", thawerScript, "stowage-thaw", paths[1], paths[2], paths[3],
		strconv.FormatFloat(limit.Seconds()+grace, 'f', 3, 64))
	for i := range roots {
		cmd.Args = append(cmd.Args, strconv.Itoa(firstInherited+i))
	}
	cmd.ExtraFiles, cmd.SysProcAttr = roots, &syscall.SysProcAttr{Setsid: true}
	if _, err := cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func() {
		_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL) // The group is there until Wait.
		_ = cmd.Wait()                                // It reports the kill.
	}, nil
}
