package setup

import (
	"os"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/client/config"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

func TestZooKeepersPasswordIsWrittenOnlyToASecretFile(t *testing.T) {
	const master = "zk://mesos:hunter2@z1:2181/mesos"
	p := &Plan{
		Config:  config.Config{Master: master, Role: "storage"},
		WorkDir: "/work", request: Request{Root: Root(t.TempDir()), Binary: "/bin/stowage"},
	}
	testenv.Must(t, p.finish(forAdmin))
	testenv.Must(t, p.addUnit(schedulerUnit, p.schedulerSettings()))
	testenv.Must(t, p.Write(func(string) {}))
	for _, f := range p.Files {
		text, _ := os.ReadFile(f.Path)
		if info, err := os.Stat(f.Path); err != nil || strings.Contains(string(text), "hunter2") && info.Mode() != secret {
			t.Errorf("%s shows the password, or is missing: %v", f.Path, err)
		}
	}
	saved, err := p.request.Root.Config()
	testenv.Must(t, err)
	if got, err := spellOut(saved.Master); got != master {
		t.Errorf("a bundle would have %q: %v", got, err)
	}
}
