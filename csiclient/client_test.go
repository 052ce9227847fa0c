package csiclient

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const capabilityText = `{mount {fs_type: "xfs"} access_mode {mode: SINGLE_NODE_WRITER}}`

var (
	capability = &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: "xfs"}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
	class      = Class{Capability: capability, Parameters: map[string]string{"tier": "fast"}}
	attachment = Attachment{
		VolumeID:       "v",
		Capability:     capability,
		Context:        map[string]string{"k": "c"},
		PublishContext: map[string]string{"lun": "7"},
		StagingPath:    "/s",
		TargetPath:     "/t",
	}
)

// wholeLife makes each call of a volume's life.
func wholeLife(t *testing.T, c *Client) {
	t.Helper()
	ctx := t.Context()
	volume, err := c.CreateVolume(ctx, "name", 5, class)
	must(t, err)
	if diff := cmp.Diff(Volume{ID: "v", Bytes: 5, Context: attachment.Context}, volume); diff != "" {
		t.Error(diff)
	}
	published, err := c.ControllerPublish(ctx, attachment)
	if must(t, err); published["lun"] != "7" {
		t.Errorf("the publish context is %v", published)
	}
	must(t, errors.Join(c.NodeStage(ctx, attachment), c.NodePublish(ctx, attachment), c.NodeUnpublish(ctx, attachment),
		c.NodeUnstage(ctx, attachment), c.ControllerUnpublish(ctx, attachment), c.DeleteVolume(ctx, "v")))
}

func TestRequestsOfAVolumesLife(t *testing.T) {
	p := startPlugin(t, "v1")
	p.on("ControllerPublishVolume", says(`publish_context {key: "lun" value: "7"}`))
	wholeLife(t, p.client(Options{}))
	const described = `volume_id: "v" volume_context {key: "k" value: "c"} volume_capability ` + capabilityText
	const staged = described + ` publish_context {key: "lun" value: "7"} staging_target_path: "/s"`
	p.expect("CreateVolume",
		`name: "name" capacity_range {required_bytes: 5 limit_bytes: 5} parameters {key: "tier" value: "fast"} volume_capabilities `+capabilityText)
	p.expect("ControllerPublishVolume", described+` node_id: "node"`)
	p.expect("NodeStageVolume", staged)
	p.expect("NodePublishVolume", staged+` target_path: "/t"`)
	p.expect("NodeUnpublishVolume", `volume_id: "v" target_path: "/t"`)
	p.expect("NodeUnstageVolume", `volume_id: "v" staging_target_path: "/s"`)
	p.expect("ControllerUnpublishVolume", `volume_id: "v" node_id: "node"`)
	p.expect("DeleteVolume", `volume_id: "v"`)
}

func TestConcurrentCallersShareOneHandshake(t *testing.T) {
	p := startPlugin(t, "v1")
	c := p.client(Options{TargetPathExists: true})
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() {
			want := Capabilities{
				CreateDelete:      true,
				ControllerPublish: true,
				ListVolumes:       true,
				GetCapacity:       true,
				Stage:             true,
				VolumeStats:       true,
				TargetMustExist:   true,
			}
			if got, err := c.Capabilities(t.Context()); got != want || err != nil {
				t.Errorf("got %+v, %v", got, err)
			}
		})
	}
	callers.Wait()
	if n := len(p.received("GetPluginInfo")); n != 1 {
		t.Errorf("%d handshakes", n)
	}
	if diff := cmp.Diff(Info{Name: "fake", Version: "1", CSIVersion: "v1"}, c.Info()); diff != "" {
		t.Error(diff)
	}
}

func TestAFailedHandshakeIsUnavailableAndIsTriedAgain(t *testing.T) {
	for call, bad := range map[string]answer{
		"Probe": says(`ready {value: false}`), "GetPluginInfo": fails(codes.Unavailable, "misbuilt"), "NodeGetInfo": says(""),
		"ControllerGetCapabilities": fails(codes.Internal, "broken"), "NodeGetCapabilities": fails(codes.Unimplemented, "no"),
	} {
		p := startPlugin(t, "v1")
		c, good := p.client(Options{}), p.answers[call]
		p.on(call, bad)
		wantError(t, c.DeleteVolume(t.Context(), "v"), codes.Unavailable, call)
		if len(p.received("DeleteVolume")) > 0 {
			t.Errorf("%s: the call went ahead", call)
		}
		p.on(call, good)
		must(t, c.DeleteVolume(t.Context(), "v"))
	}
	wantError(t, startPlugin(t, "v9").client(Options{}).Probe(t.Context()), codes.Unavailable, "neither CSI v1 nor v0")
}

