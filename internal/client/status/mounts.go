package status

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"
	"github.com/stowage/stowage/internal/base/mounttable"
)

const tcpListen = 0x0A

// mounts checks that the agent sees what the provider sees. Otherwise a task would write to a bare mount point.
func (e *examination) mounts(ctx context.Context) {
	const check = "mounts"
	if e.Unlisted || !e.Host.Connected {
		return
	}
	if !e.Host.Local() {
		e.report(check, Skipped, "mounts can be compared only on the host", "run stowage doctor there")
		return
	}
	differences, err := e.compareViews(ctx)
	if err != nil {
		e.report(check, Skipped, "the agent's mounts could not be compared with the provider's: "+err.Error(),
			"run stowage doctor as root, outside any container")
		return
	}
	for _, difference := range differences {
		e.report(
			check,
			Error,
			difference,
			"run stowage serve in the agent's mount namespace (no PrivateMounts, PrivateTmp or ProtectSystem in its unit), "+
				"or share the state directory between them with rshared propagation",
		)
	}
	e.otherwise(check, "the agent sees the provider's mounts")
}

func (e *examination) compareViews(ctx context.Context) ([]string, error) {
	flags, err := e.cluster.AgentFlags(ctx, e.Host)
	if err != nil {
		return nil, err
	}
	agent, err := listenerOf(uint64(e.Host.Info.GetPort()))
	if err != nil {
		return nil, err
	}
	volumes, err := e.Node.Volumes(ctx)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, v := range volumes {
		if v.Path != "" {
			paths = append(paths, v.Path)
		}
	}
	return differences(agent, e.Node.Greeting.Worker.PID, flags["work_dir"], paths)
}

// listenerOf returns the process that listens on a TCP port.
func listenerOf(port uint64) (int, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	// Either table may be absent.
	v4, _ := proc.NetTCP()  //nolint:staticcheck // Netlink is faster, which one look does not need.
	v6, _ := proc.NetTCP6() //nolint:staticcheck // As above.
	var sockets []string
	for _, socket := range slices.Concat(v4, v6) {
		if socket.LocalPort == port && socket.St == tcpListen {
			sockets = append(sockets, fmt.Sprintf("socket:[%d]", socket.Inode))
		}
	}
	processes, err := proc.AllProcs()
	if err != nil {
		return 0, err
	}
	for _, process := range processes {
		targets, _ := process.FileDescriptorTargets()
		if slices.ContainsFunc(targets, func(target string) bool { return slices.Contains(sockets, target) }) {
			return process.PID, nil
		}
	}
	return 0, fmt.Errorf("no process that this user can see listens on port %d", port)
}

// differences lists the ways in which two processes see the volumes of a work directory differently.
func differences(agent, provider int, workDir string, volumes []string) ([]string, error) {
	same, err := sameFile(agent, provider, "ns/mnt")
	if same || err != nil {
		return nil, err
	}
	// The work directory has only a link to where the volumes are mounted.
	mountDir := filepath.Join(workDir, "csi")
	if resolved, err := filepath.EvalSymlinks(mountDir); err == nil {
		mountDir = resolved
	}
	agentTags, err := propagation(agent, mountDir)
	if err != nil {
		return nil, err
	}
	providerTags, err := propagation(provider, mountDir)
	if err != nil {
		return nil, err
	}
	var found []string
	// Plugins mount in the agent's namespace or in the provider's; the other must receive what they do.
	if !receives(agentTags, providerTags) && !receives(providerTags, agentTags) {
		found = append(
			found,
			fmt.Sprintf(
				"the agent and the provider are in different mount namespaces, and mounts under %s do not pass between them",
				mountDir),
		)
	}
	for _, path := range volumes {
		if same, _ := sameFile(agent, provider, filepath.Join("root", path)); !same {
			found = append(found, fmt.Sprintf("the agent does not see the volume that the provider has at %s", path))
		}
	}
	return found, nil
}

func sameFile(a, b int, name string) (bool, error) {
	first, err := os.Stat(fmt.Sprintf("/proc/%d/%s", a, name))
	if err != nil {
		return false, err
	}
	second, err := os.Stat(fmt.Sprintf("/proc/%d/%s", b, name))
	return err == nil && os.SameFile(first, second), err
}

// propagation returns the tags, such as shared:3 and master:1, of the mount that holds dir for a process.
func propagation(pid int, dir string) ([]string, error) {
	table, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", pid))
	if err != nil {
		return nil, err
	}
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, nil)
	return strings.Fields(mounttable.Holder(mounts, dir).Optional), err
}

func receives(receiver, sender []string) bool {
	return slices.ContainsFunc(sender, func(tag string) bool {
		group, shared := strings.CutPrefix(tag, "shared:")
		return shared && (slices.Contains(receiver, tag) || slices.Contains(receiver, "master:"+group))
	})
}
