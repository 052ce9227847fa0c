package plugin

import (
	"os"
	"path/filepath"
	"testing"
)

func TestPlainDirectoriesAreClosedToOtherUsers(t *testing.T) {
	r := newRig(t, true)
	volumes := filepath.Join(r.config.Pool, "volumes")
	path := filepath.Join(volumes, r.newVolume("v", "", mib))
	check := func(when string) {
		outer, err := os.Stat(volumes)
		must(t, err)
		inner, err := os.Stat(path)
		must(t, err)
		if outer.Mode()&inner.Mode()&0o011 != 0 {
			t.Errorf("%s, the modes are %v and %v", when, outer.Mode(), inner.Mode())
		}
	}
	check("in a new pool")
	must(t, os.Chmod(volumes, 0o711))
	must(t, os.Chmod(path, 0o755))
	r.restart()
	check("in an older version's pool")
}
