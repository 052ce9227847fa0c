package csiclient

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A volume's paths lead through a link in the agent's work directory, and the mount table has them without it.
// Plugins differ in which they know. One that remembers its calls, or sees only the work directory from a container,
// needs the path as given. One that looks for that very text in the mount table needs the real path.

// resolvesLinks is known only of the built-in plugin, which alone has the maintenance service.
func (p *plugin) resolvesLinks() bool { return p.node.maintains }

// mountedAt returns the real path of a place behind a link, and how many mounts are stacked there.
// It counts none for a place that no link leads to.
func mountedAt(given string) (resolved string, mounts int, err error) {
	if given == "" {
		return "", 0, nil
	}
	// The place itself is not touched: its filesystem may hang, and it may be a link that the plugin made.
	dir, err := filepath.EvalSymlinks(filepath.Dir(given))
	if errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(given) {
		return given, 0, nil
	}
	var table []*mountinfo.Info
	if resolved = filepath.Join(dir, filepath.Base(given)); err == nil {
		table, err = mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != resolved, false })
	}
	if err != nil {
		return "", 0, fmt.Errorf("cannot tell what is mounted at %s: %w", given, err)
	}
	return resolved, len(table), nil
}

// byEitherPath makes a call that builds on a volume's mounts. If the plugin refuses, it is told their real paths.
func (p *plugin) byEitherPath(a Attachment, call func(Attachment) error) error {
	err := call(a)
	switch status.Code(err) {
	case codes.OK, codes.Canceled, codes.DeadlineExceeded, codes.Unavailable, codes.Aborted, codes.Unimplemented:
		return err
	}
	if p.resolvesLinks() {
		return err
	}
	resolved := a
	for _, path := range []*string{&resolved.StagingPath, &resolved.TargetPath} {
		if place, mounts, _ := mountedAt(*path); mounts > 0 {
			*path = place
		}
	}
	if (resolved.StagingPath != a.StagingPath || resolved.TargetPath != a.TargetPath) && call(resolved) == nil {
		return nil
	}
	return err
}

// byBothPaths makes a call that undoes a mount. The real path goes first, because a plugin that takes
// a path for unmounted goes on to delete the directory, and with it the volume's files.
func (p *plugin) byBothPaths(given string, undo func(path string) error) error {
	if p.resolvesLinks() {
		return undo(given)
	}
	resolved, mounts, err := mountedAt(given)
	// Such a plugin also mounts again at each repeat of a call, and undoes one mount at a time.
	for ; err == nil && mounts > 0; mounts-- {
		err = undo(resolved)
	}
	if code := status.Code(err); code != codes.OK && code != codes.NotFound && code != codes.InvalidArgument {
		return err
	}
	return undo(given)
}