func TestAPluginThatIsDownIsReportedWithItsCause(t *testing.T) {
	for want, endpoint := range map[string]string{"not been started": "", "no such file": "unix://" + t.TempDir() + "/absent", "not a CSI endpoint": "localhost:1"} {
		synctest.Test(t, func(t *testing.T) {
			c := New(Options{Endpoints: Endpoints{Node: endpoint}})
			defer c.Close()
			// A call that had waited out its deadline would name that as the cause.
			err := c.Probe(t.Context())
			if wantError(t, err, codes.Unavailable, want); strings.Contains(err.Error(), codes.DeadlineExceeded.String()) {
				t.Error(err)
			}
		})
	}
}

func TestProbeFollowsReadiness(t *testing.T) {
	p := startPlugin(t, "v1")
	c := p.client(Options{})
	must(t, c.Probe(t.Context()))
	p.on("Probe", says(`ready {value: false}`))
	wantError(t, c.Probe(t.Context()), codes.Unavailable, "not ready")
}

func TestARestartedPluginIsAskedAfresh(t *testing.T) {
	p := startPlugin(t, "v1")
	c := p.client(Options{})
	must(t, c.Probe(t.Context()))
	p.server.Stop()
	p.on("GetPluginInfo", says(`name: "fake" vendor_version: "2"`))
	p.start()
	for deadline := time.Now().Add(time.Minute); c.Info().Version != "2"; {
		if err := c.Probe(t.Context()); err != nil && status.Code(err) != codes.Unavailable || time.Now().After(deadline) {
			t.Fatalf("still %+v: %v", c.Info(), err)
		}
	}
}

func TestEndpointsMayComeLateAndChange(t *testing.T) {
	first, second := startPlugin(t, "v1"), startPlugin(t, "v1")
	c := New(Options{})
	defer c.Close()
	arrived, result := make(chan struct{}), make(chan error)
	first.on("DeleteVolume", func(ctx context.Context, _ proto.Message) (string, error) {
		close(arrived)
		<-ctx.Done()
		return "", ctx.Err()
	})
	go func() { result <- c.DeleteVolume(t.Context(), "v") }()
	c.SetEndpoints(Endpoints{Controller: first.endpoint, Node: first.endpoint})
	<-arrived
	c.SetEndpoints(Endpoints{Controller: second.endpoint, Node: second.endpoint})
	wantError(t, <-result, codes.Unavailable)
	must(t, c.DeleteVolume(t.Context(), "v"))
	second.expect("DeleteVolume", `volume_id: "v"`)
}

func TestSeparateServicesGetTheirOwnCalls(t *testing.T) {
	controller, node := startPlugin(t, "v1"), startPlugin(t, "v1")
	controller.on("ControllerPublishVolume", says(`publish_context {key: "lun" value: "7"}`))
	controller.on("GetPluginInfo",
		says(`name: "fake" vendor_version: "2" manifest {key: "warning" value: "sizes are not enforced"}`))
	c := node.client(Options{Endpoints: Endpoints{Controller: controller.endpoint, Node: node.endpoint}})
	wholeLife(t, c)
	if len(node.received("CreateVolume"))+len(controller.received("NodePublishVolume"))+len(controller.received("NodeGetInfo")) > 0 {
		t.Error("a call went to the wrong service")
	}
	want := []string{
		"sizes are not enforced",
		"the plugin's versions differ: the controller is fake 2 (CSI v1), and the node service is fake 1 (CSI v1)",
	}
	if diff := cmp.Diff(want, c.Info().Warnings); diff != "" {
		t.Error(diff)
	}
}

func TestAPluginWithoutAController(t *testing.T) {
	for _, configured := range []bool{false, true} {
		p := startPlugin(t, "v1")
		p.on("GetPluginCapabilities", says(""))
		p.on("NodeGetCapabilities", says(""))
		endpoints := Endpoints{Node: p.endpoint}
		if configured {
			endpoints.Controller = p.endpoint
		}
		c, ctx := p.client(Options{Endpoints: endpoints}), t.Context()
		can, canErr := c.Capabilities(ctx)
		volumes, listErr := c.ListVolumes(ctx)
		capacity, capacityErr := c.GetCapacity(ctx, class)
		stats, statsErr := c.VolumeStats(ctx, attachment)
		_, publishErr := c.ControllerPublish(ctx, attachment)
		must(
			t,
			errors.Join(canErr, listErr, capacityErr, statsErr, publishErr, c.ValidateVolume(ctx, "v", nil, class),
				c.NodeStage(ctx, attachment), c.NodePublish(ctx, attachment), c.NodeUnstage(ctx, attachment),
				c.ControllerUnpublish(ctx, attachment)),
		)
		if can != (Capabilities{}) || volumes != nil || capacity.Bytes != 0 || stats != (Stats{}) {
			t.Errorf("got %+v, %v, %+v, %+v", can, volumes, capacity, stats)
		}
		wantError(t, c.DeleteVolume(ctx, "v"), codes.Unimplemented, "cannot delete")
		for call := range p.requests {
			if strings.HasPrefix(call, "Controller") || strings.HasSuffix(call, "Volume") && call != "NodePublishVolume" {
				t.Errorf("the plugin got %s", call)
			}
		}
	}
}

