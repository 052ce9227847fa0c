package process

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// onSpareThread runs work on a thread that ends with it, so that work may change the thread's namespaces.
// That is never the main thread, whose mounts /proc/self shows to the whole process.
func onSpareThread(work func()) {
	runtime.LockOSThread()
	if unix.Gettid() != os.Getpid() {
		work()
		return
	}
	defer runtime.UnlockOSThread()
	moved := make(chan struct{})
	go onSpareThread(func() {
		close(moved)
		work()
	})
	<-moved
}

// makeReadOnly moves the calling thread, and so its children, into a mount namespace in which the paths
// are read-only. The mounts end with the last of those processes, so a crash leaves none behind.
func makeReadOnly(paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("a read-only volume needs a mount namespace, and so CAP_SYS_ADMIN: %w", err)
	}
	// The host's unmounts must still arrive, or the process would keep other volumes in use.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("detaching the mount namespace from the host's: %w", err)
	}
	for _, path := range paths {
		if err := bindReadOnly(path); err != nil {
			return fmt.Errorf("making %s read-only: %w", path, err)
		}
	}
	return nil
}

func bindReadOnly(path string) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return err
	}
	if err := unix.Mount(path, path, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	// A remount clears the flags that it does not repeat. These three have the same values in both calls.
	kept := uintptr(stat.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
	return unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|kept, "")
}
