package spec

import (
	"slices"
	"strings"

	"github.com/stowage/stowage/mesos"
)

const (
	// ownDir is Stowage's directory in a member's sandbox.
	ownDir = ".stowage"
	// variablesDir has a link for each variable that holds a secret.
	variablesDir = ownDir + "/env"
)

// AsMember wraps a command so that, in the container of a member's task, it starts with that member's secrets and beside its volumes.
func AsMember(task *mesos.Task, argv []string) []string {
	script := `for stowage_file in "$MESOS_SANDBOX"/` + variablesDir + `/*; do [ ! -L "$stowage_file" ] || ` +
		`export "${stowage_file##*/}=$(PATH=/usr/bin:/bin:$PATH; cat "$stowage_file")"; done; exec "$@"`
	if slices.ContainsFunc(task.GetResources(), func(r *mesos.Resource) bool {
		return r.IsPersistent() && !strings.HasPrefix(r.GetDisk().GetVolume().GetContainerPath(), boundPrefix)
	}) {
		script = enterSandbox + script
	}
	return append([]string{"/bin/sh", "-c", script, "stowage"}, argv...)
}
