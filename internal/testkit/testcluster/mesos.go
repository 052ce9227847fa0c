package testcluster

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/mesos/agentpb"
	"github.com/stowage/stowage/mesos/masterpb"
)

const prefixVariable = "MESOS_PREFIX"

// NeedMesos skips the test unless MESOS_PREFIX is set.
func NeedMesos(t testing.TB) {
	t.Helper()
	if os.Getenv(prefixVariable) == "" {
		t.Skip("skipped, because it needs real Mesos: set MESOS_PREFIX")
	}
}

// freeAddress picks a port below those that the kernel hands out, so that it stays free through a restart.
func (c *Cluster) freeAddress(ip string) string {
	c.t.Helper()
	const first, count = 20000, 10000
	var address string
	c.Eventually("a free port", func() bool {
		address = fmt.Sprintf("%s:%d", ip, first+rand.N(count))
		listener, err := net.Listen("tcp", address)
		return err == nil && listener.Close() == nil
	})
	return address
}

func (c *Cluster) installed(patterns ...string) string {
	c.t.Helper()
	for _, pattern := range patterns {
		if found, _ := filepath.Glob(filepath.Join(os.Getenv(prefixVariable), pattern)); len(found) > 0 {
			return found[0]
		}
	}
	c.t.Fatalf("%s=%s has none of %q", prefixVariable, os.Getenv(prefixVariable), patterns)
	return ""
}

func (c *Cluster) newMesosDaemon(name, program, ip string, args ...string) (d *daemon, url string) {
	c.t.Helper()
	address := c.freeAddress(ip)
	_, port, _ := net.SplitHostPort(address)
	d = c.newDaemon(
		name,
		append(
			[]string{c.installed("sbin/"+program, "bin/"+program), "--ip=" + ip, "--hostname=" + ip, "--port=" + port},
			args...)...)
	d.env = append([]string{"LIBPROCESS_IP=" + ip, "TMPDIR=" + c.Dir}, c.tlsEnv...)
	if c.tlsEnv != nil {
		return d, "https://" + address
	}
	return d, "http://" + address
}

func (c *Cluster) startMaster(args ...string) {
	c.t.Helper()
	c.master, c.Master = c.newMesosDaemon(
		"master",
		"mesos-master",
		"127.0.0.1",
		append(args, "--work_dir="+c.Dir+"/master", "--registry=in_memory")...)
	c.master.start()
	c.Eventually("the master", func() bool { return c.ask(masterpb.Call_GET_AGENTS) != nil })
}

// startMesos leaves the master's allocation flags at their defaults, as users have them.
func (c *Cluster) startMesos() {
	c.t.Helper()
	c.startMaster()
	c.startHosts()
}

func (c *Cluster) startHosts() {
	c.t.Helper()
	for i := range max(1, c.options.Agents) {
		node := c.newNode(i)
		c.Nodes = append(c.Nodes, node)
		if node.StartAgent(c.options.Builtin); !c.options.Builtin {
			node.serve.start()
		}
	}
	c.startScheduler()
}

func (c *Cluster) startScheduler() {
	c.t.Helper()
	c.scheduler = c.newDaemon("scheduler",
		c.binary, "scheduler", "--master", c.Master, "--work-dir", filepath.Join(c.Dir, "scheduler"))
	c.scheduler.start()
}

const (
	providerConfig = `{
  "type": "org.apache.mesos.rp.local.storage", "name": "local",
  "storage": {"plugin": {"type": %q, "name": "local", "containers": [{
    "services": ["CONTROLLER_SERVICE", "NODE_SERVICE"],
    "command": {"shell": false, "value": %q, "arguments": %s},
    "resources": [{"name": "cpus", "type": "SCALAR", "scalar": {"value": 0.1}}, {"name": "mem", "type": "SCALAR", "scalar": {"value": 128}}]
  }]}}
}`
	profiles = `{"profile_matrix": {"default": {
  "csi_plugin_type_selector": {"plugin_type": %q},
  "volume_capabilities": {"mount": {"fs_type": "ext4"}, "access_mode": {"mode": "SINGLE_NODE_WRITER"}}
}}}`
	localPlugin   = "io.stowage.local"
	foreignPlugin = "test.foreign"
	profileModule = "org_apache_mesos_UriDiskProfileAdaptor"
	modules       = `{"libraries": [{"file": %q, "modules": [{"name": %q,
  "parameters": [{"key": "uri", "value": %q}, {"key": "poll_interval", "value": "500ms"}]}]}]}`
)

