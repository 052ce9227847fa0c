package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
)

func TestStatusAndDoctorFailUntilASetIsMended(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	set := func(command string) string {
		return c.WriteFile(
			"db.yaml",
			fmt.Sprintf("kind: StatefulSet\nname: db\nreplicas: 2\ncommand: %s\nminReadySeconds: 2\n"+
				"terminationGracePeriod: 0\nhealthCheck: {command: 'true', interval: 100ms}\n", command),
		)
	}
	wantErrors := func(member, details string) {
		t.Helper()
		for _, command := range []string{"status", "doctor"} {
			c.Eventually(command+" to fail for "+member, func() bool {
				result := c.Try(command)
				said := result.Stdout + result.Stderr
				return result.Code != 0 && strings.Contains(said, member) && strings.Contains(said, details)
			})
		}
	}
	mend := func(command string) {
		t.Helper()
		c.Stowage("apply", "--wait", "-f", set(command))
		c.Stowage("status")
		c.Stowage("doctor")
	}

	c.Stowage("apply", "-f", set("exit 3"))
	wantErrors("db-0", "times in a row")
	mend("exec sleep 600")
	before := daemonsOf(c, "db")["db-0"]

	// This revision fails once, and then never passes its check: an update that is stuck without a crash loop.
	marker := filepath.Join(filepath.Dir(set("")), "failed")
	c.Stowage("apply", "-f", c.WriteFile("bad.yaml", fmt.Sprintf("kind: StatefulSet\nname: db\nreplicas: 2\n"+
		"command: mkdir %s && exit 3; exec sleep 600\nterminationGracePeriod: 0\nhealthCheck: {command: 'false'}\n", marker)))
	wantErrors("db-1", "failed with the new revision")
	if result := c.Try("apply",
		"--wait", "--timeout", "1s", "-f", filepath.Join(filepath.Dir(marker), "bad.yaml")); result.Code == 0 {
		t.Errorf("apply --wait succeeded for a stuck update: %+v", result)
	}
	if now := daemonsOf(c, "db")["db-0"]; now.TaskID != before.TaskID {
		t.Errorf("the bad revision reached db-0: %+v", now)
	}
	mend("exec sleep 601")
}
