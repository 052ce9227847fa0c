package launcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

const (
	// socketPatience is how long a container may run without its socket before it is replaced.
	socketPatience = time.Minute
	// steadyAfter is how long a container must have run for its end not to count as a crash loop.
	steadyAfter = 30 * time.Second
	stderrBytes = 64 << 10
	stderrLines = 5
)

// container supervises one standalone container.
type container struct {
	l     *Launcher
	id    string
	files files
	log   logrus.FieldLogger

	// These belong to the supervising goroutine.
	upSince    time.Time
	lastEnd    string
	stderrFrom int64

	// These are guarded by the launcher's lock.
	socket, problem string
}

func newContainer(l *Launcher, config *mesos.CSIPluginContainerInfo) *container {
	id := ContainerID(l.Info, config)
	return &container{
		l: l, id: id, log: l.Log.WithField("container", id), problem: "the plugin has not been started yet",
		files: files{dir: filepath.Join(l.WorkDir.Plugin(l.plugin()), "containers", id), config: config, env: l.Env},
	}
}

func (l *Launcher) plugin() *mesos.CSIPluginInfo { return l.Info.GetStorage().GetPlugin() }

func (c *container) report(problem string) {
	c.l.mu.Lock()
	defer c.l.mu.Unlock()
	c.problem = problem
}

// reportUnlessListening is for when the agent cannot be asked: the plugin's client will tell if a socket is dead.
func (c *container) reportUnlessListening(problem string) {
	if socket, ok := c.files.adoptable(); ok && !c.files.launchedBefore(c.l.BootID) {
		if _, err := os.Lstat(socket); err == nil {
			problem = ""
		}
	}
	c.report(problem)
}

func (c *container) locate(socket string) {
	c.l.mu.Lock()
	c.socket = socket
	c.l.mu.Unlock()
	c.l.announce()
}

func (c *container) supervise(ctx context.Context) {
	crashes := backoff.Delays{First: 20 * time.Millisecond, Limit: 15 * time.Second}
	outages := backoff.Delays{First: 50 * time.Millisecond, Limit: 2 * time.Second}
	var lastFailure string
	for {
		how, err := c.runOnce(ctx)
		if ctx.Err() != nil {
			return
		}
		delays := &crashes
		if err == nil {
			if time.Since(c.upSince) > steadyAfter {
				crashes.Reset()
			}
			outages.Reset()
			lastFailure = ""
			c.ended(how)
		} else {
			if !refusedLaunch(err) {
				delays = &outages
			}
			if err.Error() != lastFailure {
				c.log.WithError(err).Warn("Cannot supervise the plugin; trying again")
			}
			if lastFailure = err.Error(); c.upSince.IsZero() {
				c.report("cannot start the plugin: " + lastFailure + c.stderrTail())
			} else if errors.Is(err, errUndestroyed) {
				c.lastEnd = lastFailure
				c.reportUnlessListening(lastFailure)
			}
		}
		if delays.Wait(ctx) != nil {
			return
		}
	}
}

// runOnce makes sure that the container runs, and says how it ended. An error leaves that unknown.
func (c *container) runOnce(ctx context.Context) (how string, err error) {
	ids, err := c.l.agent.containers(ctx)
	if err != nil {
		return "", err
	}
	running := slices.Contains(ids, c.id)
	if !running && !c.upSince.IsZero() {
		return "ended while the agent was away", nil
	}
	socket, adoptable := c.files.adoptable()
	if running && !adoptable {
		c.log.Info("Replacing the plugin container, which does not match its config")
		if err := c.l.agent.stop(ctx, c.id); err != nil {
			return "", err
		}
		c.upSince = time.Time{}
	}
	if !running || !adoptable {
		if socket, err = c.launch(ctx); err != nil {
			return "", err
		}
		c.log.Info("Launched the plugin")
	} else if c.upSince.IsZero() {
		c.log.Info("Adopted the running plugin")
	}
	if c.upSince.IsZero() {
		c.upSince = time.Now()
	}
	c.locate(socket)
	return c.watch(ctx, socket)
}

// watch waits for the container's end, and brings that about if its socket stays away.
func (c *container) watch(ctx context.Context, socket string) (how string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	var waited string
	var waitErr error
	go func() {
		defer close(ended)
		waited, waitErr = c.l.agent.wait(ctx, c.id, 0)
	}()
	defer func() { cancel(); <-ended }()
	for lastSeen := time.Now(); ; {
		pause := min(10*time.Millisecond+time.Since(lastSeen)/10, time.Second)
		if _, err := os.Lstat(socket); err == nil {
			lastSeen, pause, c.lastEnd = time.Now(), 5*time.Second, ""
			c.report("")
		} else if time.Since(lastSeen) > socketPatience {
			return fmt.Sprintf(
				"was stopped after %v without a socket at $CSI_ENDPOINT",
				socketPatience,
			), c.l.agent.stop(ctx, c.id)
		} else if c.lastEnd == "" {
			c.report("waiting for the plugin to listen on " + socket + c.stderrTail())
		}
		select {
		case <-ended:
			return waited, waitErr
		case <-time.After(pause):
		}
	}
}