func TestErrorsKeepTheCodeAndExplainIt(t *testing.T) {
	p := startPlugin(t, "v1")
	var observed []string
	c := p.client(Options{Observe: func(call string) func(error) {
		return func(err error) { observed = append(observed, call+" "+status.Code(err).String()) }
	}})
	for code, cause := range map[codes.Code]string{
		codes.ResourceExhausted: "the storage is full", codes.OutOfRange: "exactly this size", codes.Aborted: "busy",
		codes.InvalidArgument: "check the profile", codes.DeadlineExceeded: "may still be at work", codes.DataLoss: "(DataLoss)",
	} {
		p.on("CreateVolume", fails(code, "its own words"))
		_, err := c.CreateVolume(t.Context(), "name", 5, class)
		if wantError(t, err, code, `CreateVolume of "name": its own words (`,
			cause); observed[len(observed)-1] != "CreateVolume "+code.String() {
			t.Errorf("observed %q", observed)
		}
	}
	p.on("CreateVolume", says("volume {capacity_bytes: 5}"))
	_, err := c.CreateVolume(t.Context(), "name", 5, class)
	wantError(t, err, codes.Internal, "without a volume ID")

	p.on("DeleteVolume", fails(codes.Canceled, "shutting down"))
	wantError(t, c.DeleteVolume(t.Context(), "v"), codes.Unavailable)
	p.on("DeleteVolume", fails(codes.Internal, strings.Repeat("é", 3000)))
	if err := c.DeleteVolume(t.Context(), "v"); len(err.Error()) > 2*maxTextBytes {
		t.Errorf("an error of %d bytes", len(err.Error()))
	}
}

func TestEachCallHasADeadline(t *testing.T) {
	for timeout, want := range map[time.Duration]time.Duration{0: time.Minute, time.Hour: time.Hour} {
		p := startPlugin(t, "v1")
		p.on("DeleteVolume", func(ctx context.Context, _ proto.Message) (string, error) {
			if deadline, _ := ctx.Deadline(); time.Until(deadline).Round(time.Minute) != want {
				t.Errorf("the deadline is in %v; want %v", time.Until(deadline), want)
			}
			return "", nil
		})
		must(t, p.client(Options{Timeout: timeout}).DeleteVolume(t.Context(), "v"))
	}
}

func TestHungCallsAreBoundedAndStarveNoOtherKind(t *testing.T) {
	const bound = 3
	p := startPlugin(t, "v1")
	var inFlight atomic.Int32
	full := make(chan struct{})
	p.on("DeleteVolume", func(ctx context.Context, _ proto.Message) (string, error) {
		if inFlight.Add(1) == bound {
			close(full)
		}
		<-ctx.Done()
		return "", ctx.Err()
	})
	c := p.client(Options{Concurrency: bound})
	ctx, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for range 3 * bound {
		callers.Go(func() {
			if err := c.DeleteVolume(ctx, "v"); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
		})
	}
	<-full
	must(t, errors.Join(c.NodePublish(ctx, attachment), c.Probe(ctx)))
	if n := inFlight.Load(); n != bound {
		t.Errorf("%d calls are in flight", n)
	}
	cancel()
	callers.Wait()
}

func TestValidateNeedsTheCapabilityConfirmedAndNothingContradicted(t *testing.T) {
	const parameters, volumeContext = ` parameters {key: "tier" value: "fast"}`, ` volume_context {key: "k" value: "c"}`
	const capabilities = ` volume_capabilities ` + capabilityText
	p := startPlugin(t, "v1")
	c := p.client(Options{})
	for reply, want := range map[string]string{
		`message: "it is ext4"`:                                                   "does not fit the profile: it is ext4",
		`confirmed {` + parameters + volumeContext + `}`:                          "capability",
		`confirmed {` + capabilities + ` parameters {key: "tier" value: "slow"}}`: "parameters",
		`confirmed {` + capabilities + ` volume_context {key: "k" value: "d"}}`:   "context",
	} {
		p.on("ValidateVolumeCapabilities", says(reply))
		wantError(t, c.ValidateVolume(t.Context(), "v", attachment.Context, class), codes.FailedPrecondition, want)
	}
	for _, echoed := range []string{parameters + volumeContext, parameters, volumeContext, ""} {
		p.on("ValidateVolumeCapabilities", says(`confirmed {`+capabilities+echoed+`}`))
		must(t, c.ValidateVolume(t.Context(), "v", attachment.Context, class))
	}
}

