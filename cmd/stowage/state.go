package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/serve/statebackup"
	"github.com/stowage/stowage/internal/standalone"
)

// stateCall is one run of a command that works on a host's own files.
type stateCall struct {
	*printer
	cmd  *cobra.Command
	args []string
	host statebackup.Host
}

func newStateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "state", Short: "Check, show, back up and restore this host's stores", GroupID: groupHosts}
	var all bool
	restore := stateCommand("restore FILE",
		"Replace damaged or missing stores from a backup; serve and the scheduler must be stopped", 1,
		func(call stateCall) error { return restoreState(call, all) })
	restore.Flags().BoolVar(&all, "all", false, "also replace stores that are sound, and so go back in time")
	cmd.AddCommand(
		stateCommand("verify", "Check every record of every store", 0, verifyState),
		stateCommand("dump", "Print every record", 0, dumpState),
		stateCommand("backup FILE",
			"Write a consistent copy of each store to a tar file; volumes' data is not in it", 1, backUpState),
		restore,
	)
	return cmd
}

func stateCommand(use, short string, args int, body func(stateCall) error) *cobra.Command {
	var dirs dirFlags
	var output outputFormat
	cmd := &cobra.Command{
		Use: use, Short: short, Args: argsLike(args, args),
		Example: "  stowage state " + use + " --work-dir /var/lib/mesos",
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := dirs.locate()
			if err != nil {
				return err
			}
			host := statebackup.Host{Dir: dir, Standalone: standalone.Store(dir.Work())}
			return body(stateCall{newPrinter(cmd, output), cmd, args, host})
		},
	}
	dirs.bind(cmd)
	cmd.Flags().Lookup("work-dir").Usage = "work `DIR` of the agent, of a scheduler or of stowage standalone"
	cmd.MarkFlagsOneRequired("work-dir", "state-dir")
	output.bind(cmd)
	return cmd
}

func verifyState(call stateCall) error {
	verdicts, err := call.host.Verify(call.cmd.Context())
	if err != nil {
		return err
	}
	if slices.ContainsFunc(verdicts, func(v statebackup.Verdict) bool { return v.Problem != "" }) {
		err = exitStatus(1)
	}
	columns := []string{"STORE", "RECORDS", "STATE"}
	return cmp.Or(printList(call.printer, verdicts, columns, func(v statebackup.Verdict) []string {
		return []string{v.Store, strconv.Itoa(v.Records), cmp.Or(v.Problem, "sound")}
	}), err)
}

func dumpState(call stateCall) error {
	records, damage := call.host.Records(call.cmd.Context())
	if len(records) == 0 && damage != nil {
		return damage
	}
	columns := []string{"STORE", "BUCKET", "KEY", "VALUE"}
	return cmp.Or(printList(call.printer, records, columns, func(r statebackup.Record) []string {
		return []string{r.Store, r.Bucket, r.Key, string(r.Value)}
	}), damage)
}

type backupResult struct {
	File   string   `json:"file"`
	Stores []string `json:"stores"`
}

func backUpState(call stateCall) error {
	file := call.args[0]
	archive, names, err := call.host.Archive(call.cmd.Context())
	if err != nil {
		return err
	}
	if file == "-" {
		_, err := call.cmd.OutOrStdout().Write(archive)
		return err
	}
	if info, err := os.Lstat(file); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; - writes to standard output", file)
	}
	if err := durable.WriteFile(file, archive, 0o600); err != nil {
		return err
	}
	return call.printResult(backupResult{file, names}, "%d stores are in %s", len(names), file)
}

func restoreState(call stateCall, all bool) error {
	archive := call.cmd.InOrStdin()
	if call.args[0] != "-" {
		file, err := os.Open(call.args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		archive = file
	}
	results, failure := call.host.Restore(call.cmd.Context(), archive, all)
	if len(results) == 0 {
		return failure
	}
	err := printList(call.printer, results, []string{"STORE", "RESULT"}, func(r statebackup.Restored) []string {
		return []string{r.Store, describeRestored(r)}
	})
	var advice []string
	for _, r := range results {
		if r.Skipped != "" {
			call.warn("%s", oneLine(r.Store+" was not restored: "+r.Skipped))
		}
		if r.Advice != "" && !slices.Contains(advice, r.Advice) {
			advice = append(advice, r.Advice)
			fmt.Fprintln(call.stderr, r.Advice)
		}
	}
	return cmp.Or(failure, err)
}

func describeRestored(r statebackup.Restored) string {
	switch {
	case r.Skipped != "":
		return "skipped"
	case !r.Restored:
		return "sound, so left as it is (--all replaces it)"
	case r.Replaced != "":
		return "restored; the old file is " + r.Replaced
	default:
		return "restored"
	}
}
