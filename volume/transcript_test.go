package volume

import (
	"context"
	"fmt"
	"io"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/sirupsen/logrus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/journal"
	"github.com/stowage/stowage/internal/core/mountdir"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

// TestTranscripts plays the files in testdata. With -rewrite it writes their output afresh, to be read as a diff.
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &stage{records: map[string][]byte{}, faults: map[string]codes.Code{}}
		s.can = csiclient.Capabilities{CreateDelete: true, ControllerPublish: true, Stage: true}
		datadriven.RunTest(t, path, func(t *testing.T, command *datadriven.TestData) string {
			s.lines = nil
			synctest.Test(t, func(t *testing.T) { s.play(t, command) })
			return strings.Join(s.lines, "\n")
		})
	})
}

// stage is the store, the plugin and the host of one volume. Each command runs in a manager of its
// own, which knows only what was committed, so every line of a transcript is also a restart.
type stage struct {
	Plugin
	can     csiclient.Capabilities
	records map[string][]byte
	faults  map[string]codes.Code
	// crashAfter names the call after which the manager dies.
	crashAfter      string
	runner          *turn.Live
	boots           int
	mounted, failed bool
	identity        []byte
	state           record.State

	mu    sync.Mutex
	lines []string
}

func (s *stage) say(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lines = append(s.lines, fmt.Sprintf(format, args...))
}

func (s *stage) play(t *testing.T, command *datadriven.TestData) {
	s.crashAfter = ""
	command.MaybeScanArgs(t, "crash-after", &s.crashAfter)
	for argument, code := range map[string]codes.Code{
		"refuse": codes.FailedPrecondition, "time-out": codes.DeadlineExceeded, "lose": codes.DataLoss, "not-found": codes.NotFound,
	} {
		if call := ""; command.MaybeScanArgs(t, argument, &call) {
			s.faults[call] = code
		}
	}
	switch command.Cmd {
	case "plugin":
		s.can = csiclient.Capabilities{CreateDelete: command.HasArg("deletes"), DeleteErases: command.HasArg("erases")}
	case "reboot":
		s.boots, s.mounted = s.boots+1, false
	case "unmount":
		s.mounted = false
	case "shut-down":
		s.failed = true
	default:
		s.runner = turn.NewLive(t.Context())
		if s.runner.Enter(t.Context(), func() { s.say("=> %v", s.manage(t, command)) }) != nil {
			s.say("=> crash")
		}
		// Lazy writes get their time.
		time.Sleep(time.Second)
		s.runner.Stop(nil)
		_ = s.runner.Wait()
	}
}

func (s *stage) manage(t *testing.T, command *datadriven.TestData) (outcome string) {
	log := journal.New(s.runner, s)
	m, err := Load(Config{
		Runner:  s.runner,
		Store:   s,
		Journal: log,
		Plugin:  s,
		Host:    host{s},
		BootID:  fmt.Sprint(s.boots),
		Log:     &logrus.Logger{Out: io.Discard},
	})
	if err != nil {
		return err.Error()
	}
	class := &record.Class{Capability: &mesos.VolumeCapability{
		AccessMode: &mesos.VolumeCapability_AccessMode{Mode: mesos.VolumeCapability_AccessMode_SINGLE_NODE_WRITER.Enum()},
		AccessType: &mesos.VolumeCapability_Mount{Mount: &mesos.VolumeCapability_MountVolume{}},
	}}
	if command.HasArg("block") {
		class.Capability.AccessType = &mesos.VolumeCapability_Block{Block: &mesos.VolumeCapability_BlockVolume{}}
	}
	disk := mesos.Scalar("disk", 1)
	disk.Disk = &mesos.Resource_DiskInfo{
		Source: &mesos.Resource_DiskInfo_Source{Type: mesos.Resource_DiskInfo_Source_MOUNT.Enum(), Id: new("v")},
	}
	switch command.Cmd {
	case "create":
		_, err = m.Create("name", 1<<20, class, func(string) bool { return false })
	case "import":
		err = m.Import("v", nil, class)
	case "publish":
		err = m.Publish(disk, turn.Never)
	case "wipe":
		err = m.Wipe("v")
	case "destroy":
		_, err = m.Destroy("v")
	case "purge":
		_, err = m.Purge(disk)
	default:
		t.Errorf("unknown command %q", command.Cmd)
	}
	if log.Sync(); err != nil {
		return err.Error()
	}
	return "ok"
}

