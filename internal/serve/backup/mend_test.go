package backup

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/internal/testkit/testtree"
)

func TestMendingStaysInsideTheVolume(t *testing.T) {
	volume, outside := t.TempDir(), t.TempDir()
	testenv.Must(t, os.WriteFile(outside+"/f", make([]byte, 2*holeBytes), 0o600))
	testenv.Must(t, os.Symlink(outside, volume+"/dir"))
	testenv.Must(t, os.Symlink(outside+"/f", volume+"/file"))
	before := testtree.Describe(t, outside)
	const regular = unix.S_IFREG | 0o777
	for _, e := range []extra{
		{Path: []byte(outside + "/f"), Mode: regular},
		{Path: []byte("../f"), Mode: regular},
		{Path: []byte("dir/f"), Mode: regular, Holes: true},
		{Path: []byte("file"), Mode: regular, Holes: true},
		{Path: []byte("dir/socket"), Mode: unix.S_IFSOCK},
		{Path: []byte("copy"), Mode: regular, SameAs: []byte("dir/f")},
	} {
		line, err := json.Marshal(e)
		testenv.Must(t, err)
		if mendExtras(t.Context(), volume, bytes.NewReader(line)) == nil {
			t.Errorf("%s was mended", e.Path)
		}
	}
	if after := testtree.Describe(t, outside); !slices.Equal(before, after) {
		t.Errorf("outside was %q, and is %q", before, after)
	}
}

func TestADiskKeepsItsOwnMarks(t *testing.T) {
	testenv.NeedRoot(t)
	const mark = blockdev.AttributePrefix + "identity"
	source, target := t.TempDir(), t.TempDir()
	testenv.Must(t, unix.Setxattr(source, mark, []byte("s"), 0))
	testenv.Must(t, unix.Setxattr(target, mark, []byte("t"), 0))
	var list bytes.Buffer
	testenv.Must(t, listExtras(t.Context(), source, &list))
	testenv.Must(t, mendExtras(t.Context(), target, &list))
	value := make([]byte, 1)
	if _, err := unix.Getxattr(target, mark, value); err != nil || string(value) != "t" {
		t.Errorf("the mark is %q: %v", value, err)
	}
}
