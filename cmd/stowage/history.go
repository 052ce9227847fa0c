package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/status"
)

func newHistoryCommand() *cobra.Command {
	var flags clientFlags
	var wanted string
	cmd := &cobra.Command{
		Use:     "history NAME",
		Short:   "List the revisions of a stateful set",
		GroupID: groupServices,
		Long: `List the last ten revisions of a stateful set, oldest first.

A revision is complete once every member has been ready with it.`,
		Example:           "  stowage history db\n  stowage history db --revision 3 > db.yaml",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completeServices(true, false),
	}
	cmd.Flags().StringVar(&wanted, "revision", "", "print the spec of the revision with this `number` or version")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		revisions, err := call.services().History(ctx, call.args[0])
		if err != nil {
			return err
		}
		if !cmd.Flags().Changed("revision") {
			return printRevisions(call.printer, revisions)
		}
		for _, r := range slices.Backward(revisions) {
			if wanted == strconv.Itoa(r.Number) || wanted == r.Version {
				return exportSpecs(call.printer, []status.Service{{Spec: r.Spec.Document()}})
			}
		}
		return fmt.Errorf("%s has no revision %.40q; stowage history %[1]s lists its revisions", call.args[0], wanted)
	})
}

func printRevisions(p *printer, revisions []schedulerapi.Revision) error {
	header := []string{"REVISION", "VERSION", "AGE", "STATE", "MEMBERS", "CHANGED"}
	return printList(p, revisions, header, func(r schedulerapi.Revision) []string {
		state, changed := "incomplete", strings.Join(r.Changed, ", ")
		if r.Complete {
			state = "complete"
		}
		if r.Current {
			state = "current, " + state
		}
		if r.RollbackTo != 0 {
			changed = strings.TrimSpace(fmt.Sprintf("%s (rollback to %d)", changed, r.RollbackTo))
		}
		return []string{strconv.Itoa(r.Number), r.Version, age(r.Applied), state, strconv.Itoa(r.Members), changed}
	})
}
