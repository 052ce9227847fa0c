package api

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/standalone/engine"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

const recordIOType = "application/recordio"

// session answers LAUNCH_NESTED_CONTAINER_SESSION with the command's output, until either side ends.
func (s server) session(x *exchange, launch *agentpb.Call_LaunchNestedContainerSession) error {
	format, err := x.accepted()
	if err != nil {
		return err
	}
	session, err := s.engine.LaunchSession(x.request.Context(), launch)
	if err != nil {
		return err
	}
	x.response.Header().Set("Content-Type", format.mediaType)
	for http.NewResponseController(x.response).Flush() == nil {
		output, open := <-session.Output
		if !open {
			break
		}
		if err := x.writeEvents(format, []proto.Message{output}); err != nil {
			return err
		}
	}
	return nil
}

func takesInput(path string) bool {
	return strings.TrimPrefix(path, agentPrefix) == string(mesos.OperatorAPI)
}

// attachInput answers ATTACH_CONTAINER_INPUT, the one call that is a stream of records.
func (s server) attachInput(r *http.Request) error {
	i := slices.IndexFunc(codecs, func(format codec) bool {
		return format.mediaType == r.Header.Get("Message-Content-Type")
	})
	if i < 0 {
		return refuse(http.StatusUnsupportedMediaType, "the Message-Content-Type must be exactly %s or %s", jsonType,
			protobufType)
	}
	records := inputRecords{bufio.NewReader(r.Body), codecs[i]}
	first, err := records.next(agentpb.Call_AttachContainerInput_CONTAINER_ID)
	if errors.Is(err, io.EOF) {
		return refuse(http.StatusBadRequest, "the call has no records")
	} else if err != nil {
		return err
	}
	return s.engine.AttachInput(first.GetContainerId(), records.copyTo)
}

type inputRecords struct {
	body   *bufio.Reader
	format codec
}

func (in inputRecords) next(want agentpb.Call_AttachContainerInput_Type) (*agentpb.Call_AttachContainerInput, error) {
	record, err := mesos.ReadRecord(in.body)
	if errors.Is(err, io.EOF) {
		return nil, err
	}
	call := &agentpb.Call{}
	if err == nil {
		err = in.format.unmarshal(record, call)
	}
	switch {
	case err != nil:
		return nil, refuse(http.StatusBadRequest, "cannot read the call: %v", err)
	case call.GetType() != agentpb.Call_ATTACH_CONTAINER_INPUT || call.GetAttachContainerInput().GetType() != want:
		return nil, refuse(http.StatusBadRequest, "the next record must be an ATTACH_CONTAINER_INPUT of type %s", want)
	}
	return call.GetAttachContainerInput(), nil
}

func (in inputRecords) copyTo(stdin engine.Input) error {
	for {
		input, err := in.next(agentpb.Call_AttachContainerInput_PROCESS_IO)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := stdin.Take(input.GetProcessIo()); err != nil {
			return err
		}
	}
}
