package checkpoint

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/testkit/testenv"
)

func TestAStoreStillCommitsAfterAnotherWriterFillsItsDisk(t *testing.T) {
	testenv.NeedRoot(t)
	dir := t.TempDir()
	if err := unix.Mount("small", dir, "tmpfs", 0, "size=4m"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	s, err := Open(filepath.Join(dir, "state.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	for i := range 50 {
		if err := s.Commit(Write{"b", fmt.Sprint(i), make([]byte, 1000)}); err != nil {
			t.Fatalf("commit %d: %v", i, err)
		}
		if err := os.WriteFile(filepath.Join(dir, "filler"), make([]byte, 4<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
			t.Fatalf("filling the disk gave %v", err)
		}
	}
}

func TestACallersPanicIsNotTakenForDamage(t *testing.T) {
	s, err := Open(filepath.Join(t.TempDir(), "state.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if err := s.Commit(Write{"b", "k", []byte("v")}); err != nil {
		t.Fatal(err)
	}
	for name, read := range map[string]func() error{
		"Scan": func() error { return s.Scan("b", func(string, []byte) error { panic("a bug") }) },
		"Walk": func() error { return s.Walk(func(Bucket, string, []byte) error { panic("a bug") }) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if cause := fmt.Sprint(recover()); !strings.HasPrefix(cause, "a bug") {
					t.Errorf("the panic is %q", cause)
				}
			}()
			t.Errorf("it returned %v", read())
		})
	}
}
