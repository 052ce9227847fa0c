package mirror

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

const (
	// jailSite is where a jail is built, in its own mount namespace. It exists everywhere, and hides nothing needed.
	jailSite     = "/sys"
	jailedVolume = "/volume"
)

// startJailed starts a command whose files are only its directory, and the system's programs to read. In that
// directory no link is followed and no device opens. Without root there is no jail, and no other user's data to reach.
func startJailed(cmd *exec.Cmd, program string) error {
	if !isRoot() {
		return cmd.Start()
	}
	return onSpareThread(func() error {
		if err := enterJail(cmd.Dir, program); err != nil {
			return fmt.Errorf("cannot confine rsync to its volume: %w", err)
		}
		cmd.Dir = jailedVolume
		return cmd.Start()
	})
}

// onSpareThread runs work on a thread that then ends. The main thread cannot, and /proc/self shows its mounts.
func onSpareThread(work func() error) error {
	done := make(chan error)
	go func() {
		if runtime.LockOSThread(); unix.Gettid() != os.Getpid() {
			done <- work()
			return
		}
		defer runtime.UnlockOSThread()
		done <- onSpareThread(work)
	}()
	return <-done
}

func enterJail(volume, program string) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := unix.Mount("jail", jailSite, "tmpfs", 0, "size=64k"); err != nil {
		return err
	}
	for _, path := range programFiles(program) {
		if err := bind(path, path, unix.MS_RDONLY); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := bind(volume, jailedVolume, unix.MS_NOSYMFOLLOW|unix.MS_NODEV); err != nil {
		return err
	}
	if err := unix.Chdir(jailSite); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	// The old root goes, or its copies of the other volumes' mounts would keep their devices busy.
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	if err := unix.Chdir("/"); err != nil {
		return err
	}
	return unix.Mount("", "/", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
}

// programFiles is what a shell needs, and a program that may have its libraries beside it.
func programFiles(program string) []string {
	dir := filepath.Dir(program)
	return []string{"/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", os.DevNull, dir, filepath.Join(dir, "../lib")}
}

func bind(from, to string, flags uintptr) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	to = filepath.Join(jailSite, to)
	if info.IsDir() {
		err = os.MkdirAll(to, 0o755)
	} else if err = os.MkdirAll(filepath.Dir(to), 0o755); err == nil {
		err = os.WriteFile(to, nil, 0o600)
	}
	if err == nil {
		err = unix.Mount(from, to, "", unix.MS_BIND, "")
	}
	if err == nil {
		err = unix.Mount("", to, "", unix.MS_REMOUNT|unix.MS_BIND|flags, "")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", from, err)
	}
	return nil
}
