package device

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/sirupsen/logrus"
)

const (
	mib       = blockdev.MiB
	diskBytes = 16 * mib
)

func TestMain(m *testing.M) { looptest.Main(m) }

var must = testenv.Must

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}

func wantReason(t *testing.T, d deviceapi.Device, part string) {
	t.Helper()
	if d.Available || !strings.Contains(strings.Join(d.RejectedReasons, ", "), part) {
		t.Errorf("%s is rejected for %q, want %q", d.Name, d.RejectedReasons, part)
	}
}

type fakeHost struct {
	profiles   atomic.Pointer[[]string]
	reconciles atomic.Int32
	agentDown  atomic.Bool
}

func (h *fakeHost) Identity(context.Context) (names, labels []string, err error) {
	if h.agentDown.Load() {
		err = errors.New("the agent is down")
	}
	return []string{"node1"}, []string{"rack:a"}, err
}

func (*fakeHost) Providers() []Provider { return []Provider{{"t.one", "one"}, {"t.two", "two"}} }

func (*fakeHost) CheckProfile(group string) error {
	if group == "default" {
		return errors.New("there is already a profile")
	}
	return nil
}

func (h *fakeHost) DefineProfiles(groups []string) error { h.profiles.Store(&groups); return nil }

func (h *fakeHost) Reconcile() { h.reconciles.Add(1) }

// rig is a manager whose scope is the test's own loop devices. It makes passes only when asked, unless Run is started.
type rig struct {
	*Manager
	t          testing.TB
	dir, state string
	slots      []*looptest.Slot
	host       fakeHost
	stop       func()
}

func newRig(t testing.TB, slots int) *rig {
	looptest.Need(t)
	r := &rig{t: t, dir: looptest.Dir(t)}
	for range slots {
		r.slots = append(r.slots, looptest.NewSlot(t))
	}
	return r.daemon("state")
}

// daemon returns a manager of the same devices, with another state.
func (r *rig) daemon(state string) *rig {
	other := &rig{t: r.t, dir: r.dir, state: r.dir + "/" + state, slots: r.slots, stop: func() {}}
	must(r.t, os.Mkdir(other.state, 0o700))
	other.restart()
	r.t.Cleanup(func() { other.stop() })
	return other
}

func (r *rig) restart() {
	r.stop()
	log := logrus.New()
	log.SetOutput(io.Discard)
	ctx, cancel := context.WithCancel(context.Background())
	m := New(ctx, Config{
		Dir:       r.state,
		MountDir:  r.state + ".mounts",
		Scope:     regexp.MustCompile(looptest.Scope(r.slots...)),
		Host:      &r.host,
		Log:       log,
		OpenStore: func() (*checkpoint.Store, error) { return checkpoint.Open(r.state + "/state.db") },
	})
	m.scanner.patience = time.Minute
	r.Manager, r.stop = m, func() {
		cancel()
		r.idle()
		if m.beacons.close(); m.store != nil {
			m.store.Close()
		}
	}
}

func (r *rig) idle() {
	testenv.Eventually(r.t, "the work on devices to end", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.jobs) == 0
	})
}

func (r *rig) runInBackground() {
	m, stop, done := r.Manager, r.stop, make(chan struct{})
	go func() { m.Run(); close(done) }()
	r.stop = func() { stop(); <-done }
}

// plug attaches a new blank disk, and returns its file.
func (r *rig) plug(slot int, name string) string {
	file := looptest.File(r.t, r.dir+"/"+name, diskBytes)
	r.slots[slot].Attach(file)
	return file
}

func (r *rig) tryApply(text string) ([]deviceapi.Applied, error) {
	docs, err := document.Parse("test", []byte(text))
	must(r.t, err)
	var request deviceapi.Application
	for _, doc := range docs {
		spec, err := drivegroup.Decode(doc)
		must(r.t, err)
		request.Specs = append(request.Specs, spec)
	}
	return r.Apply(r.t.Context(), request)
}

func groupText(name, rest string) string {
	return "{kind: DriveGroup, name: " + name + ", " + rest + "}"
}

func (r *rig) apply(name, rest string) deviceapi.Applied {
	r.t.Helper()
	applied, err := r.tryApply(groupText(name, rest))
	must(r.t, err)
	return applied[0]
}

func (r *rig) refresh() []deviceapi.Device {
	r.t.Helper()
	_, err := r.Refresh(r.t.Context())
	must(r.t, err)
	r.idle()
	devices, err := r.Devices(r.t.Context())
	must(r.t, err)
	return devices
}

// device scans, and returns the device with a kernel name or an ID.
func (r *rig) device(name string) deviceapi.Device {
	r.t.Helper()
	devices := r.refresh()
	i := slices.IndexFunc(devices, func(d deviceapi.Device) bool { return d.Facts().Named(name) })
	if i < 0 {
		r.t.Fatalf("no %s among %+v", name, devices)
	}
	return devices[i]
}

func (r *rig) at(slot int) deviceapi.Device { return r.device(r.slots[slot].Name) }

func (r *rig) held() []claim.Claim {
	r.t.Helper()
	held, err := r.claims()
	must(r.t, err)
	return held
}

func (r *rig) release(device string, force bool) error {
	_, err := r.Release(r.t.Context(), deviceapi.Target{Device: device, Force: force})
	return err
}

func (r *rig) tryZap(device string) error {
	_, err := r.Zap(r.t.Context(), deviceapi.Target{Device: device})
	return err
}

// unchanged returns a check that the files still have the bytes that they have now.
func unchanged(t *testing.T, files ...string) func() {
	var checks []func()
	for _, file := range files {
		before := looptest.Sum(t, file)
		checks = append(checks, func() {
			if looptest.Sum(t, file) != before {
				t.Errorf("%s was written to", file)
			}
		})
	}
	return func() {
		for _, check := range checks {
			check()
		}
	}
}

// wrap runs a script in place of a program, with the real one as $REAL.
func wrap(t *testing.T, program, script string) (undo func()) {
	genuine, err := exec.LookPath(program)
	must(t, err)
	path := t.TempDir() + "/" + program
	must(t, os.WriteFile(path, []byte("#!/bin/sh\nREAL="+genuine+"\n"+script+"\n"), 0o755))
	t.Setenv("PATH", strings.TrimSuffix(path, "/"+program)+":"+os.Getenv("PATH"))
	return func() { must(t, os.Remove(path)) }
}
