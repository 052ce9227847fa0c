package e2e

import (
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/client/cluster"
)

func TestCLIAFullVolumeShowsAsFull(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 1)
	c.Stowage("volume", "create", "brim", "--size", "16MiB")
	c.Try("run", "-v", "brim:d", "--", "sh", "-c", "head -c 20M /dev/zero > d/f; sync -f d/f")
	var v cluster.Volume
	c.Eventually("the use to show", func() bool {
		c.JSON(&v, "volume", "inspect", "brim")
		return v.UsePercent() == 100
	})
	if v.InodesFree == nil {
		t.Errorf("the inodes are not known: %+v", v)
	}
	c.prints("100%", "volume", "ls")
	c.fails("brim", "doctor")

	c.Stowage("run", "-v", "brim:d", "--", "rm", "d/f")
	c.Eventually("doctor to be content", func() bool {
		result := c.Try("doctor")
		return result.Code == 0 && !strings.Contains(result.Stdout, "brim")
	})
}
