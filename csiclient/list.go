package csiclient

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
)

const (
	maxListedVolumes = 100_000
	maxListingBytes  = 256 << 20
	maxBarrenPages   = 100
)

// ListVolumes returns the volumes within reach of this node, from every page, or
// else an error: never a part. Of entries with one ID the first wins, and those without an ID are dropped.
//
// It refuses a listing of more than 100,000 volumes or 256 MiB, one that repeats
// a page token, and one with 100 pages in a row that hold nothing new.
func (c *Client) ListVolumes(ctx context.Context) ([]Volume, error) {
	p, err := c.plugin(ctx)
	if err != nil || !p.ListVolumes {
		return nil, err
	}
	list := call{method: csi.Controller_ListVolumes_FullMethodName, lane: asking}
	var volumes []Volume
	err = eachPage(list, func(token string, isNew func(id string) bool) (page, error) {
		// max_entries stays 0: some plugins cut the listing there and give no token.
		var reply csi.ListVolumesResponse
		err := c.send(ctx, p.controller, list, &csi.ListVolumesRequest{StartingToken: token}, &reply)
		for _, entry := range reply.Entries {
			if isNew(entry.GetVolume().GetVolumeId()) && p.reaches(entry.GetVolume()) {
				volume := volumeOf(entry.GetVolume())
				volume.Problem = c.pluginText(abnormality(entry.GetStatus()), nil)
				volumes = append(volumes, volume)
			}
		}
		return &reply, err
	})
	if err != nil {
		return nil, err
	}
	if p.listsHealth && len(volumes) > 0 {
		c.addHealth(ctx, p, volumes)
	}
	return volumes, nil
}

// addHealth turns a failure into a warning, since the listing is right without it.
func (c *Client) addHealth(ctx context.Context, p *plugin, volumes []Volume) {
	problems := map[string]string{}
	list := call{method: csi.Controller_ControllerListVolumeHealth_FullMethodName, lane: asking}
	err := eachPage(list, func(token string, isNew func(id string) bool) (page, error) {
		request, list := &csi.ControllerListVolumeHealthRequest{StartingToken: token}, list
		list.secrets = &request.Secrets
		var reply csi.ControllerListVolumeHealthResponse
		err := c.send(ctx, p.controller, list, request, &reply)
		for _, health := range reply.Entries {
			if isNew(health.GetVolumeId()) {
				problems[health.GetVolumeId()] = c.pluginText(describeHealth(health), request.Secrets)
			}
		}
		return &reply, err
	})
	for i, volume := range volumes {
		if problem := problems[volume.ID]; problem != "" {
			volumes[i].Problem = problem
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.healthWarning = ""; err != nil {
		c.healthWarning = "the health of volumes is unknown: " + err.Error()
	}
}

func describeHealth(health *csi.VolumeHealth) string {
	var problems []string
	for _, entry := range health.GetHealthStatuses() {
		parts := []string{
			strings.ReplaceAll(strings.ToLower(entry.GetStatus().String()), "_", " "),
			entry.GetReason(),
			entry.GetMessage(),
		}
		problems = append(problems,
			strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": "))
	}
	return strings.Join(problems, "; ")
}

type page interface {
	proto.Message
	GetNextToken() string
}

// eachPage follows tokens to the end of a listing, within the limits.
func eachPage(list call, fetch func(token string, isNew func(id string) bool) (page, error)) error {
	ids, tokens := map[string]bool{}, map[string]bool{}
	var token string
	var bytes, barren int
	isNew := func(id string) bool {
		if id == "" || ids[id] {
			return false
		}
		ids[id], barren = true, 0
		return true
	}
	for {
		barren++
		reply, err := fetch(token, isNew)
		if err != nil {
			return err
		}
		token, bytes = reply.GetNextToken(), bytes+proto.Size(reply)
		var fault string
		switch {
		case len(ids) > maxListedVolumes:
			fault = fmt.Sprintf("the plugin lists more than the limit of %d volumes", maxListedVolumes)
		case bytes > maxListingBytes:
			fault = fmt.Sprintf("the listing is larger than the limit of %d MiB", maxListingBytes>>20)
		case token == "":
			return nil
		case tokens[token]:
			fault = "the plugin repeats a page token, so its listing has no end"
		case barren >= maxBarrenPages:
			fault = fmt.Sprintf("the plugin sent %d pages in a row without a new volume", barren)
		default:
			tokens[token] = true
			continue
		}
		return list.failure(codes.OutOfRange, fault, nil)
	}
}

// reaches is false only if each place of the volume contradicts this node's topology.
func (p *plugin) reaches(volume *csi.Volume) bool {
	places := volume.GetAccessibleTopology()
	return len(places) == 0 || slices.ContainsFunc(places, func(place *csi.Topology) bool {
		for key, value := range place.GetSegments() {
			if here, stated := p.topology.GetSegments()[key]; stated && here != value {
				return false
			}
		}
		return true
	})
}