// newNode gives each host a loopback address, and so a name, of its own, and a share of the ports.
func (c *Cluster) newNode(i int) *Node {
	c.t.Helper()
	const firstPort, portsEach = 31000, 200
	ports := fmt.Sprintf("%d-%d,%s", firstPort+i*portsEach, firstPort+(i+1)*portsEach-1, c.options.CommonPorts)
	name := fmt.Sprint("host", i+1)
	workDir := filepath.Join(c.Dir, name)
	n := &Node{c: c, Hostname: fmt.Sprint("127.0.0.", i+1), WorkDir: workDir, PoolDir: workDir + "-pool"}
	c.prepare(workDir)
	pluginType := localPlugin
	if c.options.Builtin {
		pluginType = foreignPlugin
	}
	n.writeConfig(pluginType, c.binary, "plugin", "--pool", n.PoolDir, "--capacity", c.options.Capacity)
	n.agent, n.URL = c.newMesosDaemon(
		name+"-agent",
		"mesos-agent",
		n.Hostname,
		"--master="+strings.NewReplacer("http://", "", "zk+https://", "zk://", "https://", "").Replace(c.Master),
		"--work_dir="+workDir,
		"--runtime_dir="+workDir+"/run",
		"--fetcher_cache_dir="+workDir+"/fetch",
		"--launcher=posix",
		"--isolation=posix/cpu,posix/mem,filesystem/posix",
		"--no-systemd_enable_support",
		"--launcher_dir="+filepath.Dir(c.installed("libexec/mesos/mesos-executor", "libexec/mesos-executor")),
		"--resources=cpus:4;mem:4096;disk:1024;ports:["+strings.TrimSuffix(ports, ",")+"]",
		"--registration_backoff_factor=10ms",
	)
	n.agentArgs = slices.Concat(n.agent.argv, c.options.AgentArgs)
	n.newServe()
	return n
}

func (n *Node) writeConfig(pluginType, program string, args ...string) {
	n.c.t.Helper()
	name := filepath.Base(n.WorkDir)
	argv, err := json.Marshal(append([]string{filepath.Base(program)}, args...))
	n.c.must(err)
	n.ConfigDir = filepath.Dir(
		n.c.WriteFile(name+"-config/providers/local.json", fmt.Sprintf(providerConfig, pluginType, program, argv)))
	n.ProfilesFile = n.c.WriteFile(name+"-config/profiles.json", fmt.Sprintf(profiles, pluginType))
}

func (n *Node) newServe() {
	n.serve = n.c.newDaemon(filepath.Base(n.WorkDir)+"-serve", append([]string{
		n.c.binary,
		"serve",
		"--agent",
		n.URL,
		"--work-dir",
		n.WorkDir,
		"--config-dir",
		n.ConfigDir,
		"--profiles",
		n.ProfilesFile,
		"--profiles-poll",
		"500ms",
	}, n.c.options.ServeArgs...)...)
}

// StopAgent ends the Mesos agent with SIGKILL, and waits until the master has noticed. Its tasks and plugins run on.
func (n *Node) StopAgent() {
	n.c.t.Helper()
	n.agent.kill()
	n.c.Eventually("the master to miss the agent", func() bool {
		return !slices.ContainsFunc(n.c.ask(masterpb.Call_GET_AGENTS).GetGetAgents().GetAgents(), n.isActive)
	})
}

func (n *Node) isActive(agent *masterpb.Response_GetAgents_Agent) bool {
	return agent.GetAgentInfo().GetHostname() == n.Hostname && agent.GetActive()
}

// StartAgent starts the Mesos agent, with or without its own provider, and waits until it has registered.
func (n *Node) StartAgent(builtin bool) {
	n.c.t.Helper()
	if n.agent.argv = n.agentArgs; builtin {
		library := n.c.installed("lib/mesos/modules/liburi_disk_profile*.so", "lib/liburi_disk_profile*.so")
		n.agent.argv = append(slices.Clone(n.agentArgs), "--resource_provider_config_dir="+n.ConfigDir,
			"--disk_profile_adaptor="+profileModule,
			"--modules="+fmt.Sprintf(modules, library, profileModule, n.ProfilesFile))
	}
	n.agent.start()
	n.c.Eventually("the agent on "+n.Hostname, func() bool {
		return n.c.call(n.URL, &agentpb.Call{Type: agentpb.Call_GET_AGENT.Enum()}, nil) == nil &&
			slices.ContainsFunc(n.c.ask(masterpb.Call_GET_AGENTS).GetGetAgents().GetAgents(), n.isActive)
	})
}

// RestartAgent kills and starts the Mesos agent, and waits for the provider. It needs real Mesos.
func (n *Node) RestartAgent() {
	n.c.t.Helper()
	builtin := len(n.agent.argv) > len(n.agentArgs)
	n.StopAgent()
	n.StartAgent(builtin)
	n.awaitProvider()
}
