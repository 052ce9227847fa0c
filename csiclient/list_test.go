package csiclient

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

func pages(byToken map[string]string) answer {
	return func(_ context.Context, request proto.Message) (string, error) {
		if page, ok := byToken[request.(*csi.ListVolumesRequest).StartingToken]; ok {
			return page, nil
		}
		return "", status.Error(codes.Aborted, "stale token")
	}
}

func TestListingFollowsTokensAndDistrustsEntries(t *testing.T) {
	p := startPlugin(t, "v1")
	p.on("ListVolumes", pages(map[string]string{
		"":  `entries {volume {volume_id: "a" capacity_bytes: 1}} entries {} entries {volume {capacity_bytes: 9}} next_token: "1"`,
		"1": `next_token: "2"`,
		"2": `entries {volume {volume_id: "a" capacity_bytes: 2}} entries {volume {volume_id: "b" capacity_bytes: -5}} next_token: "3"`,
		"3": "raw:" + field(1, field(1, field(2, "c"))+field(2, field(2, number(1, 1)+field(2, "worn out")))),
	}))
	volumes, err := p.client(Options{}).ListVolumes(t.Context())
	if diff := cmp.Diff([]Volume{{ID: "a", Bytes: 1}, {ID: "b"}, {ID: "c", Problem: "worn out"}},
		volumes); diff != "" ||
		err != nil {
		t.Error(diff, err)
	}
	p.expect("ListVolumes", `starting_token: "3"`)
}

func TestAPartOfAListingIsNeverReturned(t *testing.T) {
	const first = `entries {volume {volume_id: "a"}} next_token: "1"`
	endless := func(perPage int) answer {
		return func(_ context.Context, request proto.Message) (string, error) {
			token := request.(*csi.ListVolumesRequest).StartingToken + "x"
			var page strings.Builder
			for i := range perPage {
				page.WriteString(field(1, field(1, field(2, fmt.Sprint(token, i)))))
			}
			return "raw:" + page.String() + field(2, token), nil
		}
	}
	p := startPlugin(t, "v1")
	c := p.client(Options{})
	for want, listing := range map[string]answer{
		"stale token":             pages(map[string]string{"": first}),
		"repeats a page token":    pages(map[string]string{"": first, "1": first}),
		"100 pages in a row":      endless(0),
		"limit of 100000 volumes": endless(25_000),
	} {
		p.on("ListVolumes", listing)
		if volumes, err := c.ListVolumes(t.Context()); volumes != nil || err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("got %d volumes, %v; want %q", len(volumes), err, want)
		}
	}
}

func TestListedHealthIsOptional(t *testing.T) {
	p := startPlugin(t, "v1")
	p.on("ControllerGetCapabilities", says(allControllerCalls+` capabilities {rpc {type: LIST_VOLUME_HEALTH}}`))
	p.on("ListVolumes", says(`entries {volume {volume_id: "a"}} entries {volume {volume_id: "b"}}`))
	p.on("ControllerListVolumeHealth", fails(codes.Internal, "no sensors"))
	c := p.client(Options{})
	if volumes, err := c.ListVolumes(t.Context()); len(volumes) != 2 || err != nil ||
		!strings.Contains(fmt.Sprint(c.Info().Warnings), "no sensors") {
		t.Errorf("got %v, %v, %q", volumes, err, c.Info().Warnings)
	}
	p.on("ControllerListVolumeHealth", says(`entries {volume_id: "b" health_statuses {status: DEGRADED reason: "Slow"}}`))
	volumes, err := c.ListVolumes(t.Context())
	if diff := cmp.Diff([]Volume{{ID: "a"}, {ID: "b", Problem: "degraded: Slow"}}, volumes); diff != "" || err != nil ||
		c.Info().Warnings != nil {
		t.Error(diff, err, c.Info().Warnings)
	}
}
