package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
)

const (
	defaultMaster  = "http://127.0.0.1:5050"
	defaultTimeout = 2 * time.Minute
	// startPatience lets a command follow "stowage standalone &" at once.
	startPatience = time.Second
)

// clientFlags are the flags of every command that talks to a cluster.
type clientFlags struct {
	master, role, admin string
	principal           string
	timeout             time.Duration
	output              outputFormat
	access              access.Files
	config              configFlag
}

func (f *clientFlags) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	f.bindMaster(cmd)
	flags.StringVar(&f.role, "role", cmp.Or(os.Getenv("STOWAGE_ROLE"), framework.DefaultRole),
		"Mesos `role` that holds the volumes (env STOWAGE_ROLE)")
	flags.StringVar(&f.admin, "admin", os.Getenv("STOWAGE_ADMIN"),
		"`URL` of the admin API of a host that advertises none (env STOWAGE_ADMIN)")
	flags.DurationVar(&f.timeout, "timeout", defaultTimeout, "how long to wait; 0 means for ever")
	f.output.bind(cmd)
	f.config.bind(cmd)
	f.access.BindMesos(cmd)
	f.access.BindAdmin(cmd)
}

// bindMaster adds the flags that say where the masters are, and who calls them.
func (f *clientFlags) bindMaster(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.master, "master", cmp.Or(os.Getenv("STOWAGE_MASTER"), defaultMaster),
		"`URL` of a Mesos master or of stowage standalone, a list with commas, zk://HOSTS/PATH or file://PATH "+
			"(env STOWAGE_MASTER)")
	// Help shows a flag's default, and the variable may hold ZooKeeper's password.
	flags.Lookup("master").DefValue = defaultMaster
	flags.StringVar(&f.principal, "principal", os.Getenv("STOWAGE_PRINCIPAL"),
		"`name` behind --token-file, if the master does not show it (env STOWAGE_PRINCIPAL)")
}

// connect reads the config, and checks the flags. It makes no call.
func (f *clientFlags) connect() (*cluster.Cluster, error) {
	if err := f.config.apply(); err != nil {
		return nil, err
	}
	return f.open()
}

// open is connect without the config.
func (f *clientFlags) open() (*cluster.Cluster, error) {
	if err := framework.CheckRole(f.role); err != nil {
		return nil, fmt.Errorf("--role: %w", err)
	}
	if f.timeout < 0 {
		return nil, fmt.Errorf("--timeout %s is negative; 0 means for ever", f.timeout)
	}
	options := cluster.Options{
		Master:        f.master,
		Admin:         f.admin,
		Owner:         framework.Owner{Role: f.role},
		StartPatience: startPatience,
	}
	var err error
	if options.Owner.Principal, err = f.access.Principal(); err != nil {
		return nil, err
	}
	if named := options.Owner.Principal; named != "" && f.principal != "" && named != f.principal {
		return nil, fmt.Errorf("--principal is %q, but --credential-file is for %q", f.principal, named)
	}
	options.Owner.Principal = cmp.Or(options.Owner.Principal, f.principal)
	options.HiddenPrincipal = options.Owner.Principal == "" && f.access.Token != ""
	if options.MesosTransport, err = f.access.Mesos(); err != nil {
		return nil, err
	}
	if options.AdminTransport, err = f.access.Admin(f.admin); err != nil {
		return nil, err
	}
	if f.admin != "" {
		if _, err := node.NewClient(f.admin, nil); err != nil {
			return nil, fmt.Errorf("--admin: %w", err)
		}
	}
	c, err := cluster.New(options)
	if err != nil {
		return nil, fmt.Errorf("--master: %w", err)
	}
	return c, nil
}

// limit applies --timeout.
func (f *clientFlags) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if f.timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, f.timeout, fmt.Errorf("timed out after %s", f.timeout))
}

// clientCall is one run of a client command.
type clientCall struct {
	*printer
	cmd     *cobra.Command
	args    []string
	cluster *cluster.Cluster

	flags   *clientFlags
	limited context.Context
	cancel  context.CancelFunc
}

// attach binds the flags to cmd and makes body its action, under --timeout.
func (f *clientFlags) attach(cmd *cobra.Command, body func(context.Context, *clientCall) error) *cobra.Command {
	f.bind(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := f.connect()
		if err != nil {
			return err
		}
		return f.run(cmd, args, c, body)
	}
	return cmd
}

func (f *clientFlags) run(
	cmd *cobra.Command, args []string, c *cluster.Cluster, body func(context.Context, *clientCall) error,
) error {
	call := &clientCall{printer: newPrinter(cmd, f.output), cmd: cmd, args: args, cluster: c, flags: f}
	call.limited, call.cancel = f.limit(cmd.Context())
	defer func() { call.cancel() }()
	defer call.endProgress()
	err := body(call.limited, call)
	return call.explain(call.limited, err)
}

// explain replaces the error of a call that was cut short with what the command was waiting for.
func (c *clientCall) explain(ctx context.Context, err error) error {
	cause := context.Cause(ctx)
	if cause == nil || !errors.Is(err, ctx.Err()) && !errors.Is(err, cause) {
		return err
	}
	if c.cmd.Context().Err() != nil {
		cause = errors.New("interrupted")
	}
	if doing := c.lastProgress(); doing != "" {
		return fmt.Errorf("%w while %s", cause, doing)
	}
	return fmt.Errorf("%w: %w", cause, err)
}

// restartTimeout returns a context with the whole of --timeout ahead, for use after a person has been asked.
func (c *clientCall) restartTimeout() context.Context {
	c.cancel()
	c.limited, c.cancel = c.flags.limit(c.cmd.Context())
	return c.limited
}

// confirm asks a question if stdin is a terminal, and returns an error unless the answer is yes.
func (c *clientCall) confirm(ctx context.Context, question string) error {
	if !isTerminal(c.cmd.InOrStdin()) {
		return nil
	}
	c.endProgress()
	fmt.Fprintf(c.stderr, "%s [y/N] ", printable(question))
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(c.cmd.InOrStdin()).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
		fmt.Fprintln(c.stderr)
	}
	return errors.New("not confirmed, so nothing was done")
}
