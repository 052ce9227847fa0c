package workdir

import (
	"os"
	"path/filepath"
	"strings"
)

// resolve follows the links in as much of an absolute path as exists.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// isRealDir is false for a link to a directory.
func isRealDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

func hasPrefix(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

// within reports whether path is dir or below it, also by way of a link or a bind mount.
func within(path, dir string) bool {
	if hasPrefix(path, dir) || hasPrefix(resolve(path), resolve(dir)) {
		return true
	}
	for path = resolve(path); path != "/"; path = filepath.Dir(path) {
		if sameFile(path, dir) {
			return true
		}
	}
	return false
}
