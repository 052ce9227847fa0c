package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
)

func TestASecuredCluster(t *testing.T) {
	for name, secured := range map[string]testcluster.Secured{
		"Basic": {Credential: true}, "JWT": {JWT: true}, "both": {Credential: true, JWT: true}, "TLS": {Credential: true, JWT: true, TLS: true},
	} {
		t.Run(name, func(t *testing.T) {
			c := testcluster.StartSecured(t, secured)
			c.Stowage("status")
			c.Stowage("volume", "create", "v", "--size", "64MiB")
			c.Stowage("run", "--volume", "v:data", "--", "sh", "-c", "echo kept > data/f")
			if data := c.Stowage("run", "--volume", "v:data", "--", "cat", "data/f"); data != "kept\n" {
				t.Errorf("the data is %q", data)
			}
			for flag, want := range map[string]string{"--credential-file=": "401", "--ca-file=": "unknown authority", "--admin-token-file=": "needs its admin token"} {
				if result := c.Try("provider",
					"ls", flag); !strings.Contains(result.Stderr, want) ||
					strings.Contains(result.Stdout, "local") {
					t.Errorf("with %s: %+v", flag, result)
				}
			}

			// The token alone cannot see that no task uses the published volume.
			config, err := os.ReadFile(filepath.Join(c.Nodes[0].ConfigDir, "local.json"))
			if err != nil {
				t.Fatal(err)
			}
			if result := c.Try("provider", "rm", "local"); (result.Code == 0) != secured.Credential {
				t.Fatalf("removing the provider: %+v", result)
			}
			c.Stowage("provider", "add", c.WriteFile("local.json", string(config)))
			c.Stowage("volume", "rm", "--purge", "v")
			c.Stowage("provider", "rm", "local")
			c.Eventually("the plugin to end", func() bool { return len(c.Processes()) == 0 })
		})
	}
}
