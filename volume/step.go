package volume

import (
	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/record"
)

type goal int

const (
	goalPublished goal = iota
	goalCreated
)

type call int

const (
	noCall call = iota
	controllerPublish
	controllerUnpublish
	nodeStage
	nodeUnstage
	nodePublish
	nodeUnpublish
)

// step is one CSI call towards a goal. Its in-between state is saved before the call, and stays if the call fails.
type step struct {
	call          call
	during, after record.State
}

// nextStep returns false at the goal. A step that was cut short on the way
// down is finished before the volume goes up again; one on the way up is undone.
func nextStep(state record.State, towards goal, can csiclient.Capabilities) (step, bool) {
	attach := step{only(can.ControllerPublish, controllerPublish), record.State_CONTROLLER_PUBLISH, record.State_NODE_READY}
	detach := step{
		only(can.ControllerPublish, controllerUnpublish),
		record.State_CONTROLLER_UNPUBLISH,
		record.State_CREATED,
	}
	stage := step{only(can.Stage, nodeStage), record.State_NODE_STAGE, record.State_VOL_READY}
	unstage := step{only(can.Stage, nodeUnstage), record.State_NODE_UNSTAGE, record.State_NODE_READY}
	publish := step{nodePublish, record.State_NODE_PUBLISH, record.State_PUBLISHED}
	unpublish := step{nodeUnpublish, record.State_NODE_UNPUBLISH, record.State_VOL_READY}

	var up, down step
	switch state {
	case record.State_CREATED:
		up = attach
	case record.State_CONTROLLER_PUBLISH:
		up, down = attach, detach
	case record.State_CONTROLLER_UNPUBLISH:
		up, down = detach, detach
	case record.State_NODE_READY:
		up, down = stage, detach
	case record.State_NODE_STAGE:
		up, down = stage, unstage
	case record.State_NODE_UNSTAGE:
		up, down = unstage, unstage
	case record.State_VOL_READY:
		up, down = publish, unstage
	case record.State_NODE_PUBLISH:
		up, down = publish, unpublish
	case record.State_NODE_UNPUBLISH:
		up, down = unpublish, unpublish
		// Stage again too, since whatever unmounted the target may also have unmounted the staging path.
		up.after = record.State_NODE_STAGE
	case record.State_PUBLISHED:
		down = unpublish
	}
	if towards == goalPublished {
		return up, up != step{}
	}
	return down, down != step{}
}

func only(supported bool, c call) call {
	if supported {
		return c
	}
	return noCall
}

// afterReboot is what remains of a state when all mounts are gone.
func afterReboot(state record.State) record.State {
	switch state {
	case record.State_NODE_UNSTAGE,
		record.State_VOL_READY,
		record.State_NODE_PUBLISH,
		record.State_NODE_UNPUBLISH,
		record.State_PUBLISHED:
		return record.State_NODE_READY
	default:
		return state
	}
}
