package erase

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTreeRemovesItsPathAndNothingElse(t *testing.T) {
	dir := t.TempDir()
	tree, link, kept := filepath.Join(dir, "tree"), filepath.Join(dir, "link"), filepath.Join(dir, "kept", "file")
	err := errors.Join(
		os.MkdirAll(filepath.Join(tree, strings.Repeat("d/", 3*maxDepth)), 0o755), os.Chmod(filepath.Join(tree, "d"), 0),
		os.Mkdir(filepath.Dir(kept), 0o755), os.WriteFile(kept, nil, 0o644),
		os.Symlink(filepath.Dir(kept), filepath.Join(tree, "out")), os.Symlink(filepath.Dir(kept), link),
	)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{tree, link, filepath.Join(dir, "absent")} {
		if err := Tree(t.Context(), path); err != nil {
			t.Error(err)
		}
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s is left", path)
		}
	}
	if left, _ := os.ReadDir(dir); len(left) != 1 {
		t.Errorf("the parent has %v", left)
	}
	if _, err := os.Stat(kept); err != nil {
		t.Errorf("a link was followed: %v", err)
	}
}
