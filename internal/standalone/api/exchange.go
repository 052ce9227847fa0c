package api

import (
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/standalone/engine"
	"github.com/stowage/stowage/mesos"
)

const (
	jsonType     = "application/json"
	protobufType = "application/x-protobuf"
	maxCallBytes = 64 << 20
)

type codec struct {
	mediaType string
	marshal   func(proto.Message) ([]byte, error)
	unmarshal func([]byte, proto.Message) error
}

// codecs has JSON first, since Mesos answers in it whenever it may.
var codecs = []codec{{jsonType, mesos.MarshalJSON, mesos.UnmarshalJSON}, {protobufType, proto.Marshal, proto.Unmarshal}}

// exchange is one call and its answer.
type exchange struct {
	response http.ResponseWriter
	request  *http.Request
	format   codec
	body     []byte
}

func refuse(status int, format string, args ...any) error {
	return &engine.Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// begin reads a call. Neither content type is one that a web page may send without asking first.
func begin(w http.ResponseWriter, r *http.Request) (*exchange, error) {
	contentType := r.Header.Get("Content-Type")
	if contentType == "" {
		return nil, refuse(http.StatusBadRequest, "the call has no Content-Type")
	}
	for _, format := range codecs {
		if format.mediaType != contentType {
			continue
		}
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxCallBytes))
		if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
			return nil, refuse(http.StatusRequestEntityTooLarge, "the call is longer than the limit of %d MiB",
				maxCallBytes>>20)
		} else if err != nil {
			return nil, refuse(http.StatusBadRequest, "cannot read the call: %v", err)
		}
		return &exchange{response: w, request: r, format: format, body: body}, nil
	}
	return nil, refuse(http.StatusUnsupportedMediaType, "the Content-Type must be exactly %s or %s", jsonType, protobufType)
}

func (x *exchange) decode(call proto.Message) error {
	if err := x.format.unmarshal(x.body, call); err != nil {
		return refuse(http.StatusBadRequest, "cannot parse the call: %v", err)
	}
	if m := call.ProtoReflect(); !m.Has(m.Descriptor().Fields().ByName("type")) {
		return refuse(http.StatusBadRequest, "the call has no type, or one that stowage standalone does not serve")
	}
	return nil
}

func (x *exchange) accepted() (codec, error) {
	accept := strings.Join(x.request.Header.Values("Accept"), ",")
	for _, format := range codecs {
		if accept == "" || accepts(accept, format.mediaType) {
			return format, nil
		}
	}
	return codec{}, refuse(http.StatusNotAcceptable, "the Accept header must allow %s or %s", jsonType, protobufType)
}

func accepts(accept, mediaType string) bool {
	for _, pattern := range []string{mediaType, "application/*", "*/*"} {
		for item := range strings.SplitSeq(accept, ",") {
			if name, parameters, err := mime.ParseMediaType(item); err == nil && name == pattern {
				quality, err := strconv.ParseFloat(parameters["q"], 64)
				return err != nil || quality > 0
			}
		}
	}
	return false
}

// reply passes on what the engine has answered.
func (x *exchange) reply(response proto.Message, status int, err error) error {
	if err != nil {
		return err
	}
	if response == nil || !response.ProtoReflect().IsValid() {
		x.response.WriteHeader(status)
		return nil
	}
	format, err := x.accepted()
	if err != nil {
		return err
	}
	body, err := format.marshal(response)
	if err != nil {
		return err
	}
	x.response.Header().Set("Content-Type", format.mediaType)
	_, _ = x.response.Write(body) // The caller has gone.
	return nil
}
