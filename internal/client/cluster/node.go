package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/base/pki"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

const (
	// greetingLimit keeps one host that does not answer from holding up a listing.
	greetingLimit = 5 * time.Second
	hostsAtOnce   = 32
	socketScheme  = "unix://"
)

var (
	// ErrNoAdmin means that nothing points to stowage serve on a host.
	ErrNoAdmin = errors.New("no admin address is known")
	// ErrAdminElsewhere means that a host's admin API can be reached only on that host.
	ErrAdminElsewhere = errors.New(
		"the admin API is a socket on another machine: run the command there, or give stowage serve a TCP address with --listen")
)

// Node is a host's admin API, with the status that it gave when it was found.
type Node struct {
	*node.Client
	Greeting node.Status
}

// NamedAdmin is the address that the user gave for the admin API, if any.
func (c *Cluster) NamedAdmin() string { return c.options.Admin }

// AdminAt returns a client for an admin API, or for the scheduler's, at a known address.
func (c *Cluster) AdminAt(address string) (*node.Client, error) {
	return node.NewClient(address, c.options.AdminTransport)
}

// Admin returns a client for the admin API of a host.
func (c *Cluster) Admin(ctx context.Context, host *Host) (*node.Client, error) {
	node, err := c.Node(ctx, host)
	return node.Client, err
}

// Node finds a host's admin API: at the address that a provider advertises, or the agent, or the
// user, or else at the default socket, if the host is this machine.
func (c *Cluster) Node(ctx context.Context, host *Host) (Node, error) {
	ctx, cancel := context.WithTimeout(ctx, greetingLimit)
	defer cancel()
	var addresses []string
	for _, provider := range host.Providers {
		addresses = append(addresses, adminAttribute(provider.Info.GetAttributes()))
	}
	addresses = append(addresses, adminAttribute(host.Info.GetAttributes()), c.options.Admin)
	var first error
	for _, address := range slices.Compact(addresses) {
		if address == "" {
			continue
		}
		node, err := c.greet(ctx, host, address)
		if err == nil {
			return node, nil
		}
		first = cmp.Or(first, err)
	}
	if socket := c.defaultSocket(ctx, host); socket != "" {
		node, err := c.greet(ctx, host, socket)
		if err == nil {
			return node, nil
		}
		first = cmp.Or(first, err)
	}
	return Node{}, cmp.Or(first, ErrNoAdmin)
}

// greet makes sure that an address belongs to the host. A socket's path means something else on each machine.
func (c *Cluster) greet(ctx context.Context, host *Host, address string) (Node, error) {
	client, err := c.AdminAt(address)
	if err != nil {
		return Node{}, err
	}
	status, server, err := certifiedStatus(ctx, client)
	// Anyone who reaches an agent can advertise an address there, and any API can claim an agent's ID.
	another := server.Role == pki.Host && !host.Is(server.Name)
	foreign := strings.HasPrefix(address, socketScheme) && address != c.options.Admin && !host.Local()
	switch {
	case err == nil && status.AgentID == host.ID.GetValue() && !another:
	case foreign:
		return Node{}, ErrAdminElsewhere
	case err != nil:
		return Node{}, err
	case (status.AgentID != "" || another) && address == c.options.Admin:
		return Node{}, fmt.Errorf("%w: --admin is that of another host", ErrNoAdmin)
	case another:
		return Node{}, fmt.Errorf("%s has the certificate of the host %q, not of %s: "+
			"if the host was renamed, run stowage init or join on it again", address, server.Name, host.Name)
	case status.AgentID != "":
		return Node{}, fmt.Errorf("%s belongs to agent %s, not to %s", address, status.AgentID, host.ID.GetValue())
	}
	return Node{Client: client, Greeting: status}, nil
}

func adminAttribute(attributes []*mesos.Attribute) string {
	for _, attribute := range attributes {
		if attribute.GetName() == node.Attribute {
			return attribute.GetText().GetValue()
		}
	}
	return ""
}

// Local reports whether the agent runs on this machine.
func (h *Host) Local() bool {
	if hostname, _ := os.Hostname(); strings.EqualFold(hostname, h.Info.GetHostname()) {
		return true
	}
	_, address, _ := strings.Cut(h.pid, "@")
	ip, _, _ := net.SplitHostPort(address)
	if access.IsLoopback(cmp.Or(ip, h.Info.GetHostname())) {
		return true
	}
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(a net.Addr) bool { return strings.HasPrefix(a.String(), ip+"/") })
}