func (c *container) ended(how string) {
	c.upSince, c.lastEnd = time.Time{}, "the plugin "+how+c.stderrTail()
	c.log.Warn("Relaunching, because " + c.lastEnd)
	c.l.mu.Lock()
	c.problem = c.lastEnd
	c.l.terminations++
	c.l.mu.Unlock()
	if c.l.OnTermination != nil {
		c.l.OnTermination()
	}
}

func (c *container) launch(ctx context.Context) (socket string, err error) {
	env := map[string]string{}
	maps.Copy(env, c.l.Env)
	if slices.Contains(c.files.config.Services, nodeService) {
		if env["MESOS_AGENT_ID"], err = c.l.agent.id(ctx); err != nil {
			return "", err
		}
	}
	mounts, err := c.l.prepareMounts()
	if err != nil {
		return "", err
	}
	if old, ok := c.files.socket(); ok && endOrphan(ctx, old) {
		c.log.Warn("Ended a plugin process that the agent no longer knows")
	}
	if socket, err = c.files.prepare(c.l.WorkDir.Endpoints(), c.l.BootID); err != nil {
		return "", err
	}
	env[endpointVariable] = "unix://" + socket
	if info, err := os.Stat(c.stderrPath()); err == nil {
		c.stderrFrom = info.Size()
	}
	return socket, c.l.agent.launch(ctx, c.launchCall(env, filepath.Dir(socket), mounts))
}

// prepareMounts returns the directory of the plugin's mounts, by the path that the plugin's calls will have.
func (l *Launcher) prepareMounts() (string, error) {
	if err := errors.Join(l.WorkDir.LinkMounts(l.plugin()), l.WorkDir.ShareMounts()); err != nil {
		return "", err
	}
	return filepath.Join(
		l.WorkDir.AgentPlugin(l.plugin()),
		"mounts",
	), os.MkdirAll(filepath.Join(l.WorkDir.Plugin(l.plugin()), "mounts"), 0o755)
}

func (c *container) launchCall(env map[string]string, socketDir, mounts string) *agentpb.Call_LaunchContainer {
	config := c.files.config
	call := &agentpb.Call_LaunchContainer{
		ContainerId: &mesos.ContainerID{Value: &c.id},
		Command:     &mesos.CommandInfo{Environment: &mesos.Environment{}},
		Container:   &mesos.ContainerInfo{Type: mesos.ContainerInfo_MESOS.Enum()},
		Resources:   config.Resources,
	}
	proto.Merge(call.Command, config.Command)
	proto.Merge(call.Container, config.Container)
	variables := slices.DeleteFunc(call.Command.Environment.Variables, func(v *mesos.Environment_Variable) bool {
		return env[v.GetName()] != ""
	})
	for _, name := range slices.Sorted(maps.Keys(env)) {
		variables = append(variables, &mesos.Environment_Variable{Name: &name, Value: new(env[name])})
	}
	call.Command.Environment.Variables = variables
	call.Container.Volumes = append(call.Container.Volumes,
		&mesos.Volume{Mode: mesos.Volume_RW.Enum(), ContainerPath: &socketDir, HostPath: &socketDir})
	if call.Container.GetMesos().GetImage() != nil {
		// Mesos would unmount every volume through the shared mount, as it enters the image. Only a
		// controller may have an image, and that mounts nothing.
		return call
	}
	call.Container.Volumes = append(call.Container.Volumes,
		&mesos.Volume{Mode: mesos.Volume_RW.Enum(), ContainerPath: &mounts, Source: &mesos.Volume_Source{
			Type: mesos.Volume_Source_HOST_PATH.Enum(),
			HostPath: &mesos.Volume_Source_HostPath{
				Path: &mounts, MountPropagation: &mesos.MountPropagation{Mode: mesos.MountPropagation_BIDIRECTIONAL.Enum()},
			},
		}})
	return call
}

func (c *container) stderrPath() string {
	return filepath.Join(c.l.WorkDir.Work(), "containers", c.id, "stderr")
}

// stderrTail is a clause with the last lines that this run of the plugin wrote, or "".
func (c *container) stderrTail() string {
	file, err := os.Open(c.stderrPath())
	if err != nil {
		return ""
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return ""
	}
	from := max(info.Size()-stderrBytes, 0)
	cut := from > c.stderrFrom
	if c.stderrFrom <= info.Size() {
		from = max(from, c.stderrFrom)
	}
	data, _ := io.ReadAll(io.NewSectionReader(file, from, stderrBytes))
	text := string(data)
	if cut {
		// Half a secret would not be recognised.
		_, text, _ = strings.Cut(text, "\n")
	}
	if c.l.Redact != nil {
		text = c.l.Redact(text)
	}
	var lines []string
	for line := range strings.Lines(strings.ToValidUTF8(text, "?")) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, fmt.Sprintf("%.300s", line))
		}
	}
	if len(lines) == 0 {
		return ""
	}
	return "; its stderr ends: " + strings.Join(lines[max(len(lines)-stderrLines, 0):], " | ")
}
