package api

import (
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos/agentpb"
	"github.com/stowage/stowage/mesos/masterpb"
)

// messageHeader holds the full protobuf name of a call from one of Stowage's own clients.
const messageHeader = "Stowage-Message"

func (s server) operator(x *exchange) error {
	if x.forAgent() {
		return s.agent(x)
	}
	return s.master(x)
}

// forAgent tells the two operator APIs apart, although they share a route and, in protobuf,
// call numbers. An unmarked call is the agent's only if it fits the agent's API better.
func (x *exchange) forAgent() bool {
	master, agent := &masterpb.Call{}, &agentpb.Call{}
	switch x.request.Header.Get(messageHeader) {
	case string(proto.MessageName(master)):
		return false
	case string(proto.MessageName(agent)):
		return true
	}
	if x.decode(agent) != nil || agent.GetType().Descriptor().Values().ByNumber(agent.GetType().Number()) == nil {
		return false
	}
	if x.decode(master) != nil || master.GetType().Descriptor().Values().ByNumber(master.GetType().Number()) == nil {
		return true
	}
	switch agent.GetType() {
	case agentpb.Call_GET_CONTAINERS: // or GET_AGENTS
		return agent.GetContainers != nil
	case agentpb.Call_LAUNCH_NESTED_CONTAINER_SESSION: // or GET_MASTER
		return agent.LaunchNestedContainerSession != nil
	case agentpb.Call_GET_AGENT: // or UNRESERVE_RESOURCES
		return master.UnreserveResources == nil
	case agentpb.Call_LAUNCH_CONTAINER: // or DESTROY_VOLUMES
		return agent.LaunchContainer != nil
	case agentpb.Call_GET_OPERATIONS: // or TEARDOWN
		return master.GetType() == masterpb.Call_TEARDOWN && master.Teardown == nil
	case agentpb.Call_MARK_RESOURCE_PROVIDER_GONE: // or MARK_AGENT_GONE
		return agent.MarkResourceProviderGone != nil
	default:
		return false
	}
}

func (s server) master(x *exchange) error {
	call := &masterpb.Call{}
	if err := x.decode(call); err != nil {
		return err
	}
	if err := s.awaitReady(x); err != nil {
		return err
	}
	return x.reply(s.engine.MasterCall(call))
}

func (s server) agent(x *exchange) error {
	call := &agentpb.Call{}
	if err := x.decode(call); err != nil {
		return err
	}
	if call.GetType() == agentpb.Call_LAUNCH_NESTED_CONTAINER_SESSION && call.LaunchNestedContainerSession != nil {
		return s.session(x, call.LaunchNestedContainerSession)
	}
	return x.reply(s.engine.AgentCall(x.request.Context(), call))
}
