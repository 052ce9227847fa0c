package engine

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

const (
	heartbeatInterval       = 15 * time.Second
	completedFrameworksKept = 50
)

type framework struct {
	info *mesos.FrameworkInfo
	// stream is nil while the framework is disconnected.
	stream *Stream
	// recovered frameworks are known only from the tasks of an earlier run.
	recovered                         bool
	registered, reregistered, removed time.Time
	failover                          *time.Timer
	suppressed                        map[string]bool
	filters                           map[string][]*filter
	lastOffer                         map[string]int
}

func (f *framework) id() string { return f.info.GetId().GetValue() }

func (f *framework) can(capability mesos.FrameworkInfo_Capability_Type) bool {
	return capable(f.info, capability)
}

func capable(info *mesos.FrameworkInfo, capability mesos.FrameworkInfo_Capability_Type) bool {
	return slices.ContainsFunc(info.GetCapabilities(), func(c *mesos.FrameworkInfo_Capability) bool {
		return c.GetType() == capability
	})
}

func rolesOf(info *mesos.FrameworkInfo) []string {
	if capable(info, mesos.FrameworkInfo_Capability_MULTI_ROLE) {
		return info.GetRoles()
	}
	return []string{info.GetRole()}
}

func validateFramework(info *mesos.FrameworkInfo, suppressed []string) error {
	roles := rolesOf(info)
	switch multiRole := capable(info, mesos.FrameworkInfo_Capability_MULTI_ROLE); {
	case multiRole && info.Role != nil:
		return errors.New("a MULTI_ROLE framework must set roles, not role")
	case !multiRole && len(info.Roles) > 0:
		return errors.New("a framework that sets roles must be MULTI_ROLE")
	case len(slices.Compact(slices.Sorted(slices.Values(roles)))) != len(roles):
		return errors.New("the framework names a role twice")
	}
	for _, role := range roles {
		if err := validateRole(role); err != nil {
			return err
		}
	}
	for _, role := range suppressed {
		if !slices.Contains(roles, role) {
			return fmt.Errorf("the suppressed role %q is not one of the framework's", role)
		}
	}
	if info.GetId().GetValue() != "" {
		return validateID(info.GetId().GetValue())
	}
	return nil
}

// SubscribeFramework answers a scheduler's SUBSCRIBE. As in Mesos, most refusals come as an ERROR event.
func (e *Engine) SubscribeFramework(call *schedulerpb.Call) (*Stream, error) {
	info := call.GetSubscribe().GetFrameworkInfo()
	id := info.GetId().GetValue()
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case info == nil:
		return nil, lacksPayload(call.GetType())
	case call.GetFrameworkId().GetValue() != id:
		return nil, badRequest("framework_id differs from subscribe.framework_info.id")
	case e.stopping:
		return nil, errStopping
	}
	stream := newStream()
	f := e.frameworks[id]
	err := validateFramework(info, call.Subscribe.GetSuppressedRoles())
	if err == nil && e.completed(id) {
		err = errors.New("Framework has been removed") //nolint:staticcheck // Schedulers match on Mesos' wording.
	}
	if err != nil {
		endWithError(stream, err.Error())
		return stream, nil
	}
	if id == "" {
		info.Id = &mesos.FrameworkID{Value: new(fmt.Sprintf("%s-%04d", e.masterID, e.serial.frameworks))}
		e.serial.frameworks++
	}
	if f == nil {
		f = &framework{info: info}
		e.frameworks[f.id()] = f
	}
	if f.registered.IsZero() {
		f.registered, f.filters, f.lastOffer = time.Now(), map[string][]*filter{}, map[string]int{}
	} else {
		f.reregistered = time.Now()
	}
	endWithError(f.stream, "Framework failed over")
	e.detach(f)
	f.stream, f.recovered = stream, false
	stream.leave = func() { e.locked(func() { e.frameworkLeft(f, stream) }) }
	stream.send(&schedulerpb.Event{Type: schedulerpb.Event_SUBSCRIBED.Enum(), Subscribed: &schedulerpb.Event_Subscribed{
		FrameworkId: info.Id, HeartbeatIntervalSeconds: new(heartbeatInterval.Seconds()), MasterInfo: e.masterInfo(),
	}})
	e.heartbeat(f, stream)
	e.updateFramework(f, info, call.Subscribe.GetSuppressedRoles())
	for _, t := range e.tasksOf(f) {
		e.deliver(t, firstStatusRetry)
	}
	e.Log.WithField("framework", f.id()).Debugf("framework %q subscribed", info.GetName())
	return stream, nil
}

func endWithError(stream *Stream, message string) {
	stream.send(
		&schedulerpb.Event{Type: schedulerpb.Event_ERROR.Enum(), Error: &schedulerpb.Event_Error{Message: &message}})
	stream.end()
}

func (e *Engine) heartbeat(f *framework, stream *Stream) {
	if f.stream == stream {
		stream.send(&schedulerpb.Event{Type: schedulerpb.Event_HEARTBEAT.Enum()})
		e.after(heartbeatInterval, func() { e.heartbeat(f, stream) })
	}
}

func (e *Engine) updateFramework(f *framework, info *mesos.FrameworkInfo, suppressed []string) {
	f.info, f.suppressed = info, map[string]bool{}
	for _, role := range suppressed {
		f.suppressed[role] = true
	}
	e.rescindIf(func(o *offer) bool { return o.framework == f && !slices.Contains(rolesOf(info), o.role) })
	e.allocateSoon()
}

