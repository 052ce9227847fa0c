package csiclient

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
)

func field(n protowire.Number, content string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, n, protowire.BytesType), content))
}

func number(n protowire.Number, value uint64) string {
	return string(protowire.AppendVarint(protowire.AppendTag(nil, n, protowire.VarintType), value))
}

func pair(n protowire.Number, key, value string) string {
	return field(n, field(1, key)+field(2, value))
}

// The messages are spelled by the field numbers of CSI v0.2, so that the test shares no definition with the client.
func TestV0OnTheWire(t *testing.T) {
	can := func(n protowire.Number, what uint64) string { return field(n, field(1, number(1, what))) }
	volume := number(1, 5) + field(2, "v") + pair(3, "k", "c")
	p := startPlugin(t, "v0")
	for call, reply := range map[string]string{
		"GetPluginInfo":              field(1, "old") + field(2, "0.2"),
		"GetPluginCapabilities":      can(2, 1),
		"ControllerGetCapabilities":  can(2, 1) + can(2, 2) + can(2, 3) + can(2, 4),
		"NodeGetCapabilities":        can(1, 1),
		"NodeGetId":                  field(1, "node"),
		"CreateVolume":               field(1, volume),
		"ListVolumes":                field(1, field(1, volume)),
		"GetCapacity":                number(1, 9),
		"ControllerPublishVolume":    pair(1, "lun", "7"),
		"ValidateVolumeCapabilities": number(1, 1),
	} {
		p.on(call, says("raw:"+reply))
	}
	failures := 0
	c := p.client(Options{Secrets: SecretFiles{Default: writeSecret(t, "s: hush")}, Observe: func(string) func(error) {
		return func(err error) {
			if status.Code(err) != codes.OK {
				failures++
			}
		}
	}})
	wholeLife(t, c)
	must(t, c.ValidateVolume(t.Context(), "v", attachment.Context, class))
	capabilities, _ := c.Capabilities(t.Context())
	volumes, _ := c.ListVolumes(t.Context())
	capacity, _ := c.GetCapacity(t.Context(), class)
	if diff := cmp.Diff([]any{
		Info{
			Name:       "old",
			Version:    "0.2",
			CSIVersion: "v0",
		},
		[]Volume{{ID: "v", Bytes: 5, Context: attachment.Context}},
		Capacity{Bytes: 9},
		0,
		Capabilities{
			CreateDelete:      true,
			ControllerPublish: true,
			ListVolumes:       true,
			GetCapacity:       true,
			Stage:             true,
			TargetMustExist:   true,
		},
	}, []any{c.Info(), volumes, capacity, failures, capabilities}); diff != "" {
		t.Error(diff)
	}

	id, xfs := "raw:"+field(1, "v"), field(3, number(1, 1))+field(2, field(1, "xfs"))
	p.expect(
		"CreateVolume",
		"raw:"+field(1,
			"name")+field(2, number(1, 5)+number(2, 5))+field(3, xfs)+pair(4, "tier", "fast")+pair(5, "s", "hush"),
	)
	p.expect("ValidateVolumeCapabilities", id+field(2, xfs)+pair(3, "k", "c"))
	p.expect("GetCapacity", "raw:"+field(1, xfs)+pair(2, "tier", "fast"))
	p.expect("ControllerPublishVolume", id+field(2, "node")+field(3, xfs)+pair(5, "s", "hush")+pair(6, "k", "c"))
	p.expect("NodeStageVolume", id+pair(2, "lun", "7")+field(3, "/s")+field(4, xfs)+pair(5, "s", "hush")+pair(6, "k", "c"))
	p.expect("NodePublishVolume",
		id+pair(2, "lun", "7")+field(3, "/s")+field(4, "/t")+field(5, xfs)+pair(7, "s", "hush")+pair(8, "k", "c"))
	p.expect("NodeUnpublishVolume", id+field(2, "/t"))
	p.expect("NodeUnstageVolume", id+field(2, "/s"))
	p.expect("ControllerUnpublishVolume", id+field(2, "node")+pair(3, "s", "hush"))
	p.expect("DeleteVolume", id+pair(2, "s", "hush"))

	p.on("ValidateVolumeCapabilities", says("raw:"+field(2, "it is ext4")))
	wantError(t, c.ValidateVolume(t.Context(), "v", nil, class), codes.FailedPrecondition, "it is ext4")
}
