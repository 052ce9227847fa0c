package nfs

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
)

// release is a version of Ganesha.
type release struct{ major, minor int }

var (
	// oldestRelease is the first that is known to read RecoveryRoot, Server_Scope and Server_Owner. Ganesha skips a key
	// that it does not know, so an older one would give all servers of a host one identity, and mix up their locks.
	oldestRelease = release{4, 3}
	// From flusherRelease on, Ganesha can be told to start without CAP_SYS_RESOURCE.
	flusherRelease = release{6, 1}

	releaseLine = regexp.MustCompile(`Release = V?(\d+)(?:\.(\d+))?`)
)

func (r release) atLeast(other release) bool {
	return r.major > other.major || r.major == other.major && r.minor >= other.minor
}

// checkRelease returns the version of a Ganesha that is new enough.
func checkRelease(ctx context.Context, ganesha string) (r release, err error) {
	output, err := exec.CommandContext(ctx, ganesha, "-v").CombinedOutput()
	if err != nil {
		return r, fmt.Errorf("%s -v: %w: %.200s", ganesha, err, output)
	}
	if match := releaseLine.FindSubmatch(output); match != nil {
		r.major, _ = strconv.Atoi(string(match[1]))
		r.minor, _ = strconv.Atoi(string(match[2]))
	}
	if !r.atLeast(oldestRelease) {
		return r, fmt.Errorf("%w (%s -v says %.80q)", ErrNotInstalled, ganesha, output)
	}
	return r, nil
}
