package launcher

import (
	"context"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/base/unixsock"
	"github.com/stowage/stowage/internal/core/workdir"
)

const endpointVariable = "CSI_ENDPOINT"

// endOrphan kills a plugin that still listens although its agent no longer knows it, as after the agent
// was reset. It would keep its successor out of the pool. It reports whether there was one.
func endOrphan(ctx context.Context, socket string) bool {
	pid := listenerOf(ctx, socket)
	if pid <= 0 {
		return false
	}
	// The handle is taken first, so that the signal cannot reach a later process of the same ID.
	process, err := os.FindProcess(pid)
	if err != nil {
		return false
	}
	defer func() { _ = process.Release() }()
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	// The socket may be a link to a server that Stowage did not launch.
	environment, _ := proc.Environ()
	return slices.Contains(environment, endpointVariable+"=unix://"+socket) && process.Kill() == nil
}

// listenerOf returns 0 if nothing listens.
func listenerOf(ctx context.Context, socket string) (pid int) {
	conn, err := unixsock.Dial(ctx, socket)
	if err != nil {
		return 0
	}
	defer conn.Close()
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(fd uintptr) {
		if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			pid = int(peer.Pid)
		}
	})
	return pid
}

// RemoveAll ends any plugin that still runs, and removes the files and sockets of all. The agent must have no containers.
func RemoveAll(ctx context.Context, dir workdir.Dir) (err error) {
	for _, f := range recordedContainers(dir) {
		if socket, ok := f.socket(); ok {
			endOrphan(ctx, socket)
		}
		err = errlist.Of(err, f.remove())
	}
	// These are left if the records were deleted.
	unrecorded, _ := fs.Glob(os.DirFS(dir.Endpoints()), socketDirPrefix+"*")
	for _, name := range unrecorded {
		endOrphan(ctx, filepath.Join(dir.Endpoints(), name, socketName))
		_ = removeShallow(filepath.Join(dir.Endpoints(), name)) // what a plugin keeps in subdirectories there is its own
	}
	return err
}
