package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestCLIRunEndsItsTaskWhenTheReaderGoes(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 1)
	c.Stowage("volume", "create", "v", "--size", "16MiB")
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	reader.Close()
	run := c.Command("run", "--volume", "v", "--", "sh", "-c", "echo unread; sleep 600")
	run.Stdout = writer
	if err := run.Run(); run.ProcessState.ExitCode() != 141 {
		t.Errorf("run ended with %v, want status 141", err)
	}
	c.Stowage("volume", "rm", "v")
}

func TestCLISaysWhatIsWrongWithAProfile(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 1)
	profile := func(mount string) string {
		return fmt.Sprintf(`{csi_plugin_type_selector: {plugin_type: io.stowage.local},
  volume_capabilities: {mount: %s, access_mode: {mode: SINGLE_NODE_WRITER}}}`, mount)
	}
	document := c.WriteFile("profiles", fmt.Sprintf("profile_matrix: {default: %s, odd: %s, flagged: %s}",
		profile("{fs_type: ext4}"), profile("{fs_type: ext5}"), profile("{mount_flags: [nonsense]}")))
	if err := os.Rename(document, c.Nodes[0].ProfilesFile); err != nil {
		t.Fatal(err)
	}
	c.Eventually("the profiles", func() bool { return strings.Contains(c.Stowage("profile", "ls"), "odd") })
	c.fails("has the profile, but no plugin reports room", "volume", "create", "v", "--size", "16MiB", "--profile", "odd")
	c.fails("the profiles are default", "volume", "create", "v", "--size", "16MiB", "--profile", "absent")
	// Without root nothing is mounted.
	if os.Geteuid() == 0 {
		c.Eventually("the pool", func() bool { return strings.Contains(c.Stowage("pool", "ls"), "flagged") })
		c.Stowage("volume", "create", "v", "--size", "16MiB", "--profile", "flagged")
		c.fails("wrong mount flag", "run", "--volume", "v", "--", "true")
	}
}

func TestCLIWarnsOfAMistypedService(t *testing.T) {
	t.Parallel()
	result := startCLI(t, 1).Try("ps", "--service", "provider.locl")
	if result.Code != 0 || !strings.Contains(result.Stderr, `did you mean "provider.local"?`) {
		t.Errorf("%+v", result)
	}
}
