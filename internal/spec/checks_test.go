package spec

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestACheckDecidesAsWrittenAndKeepsItsOutputApart(t *testing.T) {
	sandbox := t.TempDir()
	for _, test := range []struct {
		command, sandbox, failure string
		code                      int
	}{
		{`echo "it's $#"; echo down >&2; exit 3`, sandbox, "it's 0\ndown\nexit status 3\n", 3},
		{"exec echo fine # a comment", sandbox, "", 0},
		{"cd / && exec false", sandbox, "exit status 1\n", 1},
		{"true", filepath.Join(sandbox, "missing"), "", 0},
	} {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", Health.capture(test.command))
		cmd.Env = append(os.Environ(), "MESOS_SANDBOX="+test.sandbox)
		noise, _ := cmd.CombinedOutput()
		failure, _ := os.ReadFile(filepath.Join(test.sandbox, Health.FailureFile()))
		if code := cmd.ProcessState.ExitCode(); code != test.code || len(noise) > 0 || string(failure) != test.failure {
			t.Errorf("%s: status %d, printed %q, kept %q", test.command, code, noise, failure)
		}
	}
}
