package status

import (
	"bufio"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
)

func soundSurvey() Survey {
	info := &mesos.ResourceProviderInfo{
		Id:   &mesos.ResourceProviderID{Value: new("id")},
		Name: new("local"),
		Attributes: []*mesos.Attribute{
			{Name: new(node.Attribute), Text: &mesos.Value_Text{Value: new("unix:///admin.sock")}},
		},
	}
	return Survey{
		Host: &cluster.Host{Name: "h", Connected: true, Providers: []*cluster.Provider{{Info: info}}},
		Node: cluster.Node{
			Greeting: node.Status{
				Providers: []node.Provider{{Name: "local", ID: "id", Ready: true, Plugin: node.Plugin{Ready: true}}},
			},
		},
	}
}

func TestWhyAProviderIsNotReady(t *testing.T) {
	silent := func(s *Survey, err error) { s.Node, s.NodeErr = cluster.Node{}, err }
	for name, test := range map[string]struct {
		change func(*Survey)
		reason string
	}{
		"sound":            {func(*Survey) {}, ""},
		"drained":          {func(s *Survey) { s.Host.Drained = true }, ""},
		"socket elsewhere": {func(s *Survey) { silent(s, cluster.ErrAdminElsewhere) }, ""},
		"socket not ours":  {func(s *Survey) { silent(s, os.ErrPermission) }, ""},
		"built-in":         {func(s *Survey) { silent(s, cluster.ErrNoAdmin); s.Host.Providers[0].Info.Attributes = nil }, ""},
		"hung":             {func(s *Survey) { silent(s, errors.New("timeout")) }, "admin API does not answer: timeout"},
		"serve down":       {func(s *Survey) { silent(s, errors.New("refused")); s.Host.Providers = nil }, "stowage serve does not answer: refused"},
		"no config":        {func(s *Survey) { s.Node, s.Host.Providers = cluster.Node{}, nil }, "--config-dir"},
		"unheard of":       {func(s *Survey) { s.Host.Providers = nil }, "master has not heard"},
		"agent down":       {func(s *Survey) { s.Host.Connected = false }, "agent is not connected"},
		"plugin down":      {func(s *Survey) { s.Node.Greeting.Providers[0].Plugin = node.Plugin{Reason: "no socket"} }, "no socket"},
		"crash loop": {func(s *Survey) {
			s.Node.Greeting = node.Status{Worker: node.Worker{CrashLoop: true, Crashes: 9, LastExit: "panic"}}
		}, "crash loop, after 9 crashes; the last: panic"},
	} {
		s := soundSurvey()
		test.change(&s)
		if rows := s.Providers(); len(rows) != 1 || rows[0].Ready != (test.reason == "") ||
			!strings.Contains(rows[0].Reason, test.reason) {
			t.Errorf("%s: got %+v, want the reason %q", name, rows, test.reason)
		}
	}
	if rows := (Survey{Host: &cluster.Host{Connected: true}, NodeErr: cluster.ErrNoAdmin}).Providers(); len(rows) > 0 {
		t.Errorf("a host without storage gives %+v", rows)
	}
}

