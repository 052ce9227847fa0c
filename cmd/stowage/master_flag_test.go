package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/testkit/testenv"
)

func TestZooKeepersPasswordIsNotShown(t *testing.T) {
	const address = "zk://me:hunter2@127.0.0.1:1/mesos"
	t.Setenv("STOWAGE_MASTER", address)
	var flags clientFlags
	cmd := &cobra.Command{}
	flags.bind(cmd)
	if help := cmd.Flags().FlagUsages(); strings.Contains(help, "hunter2") {
		t.Errorf("the help has it:\n%s", help)
	}
	file := filepath.Join(t.TempDir(), "zk")
	testenv.Must(t, os.WriteFile(file, []byte("\ufeff"+address+"\r\n"), 0o600))
	for _, flags.master = range []string{address, "file://" + file} {
		c, err := flags.open()
		if testenv.Must(t, err); c.Master.URL() != "zk://127.0.0.1:1/mesos" {
			t.Errorf("%s gave %s", flags.master, c.Master.URL())
		}
	}
}
