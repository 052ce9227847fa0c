package logs

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"regexp"
	"strings"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

const checkOutputBytes = 4 << 10

// complaints match what Mesos' executor writes to stderr when a check fails or times out.
var complaints = map[spec.CheckKind]*regexp.Regexp{
	spec.Health:    regexp.MustCompile(` health_checker\.cpp:\d+\] .* for task '.*' failed: (.*)`),
	spec.Readiness: regexp.MustCompile(` checker\.cpp:\d+\] .* for task '.*' failed: (.*)`),
}

// CheckOutput returns the end of what a task's failing check has printed. Where that is nothing, as with a check of a
// port, it is the last reason that Mesos gave, or "".
func CheckOutput(
	ctx context.Context, c *cluster.Cluster, host *cluster.Host, framework *mesos.FrameworkID, task string, kind spec.CheckKind,
) (string, error) {
	end := func(name string, length uint64) ([]byte, error) {
		file, err := c.SandboxFile(host, framework, &mesos.TaskID{Value: &task}, name)
		if err != nil {
			return nil, err
		}
		data, size, err := file.ReadAt(ctx, 0, length)
		if size > length {
			data, _, err = file.ReadAt(ctx, size-length, length)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		return data, err
	}
	for _, name := range []string{kind.FailureFile(), kind.OutputFile()} {
		if output, err := end(name, checkOutputBytes); err != nil || len(bytes.TrimSpace(output)) > 0 {
			return strings.TrimSpace(string(output)), err
		}
	}
	stderr, err := end("stderr", tailChunk)
	if found := complaints[kind].FindAllSubmatch(stderr, -1); len(found) > 0 {
		return string(found[len(found)-1][1]), nil
	}
	return "", err
}
