// Package api serves an engine over Mesos' v1 HTTP APIs, in JSON and protobuf.
package api

import (
	"encoding/json"
	"errors"
	"net/http"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/standalone/engine"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

const (
	streamIDHeader = "Mesos-Stream-Id"
	masterPrefix   = "/master"
	agentPrefix    = "/slave(1)"
)

type server struct {
	engine *engine.Engine
	// ready is nil if nobody need wait.
	ready <-chan struct{}
}

// Handler serves the master's routes and the agent's, also under the prefixes that Mesos gives each.
func Handler(e *engine.Engine) http.Handler { return server{engine: e}.routes() }

func (s server) routes() http.Handler {
	e, mux := s.engine, http.NewServeMux()
	post := func(path string, handle func(*exchange) error) {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			var x *exchange
			var err error
			if r.Header.Get("Content-Type") == recordIOType && takesInput(path) {
				err = s.attachInput(r)
			} else if x, err = begin(w, r); err == nil {
				err = handle(x)
			}
			if refusal, ok := errors.AsType[*engine.Error](err); ok {
				http.Error(w, refusal.Message, refusal.Status)
			} else if err != nil {
				e.Log.WithError(err).Errorf("cannot answer a call to %s", path)
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		})
	}
	post(string(mesos.OperatorAPI), s.operator)
	post(masterPrefix+string(mesos.OperatorAPI), s.master)
	post(agentPrefix+string(mesos.OperatorAPI), s.agent)
	post(string(mesos.SchedulerAPI), s.scheduler)
	post(masterPrefix+string(mesos.SchedulerAPI), s.scheduler)
	post(string(mesos.ProviderAPI), s.provider)
	post(agentPrefix+string(mesos.ProviderAPI), s.provider)
	mux.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /metrics/snapshot", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", jsonType)
		_ = json.NewEncoder(w).Encode(e.Metrics()) // The caller has gone.
	})
	return guard(mux)
}

func (s server) scheduler(x *exchange) error {
	call := &schedulerpb.Call{}
	if err := x.decode(call); err != nil {
		return err
	}
	if err := s.awaitReady(x); err != nil {
		return err
	}
	if call.GetType() == schedulerpb.Call_SUBSCRIBE {
		return x.subscribe(func() (*engine.Stream, error) { return s.engine.SubscribeFramework(call) })
	}
	status := http.StatusAccepted
	if call.GetType() == schedulerpb.Call_UPDATE_FRAMEWORK {
		status = http.StatusOK
	}
	return x.reply(nil, status, s.engine.SchedulerCall(x.request.Header.Get(streamIDHeader), call))
}

func (s server) provider(x *exchange) error {
	call := &resourceprovider.Call{}
	if err := x.decode(call); err != nil {
		return err
	}
	if call.GetType() == resourceprovider.Call_SUBSCRIBE {
		return x.subscribe(func() (*engine.Stream, error) { return s.engine.SubscribeProvider(call) })
	}
	return x.reply(nil, http.StatusAccepted, s.engine.ProviderCall(x.request.Header.Get(streamIDHeader), call))
}

// subscribe sends a stream's events until either side ends it.
func (x *exchange) subscribe(open func() (*engine.Stream, error)) error {
	if x.request.Header.Get(streamIDHeader) != "" {
		return refuse(http.StatusBadRequest, "a SUBSCRIBE must not have the header %s", streamIDHeader)
	}
	format, err := x.accepted()
	if err != nil {
		return err
	}
	stream, err := open()
	if err != nil {
		return err
	}
	defer stream.Close()
	x.response.Header().Set("Content-Type", format.mediaType)
	x.response.Header().Set(streamIDHeader, stream.ID)
	for http.NewResponseController(x.response).Flush() == nil {
		events := stream.Next(x.request.Context())
		if len(events) == 0 {
			break
		}
		if err := x.writeEvents(format, events); err != nil {
			return err
		}
	}
	return nil
}

func (x *exchange) writeEvents(format codec, events []proto.Message) error {
	var records []byte
	for _, event := range events {
		encoded, err := format.marshal(event)
		if err != nil {
			return err
		}
		records = mesos.AppendRecord(records, encoded)
	}
	_, _ = x.response.Write(records) // If it fails, so does the next flush.
	return nil
}
