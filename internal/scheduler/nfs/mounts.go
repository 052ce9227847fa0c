package nfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/spec/nfsspec"
)

// isolate moves the calling thread, and so the programs that it starts, into a mount namespace in
// which each volume is mounted on a tmpfs. Ganesha also claims the filesystem that holds an export's
// parent directory, which on the host would be the one with every sandbox; but it cannot claim a tmpfs.
func isolate(exports []nfsspec.Export, sandbox, recovery string, programs []string) error {
	sources := map[string]string{recoveryDir: recovery}
	for _, export := range exports {
		path, err := wholeFilesystem(filepath.Join(sandbox, nfsspec.VolumePath(export.Volume)))
		if err != nil {
			return fmt.Errorf("cannot export the volume %s: %w", export.Volume, err)
		}
		sources[exportDir(export.ID)] = path
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("an NFS server must run as root, with CAP_SYS_ADMIN: making a mount namespace: %w", err)
	}
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := os.MkdirAll(privateDir, 0o700); err != nil {
		return err
	}
	if err := mount("tmpfs", privateDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0700,size=16m"); err != nil {
		return err
	}
	for target, source := range sources {
		if err := os.Mkdir(target, 0o700); err != nil {
			return err
		}
		if err := mount(source, target, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	return errors.Join(unix.Chdir(privateDir), dropOtherMounts(programs))
}

func mount(source, target, fsType string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, fsType, flags, options); err != nil {
		return fmt.Errorf("mounting %s in the server's namespace: %w", target, err)
	}
	return nil
}

// wholeFilesystem resolves a volume's path, and makes sure that a filesystem's root is mounted there.
func wholeFilesystem(path string) (string, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	switch {
	case err != nil:
		return "", err
	case len(mounts) == 0 || mounts[len(mounts)-1].Root != "/":
		return "", fmt.Errorf(
			"%s is a directory of a larger filesystem, all of which a client could reach with a forged file handle",
			path)
	case mounts[len(mounts)-1].FSType == "tmpfs":
		return "", fmt.Errorf("%s is a tmpfs, which Ganesha does not serve", path)
	}
	return path, nil
}

// dropOtherMounts lets go of the namespace's copies of other volumes' mounts, which would keep their devices busy.
func dropOtherMounts(programs []string) error {
	trees := []string{privateDir, "/bin", "/dev", "/etc", "/lib", "/lib64", "/nix", "/proc", "/sbin", "/sys", "/usr"}
	paths := slices.Concat(trees, programs, []string{"/tmp", "/var/lib"})
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return slices.ContainsFunc(trees, func(tree string) bool { return within(m.Mountpoint, tree) }) ||
			slices.ContainsFunc(paths, func(path string) bool { return within(path, m.Mountpoint) }), false
	})
	for _, m := range slices.Backward(mounts) {
		// One that went with its parent, or that the host has just removed, is no error.
		_ = unix.Unmount(m.Mountpoint, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	return err
}

func within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}