// completed reports whether a framework was here, and has been removed.
func (e *Engine) completed(id string) bool {
	return e.frameworks[id] == nil && (strings.HasPrefix(id, e.masterID) ||
		slices.ContainsFunc(e.completedFrameworks, func(f *framework) bool { return f.id() == id }))
}

// detach drops all that belongs to a framework's connection.
func (e *Engine) detach(f *framework) {
	f.stream.end()
	f.stream = nil
	if f.failover != nil {
		f.failover.Stop()
		f.failover = nil
	}
	e.rescindIf(func(o *offer) bool { return o.framework == f })
	for role := range f.filters {
		f.clearFilters(role)
	}
}

func (e *Engine) frameworkLeft(f *framework, stream *Stream) {
	if f.stream == stream {
		e.detach(f)
		e.awaitFailover(f, seconds(f.info.GetFailoverTimeout()))
	}
}

func (e *Engine) awaitFailover(f *framework, timeout time.Duration) {
	var timer *time.Timer
	timer = e.after(timeout, func() {
		if f.failover == timer {
			e.removeFramework(f)
		}
	})
	f.failover = timer
}

func (e *Engine) removeFramework(f *framework) {
	e.detach(f)
	tasks := e.tasksOf(f)
	f.removed = time.Now()
	delete(e.frameworks, f.id())
	e.completedFrameworks = keepLast(e.completedFrameworks, f, completedFrameworksKept)
	for _, t := range tasks {
		if t.state.Terminal() {
			e.forgetTask(t)
		} else {
			e.killTask(t, nil, causeKill)
		}
	}
	for _, op := range e.operations {
		if op.framework.GetValue() == f.id() && op.latest.GetState().Terminal() && len(op.statuses) > 0 {
			e.acknowledge(op, op.statuses[len(op.statuses)-1])
		}
	}
	e.Log.WithField("framework", f.id()).Debug("framework removed")
}

// SchedulerCall answers any scheduler call but SUBSCRIBE.
func (e *Engine) SchedulerCall(streamID string, call *schedulerpb.Call) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	f := e.frameworks[call.GetFrameworkId().GetValue()]
	switch {
	case call.FrameworkId == nil:
		return badRequest("the call lacks its framework_id")
	case f == nil:
		return badRequest("Framework cannot be found")
	case f.stream == nil:
		return failure(http.StatusForbidden, "Framework is not subscribed")
	case streamID != f.stream.ID:
		return badRequest("the Mesos-Stream-Id header is absent, or is not that of the framework's stream")
	}
	switch kind := call.GetType(); {
	case kind == schedulerpb.Call_TEARDOWN:
		e.removeFramework(f)
	case kind == schedulerpb.Call_ACCEPT && call.Accept != nil:
		e.accept(f, call.Accept)
	case kind == schedulerpb.Call_DECLINE && call.Decline != nil:
		e.decline(f, call.Decline)
	case kind == schedulerpb.Call_REVIVE:
		e.setSuppressed(f, call.GetRevive().GetRoles(), false)
	case kind == schedulerpb.Call_SUPPRESS:
		e.setSuppressed(f, call.GetSuppress().GetRoles(), true)
	case kind == schedulerpb.Call_KILL && call.Kill != nil:
		e.kill(f, call.Kill)
	case kind == schedulerpb.Call_ACKNOWLEDGE && call.Acknowledge != nil:
		return e.acknowledgeTask(f, call.Acknowledge)
	case kind == schedulerpb.Call_RECONCILE && call.Reconcile != nil:
		e.reconcileTasks(f, call.Reconcile.GetTasks())
	case kind == schedulerpb.Call_ACKNOWLEDGE_OPERATION_STATUS && call.AcknowledgeOperationStatus != nil:
		return e.acknowledgeOperation(f, call.AcknowledgeOperationStatus)
	case kind == schedulerpb.Call_RECONCILE_OPERATIONS && call.ReconcileOperations != nil:
		e.reconcileOperations(f, call.ReconcileOperations.GetOperations())
	case kind == schedulerpb.Call_UPDATE_FRAMEWORK && call.UpdateFramework != nil:
		return e.changeFramework(f, call.UpdateFramework)
	case kind == schedulerpb.Call_UNKNOWN:
		return unimplemented(kind)
	default:
		return lacksPayload(kind)
	}
	return nil
}

func (e *Engine) changeFramework(f *framework, update *schedulerpb.Call_UpdateFramework) error {
	info := update.GetFrameworkInfo()
	if err := validateFramework(info, update.GetSuppressedRoles()); err != nil {
		return badRequest("%v", err)
	}
	if info.GetId().GetValue() != f.id() || info.GetUser() != f.info.GetUser() ||
		info.GetPrincipal() != f.info.GetPrincipal() || info.GetCheckpoint() != f.info.GetCheckpoint() {
		return badRequest("a framework's id, user, principal and checkpoint cannot change")
	}
	e.updateFramework(f, info, update.GetSuppressedRoles())
	return nil
}

func (e *Engine) setSuppressed(f *framework, roles []string, suppressed bool) {
	own := rolesOf(f.info)
	if slices.ContainsFunc(roles, func(role string) bool { return !slices.Contains(own, role) }) {
		e.Log.WithField("framework", f.id()).
			Warnf("dropped a REVIVE or SUPPRESS of %q: the framework's roles are %q", roles, own)
		return
	}
	if len(roles) == 0 {
		roles = own
	}
	for _, role := range roles {
		if f.suppressed[role] = suppressed; !suppressed {
			f.clearFilters(role)
			e.allocateSoon()
		}
	}
}
