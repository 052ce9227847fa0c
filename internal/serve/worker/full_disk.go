package worker

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/storage/pooldir"
)

// fullBelow is less than the headroom that the built-in plugin leaves, so its own volumes never make a disk count as full.
const fullBelow = 1 << 20

// fullDisks names each filesystem under the state or a pool that has run out of space or of inodes.
func (d *daemon) fullDisks() (problems []string) {
	dirs := []string{d.WorkDir.State()}
	pools, _ := pooldir.RegistryIn(d.WorkDir.State()).List() // A damaged note is the plugin's to mend.
	for _, pool := range pools {
		dirs = append(dirs, string(pool.Dir))
	}
	var seen []unix.Fsid
	for _, dir := range dirs {
		var fs unix.Statfs_t
		if unix.Statfs(dir, &fs) != nil || fs.Blocks == 0 || slices.Contains(seen, fs.Fsid) {
			continue
		}
		lacking := "space"
		if fs.Files > 0 && fs.Ffree == 0 {
			lacking = "inodes"
		} else if int64(fs.Bavail)*fs.Frsize >= fullBelow {
			continue
		}
		seen = append(seen, fs.Fsid)
		problems = append(
			problems,
			fmt.Sprintf("the disk that holds %s is full (no %s left): delete files on it, or run stowage volume rm --purge",
				dir, lacking),
		)
	}
	return problems
}