func TestCapacity(t *testing.T) {
	p := startPlugin(t, "v1")
	c := p.client(Options{})
	for reply, want := range map[string]Capacity{
		`available_capacity: 9`: {Bytes: 9}, `available_capacity: -4096`: {},
		`available_capacity: 9 maximum_volume_size {value: 4}`: {Bytes: 9, MaxVolumeBytes: 4},
		`available_capacity: 9 maximum_volume_size {value: 0}`: {},
	} {
		p.on("GetCapacity", says(reply))
		if got, err := c.GetCapacity(t.Context(), class); got != want || err != nil {
			t.Errorf("%s: got %+v, %v", reply, got, err)
		}
	}
}

func TestTopologyKeepsVolumesWithinReach(t *testing.T) {
	const here = `{segments {key: "zone" value: "a"} segments {key: "host" value: "h"}}`
	p := startPlugin(t, "v1")
	p.on(
		"GetPluginCapabilities",
		says(
			`capabilities {service {type: CONTROLLER_SERVICE}} capabilities {service {type: VOLUME_ACCESSIBILITY_CONSTRAINTS}}`),
	)
	p.on("NodeGetInfo", says(`node_id: "node" accessible_topology `+here))
	p.on("ListVolumes", says(`entries {volume {volume_id: "anywhere"}}
		entries {volume {volume_id: "far" accessible_topology {segments {key: "zone" value: "b"}}}}
		entries {volume {volume_id: "near" accessible_topology {segments {key: "zone" value: "b"}} accessible_topology {segments {key: "zone" value: "a"}}}}`))
	c := p.client(Options{})
	_, createErr := c.CreateVolume(t.Context(), "name", 0, Class{})
	_, capacityErr := c.GetCapacity(t.Context(), Class{})
	volumes, listErr := c.ListVolumes(t.Context())
	must(t, errors.Join(createErr, capacityErr, listErr))
	p.expect("CreateVolume",
		`name: "name" capacity_range {} accessibility_requirements {requisite `+here+` preferred `+here+`}`)
	p.expect("GetCapacity", `accessible_topology `+here)
	if diff := cmp.Diff([]Volume{{ID: "anywhere"}, {ID: "near"}}, volumes); diff != "" {
		t.Error(diff)
	}
}

func TestVolumeStats(t *testing.T) {
	p := startPlugin(t, "v1")
	p.on("NodeGetCapabilities",
		says(`capabilities {rpc {type: GET_VOLUME_STATS}} capabilities {rpc {type: GET_VOLUME_HEALTH}}`))
	c := p.client(Options{})
	sick := says(`volume_health {health_statuses {status: DATA_LOSS reason: "Gone" message: "no image"}}`)
	for i, step := range []struct {
		usage, health answer
		want          Stats
	}{
		{says(`usage {unit: INODES used: 3 available: 1} usage {unit: BYTES used: 7}`), nil, Stats{Bytes: Usage{7, 0}, Inodes: Usage{3, 1}}},
		{says(`usage {unit: BYTES used: 95 total: 100}`), nil, Stats{Bytes: Usage{95, 0}}},
		{says(`usage {unit: BYTES used: 40 total: 100}`), nil, Stats{Bytes: Usage{40, 60}}},
		{says(`usage {unit: BYTES available: 1 total: 100}`), nil, Stats{Bytes: Usage{99, 1}}},
		{says(`usage {unit: BYTES used: -1 available: 5} usage {unit: INODES}`), nil, Stats{}},
		{says(`usage {unit: BYTES available: 9 total: 9}`), fails(codes.Internal, ""), Stats{Bytes: Usage{0, 9}}},
		{says(`usage {unit: BYTES total: 9}`), nil, Stats{}},
		{fails(codes.NotFound, ""), sick, Stats{Problem: "data loss: Gone: no image"}},
		{says("raw:" + field(2, number(1, 1)+field(2, "read-only"))), nil, Stats{Problem: "read-only"}},
		{says("raw:" + field(2, field(2, "all is well"))), nil, Stats{}},
	} {
		p.on("NodeGetVolumeStats", step.usage)
		p.on("NodeGetVolumeHealth", step.health)
		if got, err := c.VolumeStats(t.Context(), attachment); got != step.want || err != nil {
			t.Errorf("step %d: got %+v, %v", i, got, err)
		}
	}
	p.on("NodeGetVolumeStats", fails(codes.NotFound, "not mounted"))
	_, err := c.VolumeStats(t.Context(), attachment)
	wantError(t, err, codes.NotFound, "not mounted")
}
