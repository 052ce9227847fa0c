package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/base/pki"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/config"
	"github.com/stowage/stowage/internal/client/setup"
	"github.com/stowage/stowage/internal/framework"
)

// rootFlags are the flags of the commands that work on this host's own files, whose config is always the one under --root.
type rootFlags struct {
	clientFlags
	dir string
}

func (f *rootFlags) bind(cmd *cobra.Command) {
	f.config.flags, f.output, f.role = cmd.Flags(), formatTable, framework.DefaultRole
	access.Bind(cmd, &f.master, "master", "`URL` of the Mesos master, if not the one that was set up")
	// Help shows a flag's default, and the variable may hold ZooKeeper's password.
	cmd.Flags().Lookup("master").DefValue = ""
	cmd.Flags().StringVar(&f.dir, "root", "/", "`directory` that stands for / in the paths of Stowage's own files")
	cmd.Flags().DurationVar(&f.timeout, "timeout", defaultTimeout, "how long to wait; 0 means for ever")
	access.Bind(cmd, &f.principal, "principal", "`name` behind --token-file, if the master does not show it")
	f.access.BindMesos(cmd)
}

// load fills in the flags from the host's config.
func (f *rootFlags) load() (setup.Root, config.Config, error) {
	if f.dir == "" {
		return "", config.Config{}, errors.New("--root is empty")
	}
	dir, err := filepath.Abs(f.dir)
	if err != nil {
		return "", config.Config{}, err
	}
	root := setup.Root(dir)
	saved, err := root.Config()
	if err != nil {
		return root, saved, err
	}
	if !f.config.given("role") {
		f.role = cmp.Or(saved.Role, framework.DefaultRole)
	}
	return root, saved, f.config.fill(saved)
}

// administer has later connections use the host's own certificate.
func (f *rootFlags) administer(c config.Config) {
	f.access.AdminCA, f.access.AdminCert, f.access.AdminKey = c.AdminCAFile, c.AdminCertFile, c.AdminKeyFile
}

// call connects, and runs body under --timeout.
func (f *rootFlags) call(cmd *cobra.Command, body func(context.Context, *clientCall) error) error {
	c, err := f.open()
	if err != nil {
		return err
	}
	return f.run(cmd, nil, c, body)
}

// suggestSudo wraps a command's action.
func suggestSudo(action func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := action(cmd, args)
		if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
			return fmt.Errorf("%w\nRun this as root", err)
		}
		return err
	}
}

// lifetimeFlag is --valid-days.
type lifetimeFlag struct{ days uint16 }

func (f *lifetimeFlag) bind(cmd *cobra.Command) {
	cmd.Flags().Uint16Var(&f.days, "valid-days", uint16(pki.DefaultLifetime/(24*time.Hour)), "`days` that a new certificate lasts")
}

func (f *lifetimeFlag) get() (time.Duration, error) {
	if f.days == 0 {
		return 0, errors.New("--valid-days must be 1 or more")
	}
	return time.Duration(f.days) * 24 * time.Hour, nil
}

// setupFlags are what init and join share.
type setupFlags struct {
	rootFlags
	wanted                      config.Setup
	pool, systemctl             string
	capacity                    size.Bytes
	dryRun, noStart, force, yes bool
}

func (f *setupFlags) bind(cmd *cobra.Command) {
	f.rootFlags.bind(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.pool, "pool", "", "`directory` for the first provider's volumes (default /var/lib/stowage/pool)")
	flags.Var(&f.capacity, "capacity", "how much those may take in all (default: four fifths of the free space)")
	flags.Uint16Var(&f.wanted.Port, "port", 0, fmt.Sprintf("`port` of this host's admin API (default %d)", setup.DefaultPort))
	flags.StringVar(&f.wanted.WorkDir, "work-dir", "", "`DIR` that is the agent's --work_dir (default: ask the agent)")
	flags.StringVar(&f.wanted.JWTSecretKey, "jwt-secret-key", "", "`file` that is the agent's --jwt_secret_key")
	flags.BoolVar(&f.dryRun, "dry-run", false, "show what would be written, and change nothing")
	flags.BoolVar(&f.noStart, "no-start", false, "write the files, and start nothing")
	flags.StringVar(&f.systemctl, "systemctl", "systemctl", "`program` that enables and starts the units")
	flags.BoolVar(&f.force, "force", false, "go on despite a refusal, and replace edited files, keeping a copy of each")
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask before writing, even on a terminal")
}

