package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/spec"
)

func newSecretCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "secret",
		Aliases: []string{"secrets"},
		Short:   "Keep passwords and keys for stateful sets, out of Mesos' sight",
		GroupID: groupServices,
	}
	cmd.AddCommand(newSecretCreateCommand(), newSecretListCommand(), newSecretRemoveCommand())
	return cmd
}

func newSecretCreateCommand() *cobra.Command {
	var flags clientFlags
	var file string
	var yes, wait bool
	cmd := &cobra.Command{
		Use:   "create NAME --from-file FILE",
		Short: "Create a secret, or give it a new value",
		Long: `Create a secret, or give it a new value. No command shows a value again.

A spec names it as in "secrets: [{name: pw, env: PGPASSWORD}]", or with a path for a file.
A new value restarts the members that use it, one at a time. On a terminal it asks first.`,
		Example: "  stowage secret create pw --from-file password.txt\n  openssl rand -hex 16 | stowage secret create pw --from-file -",
		// The usual error would repeat a value that was given as an argument.
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || file == "" {
				return errors.New("give one name, and the value with --from-file FILE, or --from-file - for standard input")
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&file, "from-file", "", "`file` that holds the value, or - for standard input")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask before replacing a value")
	bindWait(cmd, &wait)
	return flags.attach(cmd, func(_ context.Context, call *clientCall) error {
		value, err := readSecret(cmd, file)
		if err := cmp.Or(err, spec.CheckSecretName(call.args[0]), spec.CheckSecretValue(value)); err != nil {
			return err
		}
		ctx, client := call.restartTimeout(), call.services()
		request := schedulerapi.PutSecret{Name: call.args[0], Value: value, DryRun: !yes && isTerminal(cmd.InOrStdin())}
		change, err := client.PutSecret(ctx, request)
		if err == nil && request.DryRun {
			if change.Action == schedulerapi.Updated {
				if err := call.confirm(cmd.Context(), "The secret "+change.Name+" has another value, which would be lost. Go on?"); err != nil {
					return err
				}
			}
			ctx, request.DryRun = call.restartTimeout(), false
			change, err = client.PutSecret(ctx, request)
		}
		if err != nil {
			return err
		}
		message := fmt.Sprintf("secret %s %s", change.Name, change.Action)
		for _, set := range change.Updates {
			message += fmt.Sprintf("\n  the members of %s restart, one at a time", set.Name)
		}
		if err := call.printResult(change, "%s", message); err != nil || !wait {
			return err
		}
		return client.AwaitChanges(ctx, change.Updates...)
	})
}

// readSecret stops just past the limit.
func readSecret(cmd *cobra.Command, name string) ([]byte, error) {
	from := cmd.InOrStdin()
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		from = file
	} else if isTerminal(from) {
		return nil, errors.New("the terminal would show the value: put it in a file, or pipe it in")
	}
	return io.ReadAll(io.LimitReader(from, spec.MaxSecretBytes+1))
}

func newSecretListCommand() *cobra.Command {
	var flags clientFlags
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List the secrets, without their values", Args: argsLike(0, 0)}
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		secrets, err := call.services().Secrets(ctx)
		if err != nil {
			return err
		}
		return printList(call.printer, secrets, []string{"NAME", "AGE", "CHANGED", "USED BY"}, func(s schedulerapi.Secret) []string {
			return []string{s.Name, age(s.Created), age(s.Changed) + " ago", strings.Join(s.UsedBy, ",")}
		})
	})
}

func newSecretRemoveCommand() *cobra.Command {
	var flags clientFlags
	cmd := &cobra.Command{
		Use: "rm NAME...", Aliases: []string{"remove"}, Short: "Remove secrets that no set uses", Args: argsLike(1, math.MaxInt),
	}
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		var errs []error
		removed, lines := []string{}, []string{}
		for _, name := range call.args {
			outcome, err := call.services().Command(ctx, schedulerapi.RemoveSecretRoute, schedulerapi.Target{Name: name})
			if errs = append(errs, err); err == nil {
				removed, lines = append(removed, name), append(lines, outcome.Message)
			}
		}
		if len(removed) > 0 {
			errs = append(errs, call.printResult(removed, "%s", strings.Join(lines, "\n")))
		}
		return errlist.Of(errs...)
	})
}
