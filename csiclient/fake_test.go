package csiclient

import (
	"context"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/stowage/stowage/internal/base/unixsock"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// answer gives a reply in the text format or, after "raw:", in its bytes.
type answer func(ctx context.Context, request proto.Message) (string, error)

func says(reply string) answer {
	return func(context.Context, proto.Message) (string, error) { return reply, nil }
}

func fails(code codes.Code, text string) answer {
	return func(context.Context, proto.Message) (string, error) { return "", status.Error(code, text) }
}

// fakePlugin answers each call as it is told to, and otherwise with an empty reply.
type fakePlugin struct {
	t        *testing.T
	endpoint string
	version  string
	server   *grpc.Server

	mu       sync.Mutex
	answers  map[string]answer
	requests map[string][]proto.Message
}

const allControllerCalls = `capabilities {rpc {type: CREATE_DELETE_VOLUME}} capabilities {rpc {type: PUBLISH_UNPUBLISH_VOLUME}}
	capabilities {rpc {type: LIST_VOLUMES}} capabilities {rpc {type: GET_CAPACITY}}`

func startPlugin(t *testing.T, version string) *fakePlugin {
	p := &fakePlugin{
		t:        t,
		endpoint: "unix://" + filepath.Join(t.TempDir(), "csi.sock"),
		version:  version,
		requests: map[string][]proto.Message{},
		answers: map[string]answer{
			"GetPluginInfo":             says(`name: "fake" vendor_version: "1"`),
			"GetPluginCapabilities":     says(`capabilities {service {type: CONTROLLER_SERVICE}}`),
			"ControllerGetCapabilities": says(allControllerCalls),
			"NodeGetCapabilities": says(
				`capabilities {rpc {type: STAGE_UNSTAGE_VOLUME}} capabilities {rpc {type: GET_VOLUME_STATS}}`),
			"NodeGetInfo":  says(`node_id: "node"`),
			"CreateVolume": says(`volume {volume_id: "v" capacity_bytes: 5 volume_context {key: "k" value: "c"}}`),
		},
	}
	p.start()
	t.Cleanup(func() { p.server.Stop() })
	return p
}

func (p *fakePlugin) start() {
	listener, err := unixsock.Listen(strings.TrimPrefix(p.endpoint, "unix://"))
	if err != nil {
		p.t.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnknownServiceHandler(p.handle), grpc.WaitForHandlers(true))
	p.server = server
	go func() { _ = server.Serve(listener) }()
}

func (p *fakePlugin) client(options Options) *Client {
	if options.Endpoints.Node == "" {
		options.Endpoints = Endpoints{Controller: p.endpoint, Node: p.endpoint}
	}
	c := New(options)
	p.t.Cleanup(func() { _ = c.Close() })
	return c
}

func (p *fakePlugin) on(call string, a answer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.answers[call] = a
}

func (p *fakePlugin) received(call string) []proto.Message {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.requests[call]
}

// message is empty in v0, so that its fields stay the bytes that were sent.
func (p *fakePlugin) message(name string) proto.Message {
	known, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName("csi." + p.version + "." + name))
	if err != nil {
		return &emptypb.Empty{}
	}
	return known.New().Interface()
}

func (p *fakePlugin) handle(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	if !strings.HasPrefix(method, "/csi."+p.version+".") {
		return status.Error(codes.Unimplemented, "unknown service")
	}
	call := path.Base(method)
	request, reply := p.message(call+"Request"), p.message(call+"Response")
	if err := stream.RecvMsg(request); err != nil {
		return err
	}
	p.mu.Lock()
	p.requests[call] = append(p.requests[call], request)
	a := p.answers[call]
	p.mu.Unlock()
	if a == nil {
		a = says("")
	}
	text, err := a(stream.Context(), request)
	if err != nil {
		return err
	}
	if raw, ok := strings.CutPrefix(text, "raw:"); ok {
		reply.ProtoReflect().SetUnknown([]byte(raw))
	} else if err := prototext.Unmarshal([]byte(text), reply); err != nil {
		p.t.Errorf("the reply to %s: %v", call, err)
	}
	return stream.SendMsg(reply)
}

// expect checks the latest request of a call against its text form.
func (p *fakePlugin) expect(call, text string) {
	p.t.Helper()
	want, got := p.message(call+"Request"), p.received(call)
	var err error
	if raw, ok := strings.CutPrefix(text, "raw:"); ok {
		err = proto.Unmarshal([]byte(raw), want)
	} else {
		err = prototext.Unmarshal([]byte(text), want)
	}
	if err != nil || len(got) == 0 || !proto.Equal(got[len(got)-1], want) {
		p.t.Errorf("%s got %v; want %v (%v)", call, got, want, err)
	}
}

var must = testenv.Must

func wantError(t *testing.T, err error, code codes.Code, parts ...string) {
	t.Helper()
	if status.Code(err) != code {
		t.Fatalf("got %v; want the code %v", err, code)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q lacks %q", err, part)
		}
	}
}