func TestEachLeakHasItsRemedy(t *testing.T) {
	now := time.Now()
	earlier := now.Add(-time.Hour)
	sound := cluster.Volume{
		Name:   "v",
		Host:   "h",
		ID:     "1",
		Role:   "storage",
		State:  cluster.StateAvailable,
		Health: cluster.Healthy,
	}
	trashed := cluster.Volume{
		Name:  "v",
		Role:  "storage",
		State: cluster.StateTrash,
		Hold:  naming.Hold{Reason: naming.Trash, Since: earlier, Until: now},
	}
	deleting := cluster.Volume{
		Name:  "v",
		Role:  "storage",
		State: cluster.StateRemoving,
		Hold:  naming.Hold{Reason: naming.Delete, Since: now},
	}
	for remedy, volume := range map[string]cluster.Volume{
		"stowage volume rm half --role team":                         {Name: "half", Role: "team/volumes", State: cluster.StateIncomplete},
		"stowage volume import old 2 --host h":                       {ID: "2", Host: "h", FormerName: "old", State: cluster.StateImportable},
		"stowage volume import NAME 3":                               {ID: "3", State: cluster.StateUnnamed},
		"stowage volume rm v --host HOST":                            {Name: "v", Role: "storage/volumes", State: cluster.StateInUse},
		"operation ls --failed":                                      {Name: "sick", State: cluster.StateInUse, Health: "I/O error"},
		"undelete 4 NEW_NAME, or remove it with stowage volume rm 4": {Name: "v", ID: "4", Role: "storage", State: cluster.StateSuperseded},
		"whose it is; then keep it with stowage volume undelete 5,":  {ID: "5", State: cluster.StateUnconfirmed, Hold: naming.Hold{Reason: naming.Unconfirmed}},
		"end that process":                                           {Name: "w", Health: "open in sleep (12)", Hold: naming.Hold{Reason: naming.Withheld}},
		"on the host, which names the process":                       {Name: "w", Hold: naming.Hold{Reason: naming.Withheld}},
		"the provider keeps trying":                                  {Name: "v", Health: "I/O error", Hold: naming.Hold{Reason: naming.Purge, Since: now}},
		"zeroing a large disk":                                       {Name: "v", Hold: naming.Hold{Reason: naming.Purge, Since: earlier}},
		"upgrade stowage serve":                                      {Name: "v", Hold: naming.Hold{Reason: naming.Delete, Since: earlier}},
		"check the host's clock":                                     {Name: "v", Hold: naming.Hold{Reason: naming.Trash, Until: earlier}},
		"mend the plugin first":                                      {Name: "w", State: cluster.StateAvailable, Health: cluster.PluginNotReady},
		"":                                                           {Name: "busy", State: cluster.StateCreating},
	} {
		findings := judgeVolumes(framework.Owner{Role: "storage"}, []cluster.Volume{sound, trashed, deleting, volume}, now)
		if len(findings) != 1 || (findings[0].Level == OK) != (remedy == "") ||
			!strings.Contains(findings[0].Remedy, remedy) {
			t.Errorf("%+v gives %+v, want the remedy %q", volume, findings, remedy)
		}
	}
}

func TestAProblemGetsTheRemedyOfItsTopicWhateverItsText(t *testing.T) {
	e := &examination{Survey: soundSurvey()}
	e.Node.Greeting.AddProblems(node.TopicConfigs, "/etc/stowage/providers/high-profile.json:1:1: bad JSON")
	e.Node.Greeting.Problems = append(e.Node.Greeting.Problems, "claimed device of an older host")
	if e.problems(); len(e.findings) != 2 || e.findings[0].Check != "configs" ||
		e.findings[0].Remedy != remedies[node.TopicConfigs] ||
		e.findings[1].Remedy != readTheLog {
		t.Errorf("got %+v", e.findings)
	}
}

func TestAHostThatDoesNotAnswerIsUnknownAndNotDown(t *testing.T) {
	s := soundSurvey()
	s.Node, s.NodeErr = cluster.Node{}, errors.New("no route to host")
	row, daemon := s.Providers()[0], Nodes([]Survey{s})[0].Daemons[0]
	if row.State != Unknown || daemon.Status != Unknown || !strings.Contains(daemon.Reason, "no route to host") {
		t.Errorf("status has %+v, and ps %+v", row, daemon)
	}
}

