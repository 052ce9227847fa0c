package engine

import (
	"net/http"
	"slices"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

// provider is one subscription of a resource provider.
type provider struct {
	info   *mesos.ResourceProviderInfo
	stream *Stream
	// version is nil until the first UPDATE_STATE, before which the master knows nothing of the provider.
	version    *mesos.UUID
	total      bag
	amounts    amounts
	operations map[string]*operation
	publishes  map[string]*publish
}

func (p *provider) id() string { return p.info.GetId().GetValue() }

// SubscribeProvider answers a provider's SUBSCRIBE. As in Mesos, an unknown ID gets a stream that ends at once.
func (e *Engine) SubscribeProvider(call *resourceprovider.Call) (*Stream, error) {
	info := call.GetSubscribe().GetResourceProviderInfo()
	if info == nil {
		return nil, lacksPayload(call.GetType())
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stopping {
		return nil, errStopping
	}
	if info.Id == nil {
		if err := e.register(info); err != nil {
			return nil, err
		}
	}
	p := &provider{info: info, stream: newStream(), operations: map[string]*operation{}, publishes: map[string]*publish{}}
	log := e.Log.WithField("provider", info.GetName())
	switch known := e.registry[p.id()]; {
	case known == nil || known.GetType() != info.GetType() || known.GetName() != info.GetName():
		log.Warnf("closed a subscription: no resource provider of this type and name has the ID %s", p.id())
		p.stream.end()
		return p.stream, nil
	case e.providers[p.id()] != nil:
		return nil, e.refuse(secondSubscription, "resource provider %s subscribed while its last stream is open", p.id())
	}
	e.providers[p.id()] = p
	p.stream.leave = func() { e.locked(func() { e.disconnect(p) }) }
	p.stream.send(
		&resourceprovider.Event{
			Type:       resourceprovider.Event_SUBSCRIBED.Enum(),
			Subscribed: &resourceprovider.Event_Subscribed{ProviderId: info.Id},
		},
	)
	log.WithField("id", p.id()).Info("resource provider subscribed")
	return p.stream, nil
}

func (e *Engine) register(info *mesos.ResourceProviderInfo) error {
	info.Id = &mesos.ResourceProviderID{Value: new(uuid.NewString())}
	entry := &mesos.ResourceProviderInfo{Id: info.Id, Type: info.Type, Name: info.Name}
	value, err := proto.Marshal(entry)
	if err != nil {
		return err
	}
	if err := e.Store.Commit(checkpoint.Write{Bucket: providerBucket, Key: info.Id.GetValue(), Value: value}); err != nil {
		return err
	}
	e.registry[info.Id.GetValue()] = entry
	return nil
}

// disconnect forgets a provider's resources and operations. Its tasks run on.
func (e *Engine) disconnect(p *provider) {
	if e.providers[p.id()] != p {
		return
	}
	delete(e.providers, p.id())
	p.stream.end()
	for _, op := range p.operations {
		e.removeOperation(op)
	}
	for _, waiting := range p.publishes {
		waiting.answer <- errProviderLeft
	}
	e.recount(p.id(), nil)
	e.Log.WithField("provider", p.info.GetName()).Info("resource provider disconnected")
}

// ProviderCall answers any provider call but SUBSCRIBE.
func (e *Engine) ProviderCall(streamID string, call *resourceprovider.Call) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.providers[call.GetResourceProviderId().GetValue()]
	switch kind := call.GetType(); {
	case call.ResourceProviderId == nil:
		return badRequest("the call lacks its resource_provider_id")
	case p == nil:
		return badRequest("Resource provider is not subscribed")
	case streamID != p.stream.ID:
		return badRequest("the Mesos-Stream-Id header is absent, or is not that of the provider's stream")
	case kind == resourceprovider.Call_UPDATE_STATE && call.UpdateState != nil:
		return e.updateState(p, call.UpdateState)
	case kind == resourceprovider.Call_UPDATE_OPERATION_STATUS && call.UpdateOperationStatus != nil:
		return e.updateOperation(p, call.UpdateOperationStatus)
	case kind == resourceprovider.Call_UPDATE_PUBLISH_RESOURCES_STATUS && call.UpdatePublishResourcesStatus != nil:
		return e.published(p, call.UpdatePublishResourcesStatus)
	case kind == resourceprovider.Call_UNKNOWN:
		return unimplemented(kind)
	default:
		return lacksPayload(kind)
	}
}

func (e *Engine) updateState(p *provider, state *resourceprovider.Call_UpdateState) error {
	// As in Mesos, an invalid resource vanishes.
	resources := slices.DeleteFunc(state.GetResources(), func(r *mesos.Resource) bool {
		err := validateResource(r)
		if err != nil {
			e.Log.WithField("provider", p.info.GetName()).WithError(err).Warn("ignored an invalid resource")
		}
		return err != nil
	})
	if err := e.checkState(p, resources, state); err != nil {
		return err
	}
	if slices.ContainsFunc(resources, func(r *mesos.Resource) bool { return providerOf(r) != p.id() }) {
		return badRequest("a resource does not name resource provider %s", p.id())
	}
	total := bagOf(resources)
	changed := !proto.Equal(p.version, state.GetResourceVersionUuid()) || !p.total.contains(resources...) ||
		!total.contains(p.total.list()...)
	listed := make(map[string]bool, len(state.GetOperations()))
	for _, entry := range state.GetOperations() {
		key := string(entry.GetUuid().GetValue())
		listed[key] = true
		switch op := p.operations[key]; {
		case op == nil && p.version == nil:
			e.addOperation(&operation{
				uuid:      entry.Uuid,
				framework: entry.FrameworkId,
				provider:  p,
				info:      entry.Info,
				latest:    entry.LatestStatus,
				statuses:  entry.Statuses,
			})
		case op != nil && !op.latest.GetState().Terminal() && entry.GetLatestStatus().GetState().Terminal():
			// The new total has the operation's result already.
			op.latest, changed = entry.LatestStatus, true
		}
	}
	var missing []*mesos.UUID
	for key, op := range p.operations {
		if !listed[key] {
			missing = append(missing, op.uuid)
		}
	}
	if len(missing) > 0 {
		p.stream.send(&resourceprovider.Event{
			Type:                resourceprovider.Event_RECONCILE_OPERATIONS.Enum(),
			ReconcileOperations: &resourceprovider.Event_ReconcileOperations{OperationUuids: missing},
		})
	}
	if changed {
		p.version, p.total, p.amounts = state.GetResourceVersionUuid(), *total, amountsOf(resources)
		e.recount(p.id(), p)
	}
	return nil
}

func (e *Engine) markProviderGone(id string) error {
	p := e.providers[id]
	if p != nil && !p.total.empty() {
		return failure(http.StatusInternalServerError, "resource provider %s still has resources", id)
	}
	if err := e.Store.Commit(checkpoint.Write{Bucket: providerBucket, Key: id}); err != nil {
		return err
	}
	delete(e.registry, id)
	if p == nil {
		return nil
	}
	for _, op := range p.operations {
		if !op.latest.GetState().Terminal() {
			e.forward(op, &mesos.OperationStatus{
				OperationId: op.info.Id, State: mesos.OperationState_OPERATION_GONE_BY_OPERATOR.Enum(), AgentId: e.agentID,
				Message: new("The resource provider was marked as gone"),
			})
		}
	}
	p.stream.send(&resourceprovider.Event{Type: resourceprovider.Event_TEARDOWN.Enum()})
	e.disconnect(p)
	return nil
}
