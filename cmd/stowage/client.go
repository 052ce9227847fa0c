package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/cluster"
	"github.com/stowage/stowage/internal/framework"
)

const (
	defaultMaster  = "http://127.0.0.1:5050"
	defaultTimeout = 2 * time.Minute
)

// clientFlags are the flags of every command that talks to a cluster.
type clientFlags struct {
	master, role, admin string
	timeout             time.Duration
	output              outputFormat
}

func (f *clientFlags) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.master, "master", cmp.Or(os.Getenv("STOWAGE_MASTER"), defaultMaster), "`URL` of any Mesos master, or of stowage standalone (env STOWAGE_MASTER)")
	flags.StringVar(&f.role, "role", cmp.Or(os.Getenv("STOWAGE_ROLE"), framework.DefaultRole), "Mesos `role` that holds the volumes (env STOWAGE_ROLE)")
	flags.StringVar(&f.admin, "admin", os.Getenv("STOWAGE_ADMIN"), "`URL` of the admin API of a host that advertises none (env STOWAGE_ADMIN)")
	flags.DurationVar(&f.timeout, "timeout", defaultTimeout, "how long to wait; 0 means for ever")
	f.output.bind(cmd)
}

// connect checks the flags. It makes no call.
func (f *clientFlags) connect() (*cluster.Cluster, error) {
	if err := framework.CheckRole(f.role); err != nil {
		return nil, fmt.Errorf("--role: %w", err)
	}
	if f.timeout < 0 {
		return nil, fmt.Errorf("--timeout %s is negative; 0 means for ever", f.timeout)
	}
	c, err := cluster.New(cluster.Options{Master: f.master, Admin: f.admin, Owner: framework.Owner{Role: f.role}})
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
}

// attach binds the flags to cmd and makes body its action, under --timeout.
func (f *clientFlags) attach(cmd *cobra.Command, body func(context.Context, *clientCall) error) *cobra.Command {
	f.bind(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := f.connect()
		if err != nil {
			return err
		}
		ctx, cancel := f.limit(cmd.Context())
		defer cancel()
		call := &clientCall{printer: newPrinter(cmd, f.output), cmd: cmd, args: args, cluster: c}
		defer call.endProgress()
		return call.explain(ctx, body(ctx, call))
	}
	return cmd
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