func TestAVolumeIsJudgedByWhateverRunsOut(t *testing.T) {
	for name, test := range map[string]struct {
		used, available, inodesUsed, inodesFree int64
		level                                   Level
		says                                    string
	}{
		"room to spare":        {890, 110, 1, 99, OK, "none leaked"},
		"nearly full":          {900, 100, 1, 99, Warning, "90% of its space"},
		"a last few blocks":    {995, 5, 1, 99, Error, "all of its space"},
		"nearly out of inodes": {10, 990, 95, 5, Warning, "95% of its inodes"},
		"out of inodes":        {10, 990, 100, 0, Error, "all of its inodes"},
		"outgrown":             {3000, 0, 1, 99, Error, "outgrown"},
	} {
		v := cluster.Volume{
			Name:       "brim",
			Size:       1024,
			Used:       &test.used,
			Available:  &test.available,
			InodesUsed: &test.inodesUsed,
			InodesFree: &test.inodesFree,
		}
		got := judgeVolumes(framework.Owner{}, []cluster.Volume{v}, time.Now())
		if len(got) != 1 || got[0].Level != test.level || !strings.Contains(got[0].Message, test.says) ||
			test.level != OK && !strings.Contains(got[0].Message, "brim") {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestOnlyAMemberThatIsStuckIsAnError(t *testing.T) {
	findings := judgeServices([]schedulerapi.Service{
		{Name: "well", Members: []schedulerapi.Member{{Name: "well-0", Status: schedulerapi.Running, Settled: true}}},
		{Name: "db", Members: []schedulerapi.Member{
			{Name: "db-0", Status: schedulerapi.Running, Trouble: schedulerapi.CrashLoop, Reason: "it exited with 1"},
			{Name: "db-1", Status: schedulerapi.Starting, Trouble: schedulerapi.StuckUpdate},
			{Name: "db-2", Status: schedulerapi.Waiting, Reason: "no host has room"},
		}},
	})
	var levels []Level
	for _, f := range findings {
		levels = append(levels, f.Level)
	}
	rows := TroubleRows(findings)
	if !slices.Equal(levels, []Level{OK, Error, Error, Warning}) || len(rows) != 2 ||
		!strings.Contains(rows[0].Reason, "db-0 is in a crash loop: it exited with 1") {
		t.Errorf("the findings are %+v, and the rows %+v", findings, rows)
	}
}

func TestAPluginIsNotBlamedForItsProvider(t *testing.T) {
	for reason, want := range map[string]Level{"its provider is not running": Skipped, "no socket": Error} {
		e := &examination{Survey: soundSurvey()}
		e.Node.Greeting.Providers[0].Plugin = node.Plugin{Reason: reason, Unasked: want == Skipped}
		if e.plugins(); len(e.findings) != 1 || e.findings[0].Level != want {
			t.Errorf("%q gives %+v, want %s", reason, e.findings, want)
		}
	}
}

func TestListenerOfFindsThisProcess(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if pid, err := listenerOf(uint64(listener.Addr().(*net.TCPAddr).Port)); pid != os.Getpid() {
		t.Fatalf("got %d and %v, want %d", pid, err, os.Getpid())
	}
}

func TestAMountInAPrivateNamespaceIsFound(t *testing.T) {
	testenv.NeedRoot(t)
	workDir := t.TempDir()
	hidden, plain := filepath.Join(workDir, "hidden"), filepath.Join(workDir, "plain")
	provider := exec.CommandContext(t.Context(), "sh", "-c",
		`mkdir "$1" "$2" && mount -t tmpfs none "$1" && echo && exec sleep 600`, "sh", hidden, plain)
	provider.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	output, err := provider.StdoutPipe()
	if err = errors.Join(err, provider.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = provider.Wait() })
	if _, err := bufio.NewReader(output).ReadByte(); err != nil {
		t.Fatal(err)
	}
	found, err := differences(os.Getpid(), provider.Process.Pid, workDir, []string{hidden, plain})
	if err != nil || len(found) != 2 || !strings.Contains(found[0], "do not pass") || !strings.HasSuffix(found[1], hidden) {
		t.Fatalf("got %q and %v", found, err)
	}
	if found, err := differences(os.Getpid(), os.Getpid(), workDir, []string{hidden}); err != nil || len(found) > 0 {
		t.Fatalf("one namespace gives %q and %v", found, err)
	}
}
