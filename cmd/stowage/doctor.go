package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/client/status"
)

func newDoctorCommand() *cobra.Command {
	var flags clientFlags
	var host string
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Look for trouble, and say what to do about it",
		GroupID: groupHosts,
		Long: `Check agents, providers, plugins, profiles, mounts, volumes, sets and NFS servers, and give a remedy for each finding.

It changes nothing. The exit status is 1 if it finds an error; warnings and skipped checks leave it 0.`,
		Args: argsLike(0, 0),
	}
	flags.bindHost(cmd, &host, "check only this host")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		surveys, err := status.TakeNamed(ctx, call.cluster, host, call.flags.admin)
		findings := []status.Finding{{Check: "master", Level: status.OK, Message: call.cluster.Master.URL() + " answers"}}
		if err != nil {
			findings[0].Level, findings[0].Message = status.Error, err.Error()
			findings[0].Remedy = "check --master, --host and the credentials; with --admin, one host can be checked without the master"
		}
		if err == nil || len(surveys) > 0 {
			findings = append(findings, status.Examine(ctx, call.cluster, surveys)...)
		}
		if err == nil {
			findings = append(findings, status.ExamineServices(ctx, call.cluster, surveys, host != "")...)
		}
		if err := printFindings(call.printer, findings); err != nil {
			return err
		}
		if slices.ContainsFunc(findings, func(f status.Finding) bool { return f.Level == status.Error }) {
			return exitStatus(1)
		}
		return nil
	})
}

func printFindings(p *printer, findings []status.Finding) error {
	if p.format != formatTable {
		return p.encode(findings)
	}
	rows := [][]string{{"RESULT", "HOST", "CHECK", "FINDING"}}
	for _, f := range findings {
		rows = append(rows, []string{string(f.Level), f.Host, f.Check, f.Message})
		if f.Remedy != "" {
			rows = append(rows, []string{" ", " ", " ", "remedy: " + f.Remedy})
		}
	}
	return p.table(rows)
}
