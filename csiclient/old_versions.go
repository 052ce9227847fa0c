package csiclient

import (
	"cmp"
	"context"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/csiclient/csioldpb"
)

// invokeV0 makes a v1 call on a v0.2 plugin. Most messages need no change.
func invokeV0(ctx context.Context, to *connection, method string, request, reply proto.Message) (err error) {
	method = strings.Replace(method, "/csi.v1.", "/csi.v0.", 1)
	switch reply := reply.(type) {
	case *csi.GetPluginCapabilitiesResponse:
		reply.Capabilities, err = capabilitiesV0[csi.PluginCapability](ctx, to, method, request)
		return err
	case *csi.ControllerGetCapabilitiesResponse:
		reply.Capabilities, err = capabilitiesV0[csi.ControllerServiceCapability](ctx, to, method, request)
		return err
	case *csi.ValidateVolumeCapabilitiesResponse:
		return validateV0(ctx, to, method, request.(*csi.ValidateVolumeCapabilitiesRequest), reply)
	case *csi.NodeGetInfoResponse:
		method = "/csi.v0.Node/NodeGetId"
	}
	return to.invoke(ctx, method, request, reply)
}

func capabilitiesV0[T any, Message interface {
	*T
	proto.Message
}](ctx context.Context, to *connection, method string, request proto.Message) ([]Message, error) {
	var reply csioldpb.CapabilitiesResponse
	if err := to.invoke(ctx, method, request, &reply); err != nil {
		return nil, err
	}
	capabilities := make([]Message, len(reply.Capabilities))
	for i, encoded := range reply.Capabilities {
		capabilities[i] = new(T)
		if err := proto.Unmarshal(encoded, capabilities[i]); err != nil {
			return nil, status.Errorf(codes.Internal, "a capability cannot be read: %v", err)
		}
	}
	return capabilities, nil
}

func validateV0(
	ctx context.Context,
	to *connection,
	method string,
	request *csi.ValidateVolumeCapabilitiesRequest,
	reply *csi.ValidateVolumeCapabilitiesResponse,
) error {
	old := &csioldpb.ValidateVolumeCapabilitiesRequest{VolumeId: request.VolumeId, VolumeAttributes: request.VolumeContext}
	for _, capability := range request.VolumeCapabilities {
		encoded, err := proto.Marshal(capability)
		if err != nil {
			return status.Error(codes.InvalidArgument, err.Error())
		}
		old.VolumeCapabilities = append(old.VolumeCapabilities, encoded)
	}
	var answer csioldpb.ValidateVolumeCapabilitiesResponse
	if err := to.invoke(ctx, method, old, &answer); err != nil {
		return err
	}
	// v0 has no way to check parameters, so its yes covers them.
	if reply.Message = answer.Message; answer.Supported {
		reply.Confirmed = &csi.ValidateVolumeCapabilitiesResponse_Confirmed{
			VolumeContext:      request.VolumeContext,
			VolumeCapabilities: request.VolumeCapabilities,
			Parameters:         request.Parameters,
		}
	}
	return nil
}

// abnormality reads the volume condition that today's messages no longer declare.
func abnormality(m proto.Message) string {
	var old csioldpb.WithCondition
	if proto.Unmarshal(m.ProtoReflect().GetUnknown(), &old) != nil || !old.GetVolumeCondition().GetAbnormal() {
		return ""
	}
	return cmp.Or(old.GetVolumeCondition().GetMessage(), "the plugin calls the volume abnormal")
}