func (s *stage) Scan(_ checkpoint.Bucket, visit func(string, []byte) error) error {
	for key, value := range maps.Clone(s.records) {
		if err := visit(key, value); err != nil {
			return err
		}
	}
	return nil
}

// Commit tells only of a change of state.
func (s *stage) Commit(writes ...checkpoint.Write) error {
	last, v := writes[len(writes)-1], &record.Volume{}
	if s.records[last.Key] = last.Value; last.Value == nil {
		delete(s.records, last.Key)
		s.say("forget")
	}
	err := proto.Unmarshal(last.Value, v)
	if v.GetState() != s.state && last.Value != nil {
		s.say("save %s", v.GetState())
	}
	s.state = v.GetState()
	return err
}

// call takes a moment, in which the writes before it are committed.
func (s *stage) call(name string, effect func()) error {
	time.Sleep(time.Millisecond)
	if code, found := s.faults[name]; found {
		delete(s.faults, name)
		s.say("  %s: %s", name, code)
		return status.Error(code, "injected")
	}
	if s.say("  %s", name); effect != nil {
		effect()
	}
	if name == s.crashAfter {
		s.runner.Stop(nil)
	}
	return nil
}

type attachment = csiclient.Attachment

func (s *stage) Capabilities(context.Context) (csiclient.Capabilities, error) { return s.can, nil }

func (s *stage) CreateVolume(context.Context, string, int64, csiclient.Class) (csiclient.Volume, error) {
	return csiclient.Volume{ID: "v"}, s.call("CreateVolume", nil)
}

func (s *stage) ValidateVolume(context.Context, string, map[string]string, csiclient.Class) error {
	return s.call("ValidateVolume", nil)
}

func (s *stage) ControllerPublish(context.Context, attachment) (map[string]string, error) {
	return nil, s.call("ControllerPublish", nil)
}

func (s *stage) NodePublish(context.Context, attachment) error {
	return s.call("NodePublish", func() { s.mounted = true })
}

func (s *stage) NodeUnpublish(context.Context, attachment) error {
	return s.call("NodeUnpublish", func() { s.mounted = false })
}

func (s *stage) NodeUnstage(context.Context, attachment) error {
	return s.call("NodeUnstage", func() { s.failed = false })
}

func (s *stage) NodeStage(context.Context, attachment) error { return s.call("NodeStage", nil) }
func (s *stage) DeleteVolume(context.Context, string) error  { return s.call("DeleteVolume", nil) }
func (s *stage) ControllerUnpublish(context.Context, attachment) error {
	return s.call("ControllerUnpublish", nil)
}

type host struct{ stage *stage }

func (h host) Paths(string) (staging, target string)                { return "staging", "target" }
func (h host) Prepare(*record.Volume, csiclient.Capabilities) error { return nil }
func (h host) Release(string) error                                 { return nil }
func (h host) Sweep([]string) error                                 { return nil }
func (h host) Users([]string) (map[string][]string, error)          { return nil, nil }
func (h host) Identity(string) ([]byte, error)                      { return h.stage.identity, nil }

func (h host) Wipe(context.Context, string, uint64, uint64) error {
	return h.stage.call("EraseFiles", nil)
}
func (h host) Zero(context.Context, string, uint64, uint64) error {
	return h.stage.call("WriteZeros", nil)
}

func (h host) SetIdentity(_ string, identity []byte) error {
	name := "WriteIdentity"
	if len(identity) == 0 {
		name = "RemoveIdentity"
	}
	return h.stage.call(name, func() { h.stage.identity = identity })
}

func (h host) Inspect(string) (device, inode uint64, err error) {
	if time.Sleep(time.Millisecond); h.stage.mounted {
		return 1, 2, nil
	}
	return 0, 0, nil
}

func (h host) CheckHealth(string) error {
	if time.Sleep(time.Millisecond); h.stage.failed {
		return mountdir.ErrFailed
	}
	return nil
}
