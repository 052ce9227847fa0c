package engine

import (
	"net/http"
	"slices"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

// MasterCall answers the master's operator API. A call that has no response returns only its HTTP status.
func (e *Engine) MasterCall(call *masterpb.Call) (response *masterpb.Response, status int, err error) {
	kind := call.GetType()
	// One port serves both roles, and the master has no files of its own.
	if kind == masterpb.Call_READ_FILE && call.ReadFile != nil {
		file := &masterpb.Response_ReadFile{Size: new(uint64(0))}
		*file.Size, file.Data, err = e.readFile(call.ReadFile.GetPath(), call.ReadFile.GetOffset(), call.ReadFile.Length)
		return &masterpb.Response{Type: masterpb.Response_READ_FILE.Enum(), ReadFile: file}, http.StatusOK, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if agent, op := operationOf(call); op != nil {
		return nil, http.StatusAccepted, e.operatorOperation(agent, op)
	}
	switch {
	case kind == masterpb.Call_DEACTIVATE_AGENT && call.DeactivateAgent != nil:
		err = e.setDeactivated(call.DeactivateAgent.GetAgentId(), true)
	case kind == masterpb.Call_REACTIVATE_AGENT && call.ReactivateAgent != nil:
		err = e.setDeactivated(call.ReactivateAgent.GetAgentId(), false)
	case kind == masterpb.Call_TEARDOWN && call.Teardown != nil:
		f := e.frameworks[call.Teardown.GetFrameworkId().GetValue()]
		if f == nil {
			return nil, 0, badRequest("No framework found with specified ID")
		}
		e.removeFramework(f)
	default:
		response, err = e.masterView(kind)
	}
	return response, http.StatusOK, err
}

func operationOf(call *masterpb.Call) (*mesos.AgentID, *mesos.Offer_Operation) {
	switch kind := call.GetType(); {
	case kind == masterpb.Call_RESERVE_RESOURCES && call.ReserveResources != nil:
		c := call.ReserveResources
		return c.AgentId, &mesos.Offer_Operation{
			Type:    mesos.Offer_Operation_RESERVE.Enum(),
			Reserve: &mesos.Offer_Operation_Reserve{Resources: c.Resources, Source: c.Source},
		}
	case kind == masterpb.Call_UNRESERVE_RESOURCES && call.UnreserveResources != nil:
		c := call.UnreserveResources
		return c.AgentId, &mesos.Offer_Operation{
			Type:      mesos.Offer_Operation_UNRESERVE.Enum(),
			Unreserve: &mesos.Offer_Operation_Unreserve{Resources: c.Resources},
		}
	case kind == masterpb.Call_CREATE_VOLUMES && call.CreateVolumes != nil:
		c := call.CreateVolumes
		return c.AgentId, &mesos.Offer_Operation{
			Type:   mesos.Offer_Operation_CREATE.Enum(),
			Create: &mesos.Offer_Operation_Create{Volumes: c.Volumes},
		}
	case kind == masterpb.Call_DESTROY_VOLUMES && call.DestroyVolumes != nil:
		c := call.DestroyVolumes
		return c.AgentId, &mesos.Offer_Operation{
			Type:    mesos.Offer_Operation_DESTROY.Enum(),
			Destroy: &mesos.Offer_Operation_Destroy{Volumes: c.Volumes},
		}
	}
	return nil, nil
}

// operatorOperation rescinds the offers that hold what the operation needs, and applies it.
func (e *Engine) operatorOperation(agent *mesos.AgentID, op *mesos.Offer_Operation) error {
	if agent.GetValue() != e.agentID.GetValue() {
		return badRequest("No agent found with specified ID")
	}
	if e.stopping {
		return errStopping
	}
	err := upgrade(resourcesOf(op))
	if err == nil {
		err = validateOperation(op)
	}
	if err != nil {
		return badRequest("Invalid %s operation: %v", op.GetType(), err)
	}
	if slices.ContainsFunc(resourcesOf(op), func(r *mesos.Resource) bool { return r.AllocationInfo != nil }) {
		return badRequest("Invalid %s operation: the operator API takes no allocated resources", op.GetType())
	}
	consumed, needed := op.Consumed(), map[mesos.Kind]bool{}
	for _, r := range consumed {
		needed[r.Kind()] = true
	}
	if op.GetType() == mesos.Offer_Operation_DESTROY {
		for _, t := range e.tasks {
			if slices.ContainsFunc(t.held, func(r *mesos.Resource) bool { return needed[r.Kind()] }) {
				return badRequest("Invalid DESTROY operation: Persistent volumes in use")
			}
		}
	}
	for _, o := range e.offers {
		if !e.free.contains(consumed...) &&
			slices.ContainsFunc(o.resources, func(r *mesos.Resource) bool { return needed[r.Kind()] }) {
			e.rescind(o)
			e.addFilter(o.framework, o.role, bagOf(o.resources), refusalOf(nil))
		}
	}
	if err := e.apply(nil, op, &e.free); err != nil {
		return failure(http.StatusConflict, "%v", err)
	}
	e.allocateSoon()
	return nil
}

func (e *Engine) setDeactivated(agent *mesos.AgentID, deactivated bool) error {
	switch {
	case agent.GetValue() != e.agentID.GetValue():
		return badRequest("Unknown agent")
	case !deactivated && !e.deactivated:
		return badRequest("Agent is not deactivated")
	}
	was := e.deactivated
	e.deactivated = deactivated
	if err := e.saveAgent(); err != nil {
		e.deactivated = was
		return err
	}
	e.rescindIf(func(*offer) bool { return deactivated })
	e.allocateSoon()
	return nil
}
