// Package testtree makes and compares directories with all that is hard to copy.
package testtree

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// ACL lets the user 1234 read.
const ACL = "\x02\x00\x00\x00\x01\x00\x06\x00\xff\xff\xff\xff\x02\x00\x04\x00\xd2\x04\x00\x00\x04\x00\x04\x00\xff\xff\xff\xff" +
	"\x10\x00\x04\x00\xff\xff\xff\xff\x20\x00\x00\x00\xff\xff\xff\xff"

// Fill puts every kind of file, name and attribute into a directory. It needs root.
func Fill(t testing.TB, top string) {
	t.Helper()
	testenv.NeedRoot(t)
	cmd := exec.Command("sh", "-ec", `mkdir -p d/e empty; echo a >d/a; ln d/a d/e/b
		ln -s /etc/passwd absolute; ln -s ../../.. d/up; ln -s no broken
		mkfifo fifo; ln fifo d/fifo; mknod null c 1 3; truncate -s 8M holes; echo x >>holes; truncate -s 16M holes
		echo s >suid; chown 4000000:65533 suid; chmod 6755 suid; chown -h 7:8 broken; touch -d 1960-01-01 old
		echo '- *' >.rsync-filter; chown 12:34 .; chmod 2751 .`)
	cmd.Dir = top
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	testenv.Must(t, unix.Mknod(top+"/d/socket", unix.S_IFSOCK|0o640, 0))
	for _, name := range []string{"line\nbreak", "\xff\xfe", "-rf", " *[?\\ ", strings.Repeat("n", 255)} {
		testenv.Must(t, os.WriteFile(filepath.Join(top, name), []byte(name), 0o400))
	}
	for _, a := range []struct{ file, key, value string }{
		{".", "user.top", "kept"},
		{"d/a", "user.binary", "\x00\xff" + strings.Repeat("long", 100)},
		{"d/a", "trusted.other", "kept"},
		{"old", "user.\xff", "kept"},
		{"suid", "security.capability", "\x01\x00\x00\x02\x00\x04" + strings.Repeat("\x00", 14)},
		{"holes", "system.posix_acl_access", ACL},
		{"d", "system.posix_acl_default", ACL},
	} {
		testenv.Must(t, unix.Lsetxattr(top+"/"+a.file, a.key, []byte(a.value), 0))
	}
}

// WantSame fails the test unless one directory is an exact copy of the other, but for Stowage's own marks.
func WantSame(t testing.TB, source, target string) {
	t.Helper()
	if diff := cmp.Diff(Describe(t, source), Describe(t, target)); diff != "" {
		t.Errorf("the copy differs (-source +target):\n%s", diff)
	}
}

// Describe has a line for each file, with all that a copy must keep.
func Describe(t testing.TB, top string) (lines []string) {
	top, err := filepath.EvalSymlinks(top)
	testenv.Must(t, err)
	firstName := map[uint64]string{}
	testenv.Must(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		if err = errors.Join(err, unix.Lstat(path, &stat)); err != nil {
			return err
		}
		name := strings.TrimPrefix(path, top)
		if firstName[stat.Ino] == "" {
			firstName[stat.Ino] = name
		}
		link, _ := os.Readlink(path)
		line := fmt.Sprintf("%q is %q: mode %o of %d:%d, device %d, modified %v, link %q",
			name, firstName[stat.Ino], stat.Mode, stat.Uid, stat.Gid, stat.Rdev, stat.Mtim, link)
		if entry.Type().IsRegular() {
			data, err := os.ReadFile(path)
			testenv.Must(t, err)
			line += fmt.Sprintf(", data %x, sparse %t", sha256.Sum256(data), stat.Blocks*512 < stat.Size/2)
		}
		buffer := make([]byte, 4096)
		n, _ := unix.Llistxattr(path, buffer)
		for _, key := range slices.Sorted(strings.SplitSeq(string(buffer[:max(n, 0)]), "\x00")) {
			if n, err := unix.Lgetxattr(path, key, buffer); err == nil && !strings.HasPrefix(key, blockdev.AttributePrefix) {
				line += fmt.Sprintf(", %q=%q", key, buffer[:n])
			}
		}
		lines = append(lines, line)
		return nil
	}))
	return lines
}
