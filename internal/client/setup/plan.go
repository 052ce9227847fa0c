package setup

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/config"
)

// Request is what the operator asks of Init or Join.
type Request struct {
	Root Root
	// Config is the host's config, with the operator's flags over it.
	Config config.Config
	// Binary is the absolute path of this program.
	Binary string
	// Pool and Capacity shape the first provider. Either may be zero.
	Pool     string
	Capacity int64
	// Lifetime is that of the certificates that Init makes.
	Lifetime time.Duration
	Force    bool
}

// Plan is all that setup would do on this host.
type Plan struct {
	Host *cluster.Host
	// Agent and WorkDir are the local agent's.
	Agent, WorkDir string
	// URL is where the admin API will be.
	URL    string
	Config config.Config
	Files  []File
	Units  []string
	// Warnings name what setup leaves alone although it may be in the way.
	Warnings []string

	request Request
	address string
	// listenIP is "" for every address of the host.
	listenIP    string
	newProvider bool
	failures    []error
}

// newPlan finds the local agent.
func newPlan(ctx context.Context, c *cluster.Cluster, request Request) (*Plan, error) {
	for _, file := range append(request.Config.Files(), &request.Config.Setup.WorkDir, &request.Pool) {
		if *file != "" {
			var err error
			if *file, err = filepath.Abs(*file); err != nil {
				return nil, err
			}
		}
	}
	wanted := request.Config.Setup
	host, err := localHost(ctx, c, wanted.Host)
	if err != nil {
		return nil, err
	}
	if !request.Force && slices.ContainsFunc(host.Providers, func(p *cluster.Provider) bool { return !p.Advertises() }) {
		return nil, fmt.Errorf("%s runs a provider that is not Stowage's: take it over first (see stowage migrate --help), "+
			"or add --force to run beside it", host.Name)
	}
	agent, err := c.Agent(host)
	if err != nil {
		return nil, err
	}
	flags, err := c.AgentFlags(ctx, host)
	if err != nil && wanted.WorkDir == "" {
		return nil, fmt.Errorf("cannot ask the agent for its work directory, so give --work-dir: %w", err)
	}
	p := &Plan{
		Host: host, Agent: agent.URL(), WorkDir: cmp.Or(wanted.WorkDir, flags["work_dir"]),
		Config: request.Config, request: request, address: cmp.Or(wanted.Address, host.IP()),
	}
	if !filepath.IsAbs(p.WorkDir) {
		return nil, fmt.Errorf("the agent's work directory %q is not an absolute path: give --work-dir", p.WorkDir)
	}
	// An agent that keeps to one address keeps Stowage to it too.
	if p.address == flags["ip"] || access.IsLoopback(p.address) {
		p.listenIP = p.address
	}
	p.URL = "https://" + hostPort(p.address, p.port())
	return p, checkAddress(p.address)
}

func (p *Plan) port() uint16 { return cmp.Or(p.Config.Setup.Port, DefaultPort) }

func hostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

func localHost(ctx context.Context, c *cluster.Cluster, name string) (*cluster.Host, error) {
	hosts, err := c.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	// After a reset, the master lists the agent's former self for a while.
	hosts = slices.DeleteFunc(hosts, func(h *cluster.Host) bool {
		return !h.Local() || !h.Connected || name != "" && !h.Is(name)
	})
	switch {
	case len(hosts) == 0 && name != "":
		return nil, fmt.Errorf("no agent called %s runs on this machine and is connected to %s", name, c.Master.URL())
	case len(hosts) == 0:
		return nil, fmt.Errorf("no agent on this machine is connected to %s: start mesos-agent first", c.Master.URL())
	}
	host, err := cluster.FindHost(hosts, "")
	if err != nil {
		return nil, fmt.Errorf("this machine has several agents; with --host, %w", err)
	}
	return host, nil
}

var hostname = regexp.MustCompile(`^\w[\w.-]{0,252}$`)

func checkAddress(address string) error {
	if ip := net.ParseIP(address); ip.IsUnspecified() || ip == nil && !hostname.MatchString(address) {
		return fmt.Errorf("%q is no address for other hosts to call: give --address a hostname or an IP address, without a port",
			address)
	}
	return nil
}

// addressesOf lists what a host's certificate must cover.
func addressesOf(address, name string) []string {
	if checkAddress(name) != nil {
		return []string{address}
	}
	return []string{address, name}
}

// finish adds what every host gets. Its commands will present the certificate of caller.
func (p *Plan) finish(caller holder) error {
	root := p.request.Root
	p.Config.AdminCAFile, p.Config.AdminCertFile, p.Config.AdminKeyFile =
		root.caFile(), root.certFile(caller), root.keyFile(caller)
	err := errlist.Of(p.addMaster(), p.addConfig(), p.addProvider(), p.addUnit(serveUnit, p.serveSettings()))
	p.warnOfOverrides()
	return errlist.Of(append(p.failures, err)...)
}

func (p *Plan) addConfig() error {
	const purpose = "the master and credentials, for commands"
	path := p.request.Root.ConfigFile()
	if old, err := config.Read(path); err == nil && old == p.Config {
		p.keep(path, purpose)
		return nil
	}
	text, err := document.YAML(p.Config)
	p.add(File{Path: path, Purpose: purpose, content: stamp(text), mode: public, readBy: []string{schedulerUnit}}, unedited)
	return err
}
