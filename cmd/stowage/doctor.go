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
		Long: `Check agents, providers, plugins, profiles, mounts, volumes, certificates, sets and NFS servers,
and give a remedy for each finding.

It changes nothing. The exit status is 1 if it finds an error; warnings and skipped checks leave it 0.`,
		Args: argsLike(0, 0),
	}
	flags.bindHost(cmd, &host, "check only this host")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error { return runDoctor(ctx, call, host) })
}

func runDoctor(ctx context.Context, call *clientCall, host string) error {
	findings := append(status.Diagnose(ctx, call.cluster, host),
		status.ExamineCertificateFiles(call.flags.access.Cert, call.flags.access.AdminCert)...)
	if err := printFindings(call.printer, findings); err != nil {
		return err
	}
	if slices.ContainsFunc(findings, func(f status.Finding) bool { return f.Level == status.Error }) {
		return exitStatus(1)
	}
	return nil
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