// defaultSocket is where stowage serve listens by default, if the host is this machine and serve has ever run on it.
func (c *Cluster) defaultSocket(ctx context.Context, host *Host) string {
	if !host.Local() {
		return ""
	}
	flags, err := c.AgentFlags(ctx, host)
	if err != nil || flags["work_dir"] == "" {
		return ""
	}
	dir := filepath.Join(flags["work_dir"], "stowage")
	if _, err := os.Stat(dir); err != nil {
		return ""
	}
	return socketScheme + filepath.Join(dir, "admin.sock")
}

// AgentFlags returns the flags with which a host's agent runs.
func (c *Cluster) AgentFlags(ctx context.Context, host *Host) (map[string]string, error) {
	agent, err := c.Agent(host)
	if err != nil {
		return nil, err
	}
	reply := &agentpb.Response{}
	if err := agent.Call(ctx, &agentpb.Call{Type: agentpb.Call_GET_FLAGS.Enum()}, reply); err != nil {
		return nil, err
	}
	flags := map[string]string{}
	for _, flag := range reply.GetGetFlags().GetFlags() {
		flags[flag.GetName()] = flag.GetValue()
	}
	return flags, nil
}

// Answer is what one host said, or why it did not.
type Answer[T any] struct {
	Host  *Host
	Value T
	Err   error
}

// Missed reports whether a host that should have answered did not. One with no sign of Stowage need not answer.
func (a Answer[T]) Missed() bool {
	return a.Err != nil && (!errors.Is(a.Err, ErrNoAdmin) || len(a.Host.Providers) > 0)
}

// Warn tells the user of something that leaves a result incomplete.
type Warn func(format string, args ...any)

// Answered warns of each host that was missed, and returns the answers that came.
func Answered[T any](answers []Answer[T], warn Warn) (good []Answer[T]) {
	for _, answer := range answers {
		if answer.Err == nil {
			good = append(good, answer)
		} else if answer.Missed() {
			warn("%s: %v", answer.Host.Name, answer.Err)
		}
	}
	return good
}

// Ask puts a question to the admin API of each host, in parallel. The answers are in the order of the hosts.
func Ask[T any](
	ctx context.Context,
	c *Cluster,
	hosts []*Host,
	question func(context.Context, *node.Client) (T, error),
) []Answer[T] {
	return Each(hosts, func(host *Host) (none T, _ error) {
		client, err := c.Admin(ctx, host)
		if err != nil {
			return none, err
		}
		return question(ctx, client)
	})
}

// Each visits the hosts in parallel. The answers are in the order of the hosts.
func Each[T any](hosts []*Host, visit func(*Host) (T, error)) []Answer[T] {
	answers := make([]Answer[T], len(hosts))
	var group errgroup.Group
	group.SetLimit(hostsAtOnce)
	for i, host := range hosts {
		group.Go(func() error {
			value, err := visit(host)
			answers[i] = Answer[T]{Host: host, Value: value, Err: err}
			return nil
		})
	}
	_ = group.Wait()
	return answers
}

// MakesBlocks reports whether a profile is for raw devices. Only a host's admin API can tell; without it the answer is no.
func (c *Cluster) MakesBlocks(ctx context.Context, host *Host, profile string) bool {
	return slices.ContainsFunc(c.ProfilesOf(ctx, host), func(p node.Profile) bool {
		return p.Name == profile && p.Access == "block"
	})
}

// ProfilesOf returns the profiles in force on a host, or none if its admin API is out of reach.
func (c *Cluster) ProfilesOf(ctx context.Context, host *Host) []node.Profile {
	client, err := c.Admin(ctx, host)
	if err != nil {
		return nil
	}
	profiles, _ := client.Profiles(ctx)
	return profiles
}

// Advertises reports whether the provider names an admin address, as each that Stowage runs does.
func (p *Provider) Advertises() bool { return adminAttribute(p.Info.GetAttributes()) != "" }

// Denied reports whether an admin API is there, but not for this user.
func Denied(err error) bool {
	refusal, ok := errors.AsType[*node.StatusError](err)
	return errors.Is(err, os.ErrPermission) || errors.Is(err, access.ErrUnproved) ||
		ok && (refusal.Code == http.StatusUnauthorized || refusal.Code == http.StatusForbidden)
}