// request lays the flags over what an earlier run saved.
func (f *setupFlags) request(cmd *cobra.Command, root setup.Root, c config.Config) (setup.Request, error) {
	flags := cmd.Flags()
	switch {
	case root != "/" && !f.noStart && !f.dryRun && !flags.Changed("systemctl"):
		return setup.Request{}, errors.New("systemd does not read units under --root: add --no-start, or --systemctl")
	case flags.Changed("capacity") && f.capacity < 1<<20:
		return setup.Request{}, errors.New("--capacity is less than 1MiB")
	}
	c.Master, c.Role, c.Principal = f.master, f.role, f.principal
	c.CAFile, c.CertFile, c.KeyFile = f.access.CA, f.access.Cert, f.access.Key
	c.CredentialFile, c.TokenFile = strings.TrimPrefix(f.access.Credential, "file://"), f.access.Token
	override(cmd, "host", &c.Setup.Host, f.wanted.Host)
	override(cmd, "address", &c.Setup.Address, f.wanted.Address)
	override(cmd, "port", &c.Setup.Port, f.wanted.Port)
	override(cmd, "scheduler-port", &c.Setup.SchedulerPort, f.wanted.SchedulerPort)
	override(cmd, "work-dir", &c.Setup.WorkDir, f.wanted.WorkDir)
	override(cmd, "jwt-secret-key", &c.Setup.JWTSecretKey, strings.TrimPrefix(f.wanted.JWTSecretKey, "file://"))
	binary, err := os.Executable()
	return setup.Request{
		Root: root, Config: c, Binary: binary, Pool: f.pool, Capacity: int64(f.capacity), Force: f.force,
	}, err
}

func override[T comparable](cmd *cobra.Command, flag string, saved *T, given T) {
	if cmd.Flags().Changed(flag) {
		*saved = given
	}
}

// carryOut shows a plan, writes it, starts the daemons, and ends with doctor.
func (f *setupFlags) carryOut(ctx context.Context, call *clientCall, plan *setup.Plan) error {
	if err := f.show(call.printer, plan); err != nil {
		return err
	}
	if err := plan.Check(); err != nil || f.dryRun {
		return err
	}
	systemctl := setup.Systemctl(f.systemctl)
	if !f.noStart {
		if err := systemctl.Check(ctx); err != nil {
			return err
		}
	}
	if !f.yes {
		if err := call.confirm(call.cmd.Context(), "Go on?"); err != nil {
			return err
		}
	}
	if err := plan.Write(call.notice); err != nil {
		return err
	}
	if f.noStart {
		call.notice("nothing was started; once the daemons run, check with stowage doctor")
		return nil
	}
	f.administer(plan.Config)
	var err error
	if call.cluster, err = f.open(); err != nil {
		return err
	}
	ctx = call.restartTimeout()
	if err := plan.Start(ctx, call.cluster, systemctl, call.progress); err != nil {
		return call.explain(ctx, err)
	}
	ctx = call.restartTimeout()
	unready := call.explain(ctx, plan.Await(ctx, call.cluster, call.progress))
	if call.progress(""); call.cmd.Context().Err() != nil {
		return unready
	}
	fmt.Fprintln(call.stdout)
	return cmp.Or(unready, runDoctor(call.restartTimeout(), call, ""))
}

func (f *setupFlags) show(p *printer, plan *setup.Plan) error {
	fmt.Fprintln(p.stdout, printable(fmt.Sprintf(
		"Host %s: its agent is %s, with the work directory %s.\nIts admin API will be %s.\n",
		plan.Host.Name, plan.Agent, plan.WorkDir, plan.URL)))
	err := printList(p, plan.Files, []string{"ACTION", "FILE", "FOR"}, func(file setup.File) []string {
		return []string{string(file.Action), file.Path, file.Purpose}
	})
	if !f.noStart {
		fmt.Fprintf(p.stdout, "\nTo be enabled and started, or restarted if its settings change: %s\n",
			strings.Join(plan.Units, ", "))
	}
	for _, warning := range plan.Warnings {
		p.warn("%s", warning)
	}
	return err
}
