package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/client/volumes"
)

func newDescribeCommand() *cobra.Command {
	var flags clientFlags
	var kind string
	cmd := &cobra.Command{
		Use:     "describe NAME",
		Short:   "Show a set, member, volume or host: its state, what is wrong, and recent events",
		GroupID: groupServices,
		Long: `Show a set, NFS server, member, volume or host: its state, what is wrong, and recent events.

For members that includes restarts, the last exit, and the output of a failing check.`,
		Example:           "  stowage describe db\n  stowage describe db-1\n  stowage describe data-db-1 -o json",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completeServices(true, true),
	}
	bindKind(cmd, &kind, "the `kind` meant, if several things have the name", status.DescribedKinds)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		kind, err := kindNamed(kind, status.DescribedKinds)
		if err != nil {
			return err
		}
		d, err := status.Describe(ctx, call.cluster, call.args[0], kind, call.warn)
		if err != nil {
			return err
		}
		if call.format != formatTable {
			return call.encode(d)
		}
		return printDescription(call.printer, d)
	})
}

// sheet prints sections, and keeps the first error.
type sheet struct {
	*printer
	err error
}

func (s *sheet) rows(rows [][]string) {
	if s.err == nil {
		s.err = s.table(rows)
	}
}

func (s *sheet) line(format string, args ...any) {
	if s.err == nil {
		s.err = s.printResult(nil, format, args...)
	}
}

// section prints an indented table, unless there are no items.
func section[T any](s *sheet, title string, items []T, header []string, row func(T) []string) {
	if len(items) == 0 {
		return
	}
	rows := [][]string{header}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	for _, row := range rows {
		row[0] = "  " + row[0]
	}
	s.line("\n%s:", title)
	s.rows(rows)
}

func printDescription(p *printer, d status.Description) error {
	s := &sheet{printer: p}
	s.rows(append([][]string{{d.Kind + ":", d.Name}}, summaryOf(d)...))
	if len(d.Findings) > 0 {
		s.line("\nProblems:")
	}
	for _, f := range d.Findings {
		s.line("  %s: %s\n    remedy: %s", f.Level, oneLine(f.Message), oneLine(f.Remedy))
	}
	for _, check := range d.Checks {
		verb := "fails"
		if check.Past {
			verb = "was last restarted by"
		}
		s.line("\n%s %s its %s check:\n  %s", check.Member, verb, check.Kind, strings.ReplaceAll(check.Output, "\n", "\n  "))
	}
	if d.Kind != status.KindMember {
		section(s, "Members", d.Members, []string{"NAME", "HOST", "STATUS", "UPTIME", "VERSION", "RESTARTS", "LAST EXIT"},
			func(m schedulerapi.Member) []string {
				return []string{m.Name, m.Host, m.Status, age(m.Started), m.Version, strconv.Itoa(m.Restarts), exitText(m.LastExit)}
			})
	}
	if d.Host != nil {
		section(s, "Providers", d.Host.Providers, []string{"NAME", "STATE", "VERSION", "VOLUMES"}, func(p status.Provider) []string {
			return []string{p.Name, p.State, p.Version, strconv.Itoa(p.Volumes)}
		})
	}
	if d.Kind != status.KindVolume || len(d.Volumes) > 1 {
		section(s, "Volumes", d.Volumes, []string{"NAME", "HOST", "SIZE", "USE", "STATE", "HEALTH"}, func(v cluster.Volume) []string {
			return []string{v.Name, v.Host, size.Format(v.Size), percentText(v.UsePercent()), v.State, v.Health}
		})
	}
	if d.Kind == status.KindVolume {
		section(s, "Snapshots", d.Snapshots, []string{"NAME", "TAKEN"}, func(snapshot node.Snapshot) []string {
			return []string{snapshot.Name, timeText(snapshot.Taken)}
		})
	}
	section(s, "Jobs", d.Jobs, []string{"ID", "KIND", "VOLUME", "STATE", "PROGRESS"}, func(j node.Job) []string {
		job := volumes.Job{Job: j}
		return []string{job.ShortID(), string(j.Kind), strings.Join(j.Volumes, ","), string(j.State), job.Progress()}
	})
	section(s, "Events", d.Events, []string{"AGE", "EVENT"}, func(e schedulerapi.Event) []string {
		return []string{age(e.Time), e.Message}
	})
	return s.err
}

func summaryOf(d status.Description) [][]string {
	switch d.Kind {
	case status.KindMember:
		m := d.Members[0]
		return [][]string{
			{"Service:", d.Service.Name},
			{"Status:", strings.TrimSuffix(m.Status+": "+m.Reason, ": ")},
			{"Host:", m.Host},
			{"Ports:", portsText(m.Ports)},
			{"Version:", m.Version},
			{"Task:", m.TaskID},
			{"Uptime:", age(m.Started)},
			{"Restarts:", strconv.Itoa(m.Restarts)},
			{"Last exit:", exitText(m.LastExit)},
		}
	case status.KindVolume:
		if len(d.Volumes) == 0 {
			return [][]string{{"State:", "not in sight"}}
		}
		v := d.Volumes[0]
		return [][]string{
			{"State:", v.State},
			{"Health:", v.Health},
			{"Host:", v.Host},
			{"Profile:", v.Profile},
			{"Size:", size.Format(v.Size)},
			{"Used:", usedText(v)},
			{"Use:", percentText(v.UsePercent())},
			{"Task:", v.Task},
			{"ID:", v.ID},
		}
	case status.KindHost:
		return [][]string{
			{"State:", d.Host.State},
			{"Agent:", d.Host.AgentID},
			{"Address:", d.Host.Address},
			{"Capacity:", size.Format(d.Host.Size)},
			{"Free:", size.Format(d.Host.Free)},
		}
	default:
		return [][]string{
			{"Running:", runningText(*d.Service)},
			{"Ports:", portsText(d.Service.Ports)},
			{"Placement:", d.Service.Placement},
			{"Age:", age(d.Service.Created)},
		}
	}
}

func exitText(exit *schedulerapi.Exit) string {
	if exit == nil {
		return ""
	}
	return fmt.Sprintf("%s ago, %s", age(exit.Time), exit.Message)
}
