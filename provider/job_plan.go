package provider

import (
	"slices"

	"github.com/stowage/stowage/internal/core/record"
)

// jobPlan lists the steps of one kind of job. Each step is saved before it is taken, and is safe to take again.
type jobPlan struct {
	forward []record.Job_Step
	// undo follows a failure of any forward step. Its steps are repeated until they work.
	undo []record.Job_Step
	// undoable is the last step after which the job can still be cancelled.
	undoable record.Job_Step
	// reading is the last step that needs the volumes' contents to stay their owner's.
	reading record.Job_Step
}

var jobPlans = map[record.Job_Kind]jobPlan{
	record.Job_GROW: {
		forward:  []record.Job_Step{record.Job_WAIT, record.Job_EXPAND, record.Job_RELEASE},
		undo:     []record.Job_Step{record.Job_RELEASE},
		undoable: record.Job_WAIT, reading: record.Job_EXPAND,
	},
	record.Job_SNAPSHOT: {
		forward:  []record.Job_Step{record.Job_WAIT, record.Job_TAKE_SNAPSHOTS},
		undo:     []record.Job_Step{record.Job_DROP_SNAPSHOTS},
		undoable: record.Job_TAKE_SNAPSHOTS, reading: record.Job_DROP_SNAPSHOTS,
	},
	record.Job_REMOVE_SNAPSHOT: {
		forward:  []record.Job_Step{record.Job_WAIT, record.Job_DROP_SNAPSHOTS},
		undoable: record.Job_WAIT, reading: record.Job_DROP_SNAPSHOTS,
	},
	record.Job_REVERT: {
		forward:  []record.Job_Step{record.Job_WAIT, record.Job_MAKE_COPY, record.Job_SWAP},
		undo:     []record.Job_Step{record.Job_DROP_COPY, record.Job_RELEASE},
		undoable: record.Job_MAKE_COPY, reading: record.Job_MAKE_COPY,
	},
	record.Job_UNDO_REVERT: {
		forward:  []record.Job_Step{record.Job_WAIT, record.Job_SWAP},
		undo:     []record.Job_Step{record.Job_RELEASE},
		undoable: record.Job_WAIT, reading: record.Job_WAIT,
	},
	record.Job_READ: {
		forward: []record.Job_Step{
			record.Job_WAIT, record.Job_PIN, record.Job_MAKE_SHADOWS, record.Job_TRANSFER, record.Job_DROP_SHADOWS,
		},
		undo:     []record.Job_Step{record.Job_DROP_SHADOWS},
		undoable: record.Job_TRANSFER, reading: record.Job_MAKE_SHADOWS,
	},
	record.Job_FILL: {
		forward:  []record.Job_Step{record.Job_WAIT, record.Job_MAKE_VOLUMES, record.Job_TRANSFER, record.Job_SEAL},
		undo:     []record.Job_Step{record.Job_DISCARD},
		undoable: record.Job_TRANSFER,
	},
	record.Job_MOVE: {
		forward: []record.Job_Step{
			record.Job_WAIT, record.Job_FIRST_PASSES, record.Job_AWAIT_HOLDS, record.Job_LAST_PASS, record.Job_SWITCH,
			record.Job_RETIRE,
		},
		undo:     []record.Job_Step{record.Job_RELEASE, record.Job_RECALL},
		undoable: record.Job_LAST_PASS,
	},
}

// nextJobStep is the step that follows the job's present one, which has just worked or failed.
func nextJobStep(job *record.Job) record.Job_Step {
	plan := jobPlans[job.GetKind()]
	steps := plan.forward
	if job.GetFailure() != "" {
		steps = plan.undo
	}
	if next := slices.Index(steps, job.GetStep()) + 1; next < len(steps) {
		return steps[next]
	}
	return record.Job_ENDED
}

// atOrBefore reports whether the job has not yet got past a step.
func atOrBefore(job *record.Job, step record.Job_Step) bool {
	plan := jobPlans[job.GetKind()]
	all := slices.Concat(plan.forward, plan.undo)
	return job.GetStep() != record.Job_ENDED && slices.Index(all, job.GetStep()) <= slices.Index(all, step)
}

func cancellable(job *record.Job) bool {
	return job.GetFailure() == "" && atOrBefore(job, jobPlans[job.GetKind()].undoable)
}

func readsContents(job *record.Job) bool {
	return atOrBefore(job, jobPlans[job.GetKind()].reading) || job.GetWhyInPlace() != "" && job.GetStep() == record.Job_TRANSFER
}

// spendsRoom reports whether a step may change how much room the plugin has.
func spendsRoom(step record.Job_Step) bool {
	return step != record.Job_WAIT && step != record.Job_SWAP && step != record.Job_RELEASE && step != record.Job_TRANSFER
}
