package cp

import (
	"archive/tar"
	"bytes"
	"cmp"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"
)

// A task can replace its container's tar, so the archive may say anything.
func TestNoArchiveReachesOutsideTheTarget(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		must := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		dir, err := os.MkdirTemp(base, "")
		must(err)
		precious := filepath.Join(dir, "here/precious")
		must(os.MkdirAll(dir+"/here/copy", 0o755))
		must(os.WriteFile(precious, []byte("untouched"), 0o640))
		must(os.Symlink("..", dir+"/here/copy/old"))
		must(os.Symlink("../precious", dir+"/here/copy/b"))
		names := rapid.SampledFrom([]string{
			".", "a", "b", "a/precious", "a/new", "old", "old/precious", "old/new", "..", "../..", "../precious",
			"../../precious", precious, dir + "/here",
		})
		kinds := rapid.SampledFrom([]byte{tar.TypeDir, tar.TypeReg, tar.TypeSymlink, tar.TypeLink, tar.TypeChar})
		var archive bytes.Buffer
		writer := tar.NewWriter(&archive)
		if rapid.IntRange(0, 4).Draw(t, "top") > 0 {
			must(writer.WriteHeader(&tar.Header{Name: "./", Typeflag: tar.TypeDir}))
		}
		for range rapid.IntRange(1, 3).Draw(t, "entries") {
			must(writer.WriteHeader(&tar.Header{
				Name: names.Draw(t, "name"), Linkname: names.Draw(t, "link"), Typeflag: kinds.Draw(t, "kind"), Mode: 0o4777,
			}))
		}
		must(writer.Close())

		target, err := openTarget(dir+"/here", "copy")
		must(err)
		if target.unpack(&archive, &Summary{}) == nil {
			_ = target.commit() // It may refuse.
		}
		must(target.close())

		text, readErr := os.ReadFile(precious)
		info, statErr := os.Lstat(precious)
		must(cmp.Or(readErr, statErr))
		above, _ := os.ReadDir(dir)
		beside, _ := os.ReadDir(dir + "/here")
		if string(text) != "untouched" || info.Mode() != 0o640 || len(above) != 1 || len(beside) != 2 {
			t.Fatalf("the file has %q and %v; above are %v, and beside %v", text, info.Mode(), above, beside)
		}
		entries, _ := os.ReadDir(dir + "/here/copy")
		for _, entry := range entries {
			if copied, err := entry.Info(); err != nil || os.SameFile(copied, info) || copied.Mode()&os.ModeSetuid != 0 {
				t.Fatalf("%s is the file outside, or setuid: %v", entry.Name(), err)
			}
		}
	})
}
