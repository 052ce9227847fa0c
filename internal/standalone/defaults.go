package standalone

import (
	"cmp"
	_ "embed" // for the default files
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stowage/stowage/internal/base/durable"
)

var (
	//go:embed defaults/local.json
	defaultConfig []byte
	//go:embed defaults/profiles.json
	defaultProfiles []byte
)

func poolDir(workDir string) string      { return filepath.Join(workDir, "pool") }
func providersDir(workDir string) string { return filepath.Join(workDir, "config", "providers") }
func profilesFile(workDir string) string { return filepath.Join(workDir, "config", "profiles.json") }

// writeDefaults writes what is absent. A config that the user has removed from its directory stays removed.
func writeDefaults(workDir string) error {
	absent := func(path string) bool {
		_, err := os.Lstat(path)
		return errors.Is(err, fs.ErrNotExist)
	}
	if dir := providersDir(workDir); absent(dir) {
		draft := dir + ".new"
		if err := durable.MkdirAll(draft, 0o755); err != nil {
			return err
		}
		if err := durable.WriteFile(filepath.Join(draft, "local.json"), defaultConfig, 0o644); err != nil {
			return err
		}
		if err := durable.Rename(draft, dir); err != nil {
			return err
		}
	}
	if absent(profilesFile(workDir)) {
		return durable.WriteFile(profilesFile(workDir), defaultProfiles, 0o644)
	}
	return nil
}

// DefaultWorkDir is empty for a user who has no home directory.
func DefaultWorkDir() string {
	state, home := os.Getenv("XDG_STATE_HOME"), os.Getenv("HOME")
	switch {
	case os.Geteuid() == 0:
		return "/var/lib/stowage/standalone"
	case state == "" && home == "":
		return ""
	}
	return filepath.Join(cmp.Or(state, filepath.Join(home, ".local", "state")), "stowage", "standalone")
}
