package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

const readChunk = 1 << 20

// Agent returns a client for a host's agent.
func (c *Cluster) Agent(host *Host) (*mesos.Client, error) {
	// A certificate names the host. Without one, the address that the master uses needs no DNS.
	if strings.HasPrefix(c.Master.URL(), "https:") {
		return mesos.NewClient("https://"+host.address(), c.options.MesosTransport)
	}
	_, address, _ := strings.Cut(host.pid, "@")
	return mesos.NewClient(cmp.Or(address, host.address()), c.options.MesosTransport)
}

// SandboxPath is the name under which an agent serves the sandbox of a command task.
func SandboxPath(frameworkID *mesos.FrameworkID, task *mesos.TaskID) string {
	return path.Join("/frameworks", frameworkID.GetValue(), "executors", task.GetValue(), "runs/latest")
}

// SandboxFile follows a file in the sandbox of a command task.
type SandboxFile struct {
	agent  *mesos.Client
	path   string
	offset uint64
}

// SandboxFile returns a reader, at its start, for a file such as stdout.
func (c *Cluster) SandboxFile(
	host *Host,
	frameworkID *mesos.FrameworkID,
	task *mesos.TaskID,
	name string,
) (*SandboxFile, error) {
	agent, err := c.Agent(host)
	if err != nil {
		return nil, err
	}
	return &SandboxFile{agent: agent, path: path.Join(SandboxPath(frameworkID, task), name)}, nil
}

// ReadAt returns part of the file, and its size. The agent may return less than is asked for.
// While there is no such file, the error is fs.ErrNotExist.
func (f *SandboxFile) ReadAt(ctx context.Context, offset, length uint64) (data []byte, size uint64, _ error) {
	reply := &agentpb.Response{}
	err := f.agent.Call(ctx, &agentpb.Call{
		Type:     agentpb.Call_READ_FILE.Enum(),
		ReadFile: &agentpb.Call_ReadFile{Path: &f.path, Offset: &offset, Length: &length},
	}, reply)
	if refusal, ok := errors.AsType[*mesos.StatusError](err); ok && refusal.Code == http.StatusNotFound {
		err = fs.ErrNotExist
	}
	if err != nil {
		return nil, 0, fmt.Errorf("reading %s in the task's sandbox: %w", path.Base(f.path), err)
	}
	return reply.GetReadFile().GetData(), reply.GetReadFile().GetSize(), nil
}

// SkipTo sets where CopyNew goes on.
func (f *SandboxFile) SkipTo(offset uint64) { f.offset = offset }

// CopyNew writes what the file has gained since the last call. Its errors are those of ReadAt.
func (f *SandboxFile) CopyNew(ctx context.Context, w io.Writer) error {
	for goal := uint64(0); ; {
		data, size, err := f.ReadAt(ctx, f.offset, readChunk)
		if err != nil {
			return err
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
		f.offset += uint64(len(data))
		// The first size is the goal, so that a task that never stops writing cannot hold the caller here.
		if goal = cmp.Or(goal, size); len(data) == 0 || f.offset >= goal {
			return nil
		}
	}
}
