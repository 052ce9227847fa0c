package blockdev

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/stowage/stowage/internal/base/errlist"
	"golang.org/x/sys/unix"
)

// LoopsBelow returns the kernel names of the loop devices whose files are in a directory.
func LoopsBelow(dir string) (names []string) {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	devices, _ := filepath.Glob("/sys/block/loop*")
	for _, device := range devices {
		if strings.HasPrefix(BackingFile(device), dir+"/") {
			names = append(names, filepath.Base(device))
		}
	}
	return names
}

// DetachLoopsBelow detaches each of LoopsBelow, once nothing uses it.
func DetachLoopsBelow(dir string) error {
	opened := map[string]*os.File{}
	for _, name := range LoopsBelow(dir) {
		if loop, err := os.Open("/dev/" + name); err == nil {
			defer loop.Close()
			opened[name] = loop
		}
	}
	// Look again, since a number may have been reused before it was opened. An open device keeps its file.
	var failures []error
	for _, name := range LoopsBelow(dir) {
		loop := opened[name]
		if loop == nil {
			continue
		}
		if err := unix.IoctlSetInt(int(loop.Fd()), unix.LOOP_CLR_FD, 0); err != nil && !errors.Is(err, unix.ENXIO) {
			failures = append(failures, fmt.Errorf("cannot detach %s: %w", loop.Name(), err))
		}
	}
	return errlist.Of(failures...)
}
