package engine

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/stowage/stowage/internal/standalone/process"
	"github.com/stowage/stowage/mesos"
)

// sandbox is where, and as whom, a command runs.
type sandbox struct {
	dir string
	env []string
	// user is nil for the engine's own.
	user *syscall.Credential
	// readOnly are the mounts of the volumes that the command may only read.
	readOnly []string
}

func (e *Engine) newSandbox(dir, userName string, command *mesos.CommandInfo) (sandbox, error) {
	box := sandbox{
		dir: dir,
		env: append(slices.Clone(e.Env), "MESOS_SANDBOX="+dir, "MESOS_DIRECTORY="+dir,
			"MESOS_AGENT_ENDPOINT="+e.Address.String()),
	}
	variables, err := variablesOf(command)
	if err != nil {
		return box, err
	}
	box.env = append(box.env, variables...)
	// Without root there is no changing users, and only a command that asks for one by name is refused.
	if command.User != nil || os.Geteuid() != 0 {
		userName = command.GetUser()
	}
	if box.user, err = credentialOf(userName); err != nil {
		return box, err
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(dir), 0o755), os.MkdirAll(dir, 0o750)); err != nil {
		return box, err
	}
	return box, box.handOver(dir)
}

func credentialOf(name string) (*syscall.Credential, error) {
	if name == "" {
		return nil, nil
	}
	account, err := user.Lookup(name)
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
	switch err := errors.Join(uidErr, gidErr); {
	case err != nil:
		return nil, err
	case int(uid) == os.Geteuid():
		return nil, nil
	case os.Geteuid() != 0:
		return nil, fmt.Errorf("only root can run a command as %q", name)
	}
	credential := &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	groups, err := account.GroupIds()
	for _, group := range groups {
		if id, err := strconv.ParseUint(group, 10, 32); err == nil {
			credential.Groups = append(credential.Groups, uint32(id))
		}
	}
	return credential, err
}

// handOver makes the sandbox's user the owner of a path.
func (s sandbox) handOver(path string) error {
	if s.user == nil {
		return nil
	}
	return os.Chown(path, int(s.user.Uid), int(s.user.Gid))
}

func variablesOf(command *mesos.CommandInfo) (env []string, err error) {
	for _, variable := range command.GetEnvironment().GetVariables() {
		value := variable.GetValue()
		if variable.GetType() == mesos.Environment_Variable_SECRET {
			if variable.GetSecret().GetValue() == nil {
				return nil, fmt.Errorf(
					"the variable %s refers to a secret, and stowage standalone has no store of them",
					variable.GetName())
			}
			value = string(variable.GetSecret().GetValue().GetData())
		}
		env = append(env, variable.GetName()+"="+value)
	}
	return env, nil
}

func (s sandbox) command(info *mesos.CommandInfo) (*exec.Cmd, error) {
	variables, err := variablesOf(info)
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path: "/bin/sh",
		Args: []string{"sh", "-c", info.GetValue()},
		Dir:  s.dir,
		Env:  slices.Concat(s.env, variables),
	}
	if info.GetValue() == "" {
		return nil, errors.New("the command is empty")
	}
	if !info.GetShell() {
		cmd.Args = info.GetArguments()
		cmd.Path, err = findProgram(info.GetValue(), cmd.Env)
	}
	return cmd, err
}

// findProgram searches the command's PATH, where exec.LookPath would search the engine's.
func findProgram(name string, env []string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	var path string
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			path = value
		}
	}
	for _, dir := range filepath.SplitList(path) {
		if found, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(dir) {
			return found, nil
		}
	}
	return "", fmt.Errorf("there is no program %q on the PATH", name)
}

// runIn starts a command, with its output in the sandbox's files stdout and stderr.
func (e *Engine) runIn(
	box sandbox,
	name string,
	command *mesos.CommandInfo,
	container *mesos.ContainerInfo,
) (*process.Process, error) {
	switch {
	case container.GetDocker() != nil || container.GetMesos().GetImage() != nil:
		return nil, errors.New("stowage standalone runs no images")
	case len(command.GetUris()) > 0:
		return nil, errors.New("stowage standalone fetches no URIs")
	}
	cmd, err := box.command(command)
	if err != nil {
		return nil, err
	}
	var outputs [2]*os.File
	for i, name := range []string{"stdout", "stderr"} {
		if outputs[i], err = os.OpenFile(filepath.Join(box.dir, name),
			os.O_WRONLY|os.O_CREATE|os.O_APPEND|syscall.O_NOFOLLOW, 0o644); err != nil {
			return nil, err
		}
		defer outputs[i].Close()
		if box.user != nil {
			if err := outputs[i].Chown(int(box.user.Uid), int(box.user.Gid)); err != nil {
				return nil, err
			}
		}
	}
	cmd.Stdout, cmd.Stderr = outputs[0], outputs[1]
	return e.Runner.Start(process.Spec{Name: name, Cmd: cmd, User: box.user, ReadOnly: box.readOnly})
}
