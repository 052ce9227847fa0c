package csiclient

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// plugin is what a handshake learns.
type plugin struct {
	Capabilities
	controllerExpands, nodeExpands bool
	// controller is nil for a plugin without one.
	controller, node *service
	info             Info
	nodeID           string
	topology         *csi.Topology

	usesTopology, listsHealth, reportsUsage, reportsHealth bool
}

// handshake is one attempt, which every caller that needs it shares.
type handshake struct {
	done   chan struct{}
	plugin *plugin
	err    error
}

// Capabilities shakes hands with the plugin, unless that has been done. Every failure has the code Unavailable.
func (c *Client) Capabilities(ctx context.Context) (Capabilities, error) {
	p, err := c.plugin(ctx)
	if err != nil {
		return Capabilities{}, err
	}
	return p.Capabilities, nil
}

// Probe asks each of the plugin's services whether it is ready.
func (c *Client) Probe(ctx context.Context) error {
	p, err := c.plugin(ctx)
	if err != nil {
		return err
	}
	if p.controller != nil && p.controller != p.node {
		if _, err := c.probe(ctx, p.controller.connection, p.controller.v0); err != nil {
			return err
		}
	}
	_, err = c.probe(ctx, p.node.connection, p.node.v0)
	return err
}

func (c *Client) plugin(ctx context.Context) (*plugin, error) {
	h, err := c.currentHandshake()
	if err == nil {
		select {
		case <-h.done:
			if err = h.err; err == nil {
				return h.plugin, nil
			}
		case <-ctx.Done():
			err = fmt.Errorf("the handshake has not ended: %w", ctx.Err())
		}
	}
	return nil, &callError{
		code:        codes.Unavailable,
		message:     "the plugin is not ready: " + err.Error(),
		interrupted: ctx.Err(),
	}
}

var errClosed = errors.New("its client is closed")

func (c *Client) currentHandshake() (*handshake, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return nil, errClosed
	}
	if c.handshake == nil {
		h := &handshake{done: make(chan struct{})}
		c.handshake = h
		c.handshakes.Go(func() {
			h.plugin, h.err = c.shakeHands(c.life)
			c.finish(h)
		})
	}
	return c.handshake, nil
}

func (c *Client) finish(h *handshake) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h.err == nil {
		c.info = h.plugin.info
	} else if c.handshake == h {
		c.handshake = nil
	}
	close(h.done)
}

func (c *Client) connections(ctx context.Context) (controller, node *connection, err error) {
	select {
	case <-c.located:
	case <-time.After(patience):
		return nil, nil, errors.New("it has not been started yet")
	case <-ctx.Done():
		return nil, nil, errClosed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.controller, c.node, nil
}

func (c *Client) shakeHands(ctx context.Context) (*plugin, error) {
	controller, node, err := c.connections(ctx)
	if err != nil {
		return nil, err
	}
	p := &plugin{}
	if p.node, p.info, err = c.greet(ctx, node); err != nil {
		return nil, err
	}
	if controller == node {
		p.controller = p.node
	} else if controller != nil {
		var info Info
		if p.controller, info, err = c.greet(ctx, controller); err != nil {
			return nil, err
		}
		p.info.compareWithController(info)
	}
	p.TargetMustExist = p.node.v0 || c.options.TargetPathExists
	for _, ask := range []func(context.Context, *plugin) error{c.askServices, c.askController, c.askNode, c.locateNode} {
		if err := ask(ctx, p); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// probe tries the likelier version first, and the other if the plugin does not have it.
func (c *Client) probe(ctx context.Context, to *connection, v0 bool) (*service, error) {
	s, probe := &service{connection: to, v0: v0}, call{method: csi.Identity_Probe_FullMethodName, lane: asking}
	var reply csi.ProbeResponse
	err := c.attempt(ctx, probe, func(ctx context.Context) error {
		err := s.invoke(ctx, probe.method, &csi.ProbeRequest{}, &reply)
		if status.Code(err) == codes.Unimplemented {
			s.v0 = !s.v0
			err = s.invoke(ctx, probe.method, &csi.ProbeRequest{}, &reply)
		}
		return err
	})
	switch {
	case status.Code(err) == codes.Unimplemented:
		return nil, probe.failure(codes.Unavailable, to.endpoint+" speaks neither CSI v1 nor v0", nil)
	case err == nil && reply.Ready != nil && !reply.Ready.Value:
		return nil, probe.failure(codes.Unavailable, "the plugin says that it is not ready", nil)
	}
	return s, err
}

func (c *Client) greet(ctx context.Context, to *connection) (*service, Info, error) {
	s, err := c.probe(ctx, to, false)
	if err != nil {
		return nil, Info{}, err
	}
	var reply csi.GetPluginInfoResponse
	if err := c.send(ctx, s, call{method: csi.Identity_GetPluginInfo_FullMethodName, lane: asking},
		&csi.GetPluginInfoRequest{}, &reply); err != nil {
		return nil, Info{}, err
	}
	info := Info{Name: clip(reply.Name), Version: clip(reply.VendorVersion), CSIVersion: "v1"}
	if s.v0 {
		info.CSIVersion = "v0"
	}
	s.keepsIdentity, s.deleteErases = reply.Manifest[KeepsIdentityKey] == Promised, reply.Manifest[DeleteErasesKey] == Promised
	s.maintains = reply.Manifest[MaintainsKey] == Promised
	if warning := reply.Manifest["warning"]; warning != "" {
		info.Warnings = []string{c.pluginText(warning, nil)}
	}
	return s, info, nil
}

func (node *Info) compareWithController(controller Info) {
	if len(controller.Warnings) > 0 && (len(node.Warnings) == 0 || node.Warnings[0] != controller.Warnings[0]) {
		node.Warnings = append(node.Warnings, controller.Warnings...)
	}
	if node.Name != controller.Name || node.Version != controller.Version || node.CSIVersion != controller.CSIVersion {
		node.Warnings = append(
			node.Warnings,
			fmt.Sprintf(
				"the plugin's versions differ: the controller is %s %s (CSI %s), and the node service is %s %s (CSI %s)",
				controller.Name, controller.Version, controller.CSIVersion, node.Name, node.Version, node.CSIVersion),
		)
	}
}

func (c *Client) askServices(ctx context.Context, p *plugin) error {
	if p.controller == nil {
		return nil
	}
	var reply csi.GetPluginCapabilitiesResponse
	ask := call{method: csi.Identity_GetPluginCapabilities_FullMethodName, lane: asking}
	if err := c.send(ctx, p.controller, ask, &csi.GetPluginCapabilitiesRequest{}, &reply); err != nil {
		return err
	}
	has := map[csi.PluginCapability_Service_Type]bool{}
	for _, capability := range reply.Capabilities {
		has[capability.GetService().GetType()] = true
	}
	p.usesTopology = has[csi.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS] && !p.controller.v0 && !p.node.v0
	p.GroupSnapshot = has[csi.PluginCapability_Service_GROUP_CONTROLLER_SERVICE] && !p.controller.v0
	if !has[csi.PluginCapability_Service_CONTROLLER_SERVICE] {
		p.controller = nil
		p.info.Warnings = append(p.info.Warnings,
			"the plugin has no controller service, so it can neither make nor list volumes")
	}
	return nil
}

func (c *Client) askController(ctx context.Context, p *plugin) error {
	if p.controller == nil {
		return nil
	}
	var reply csi.ControllerGetCapabilitiesResponse
	ask := call{method: csi.Controller_ControllerGetCapabilities_FullMethodName, lane: asking}
	if err := c.send(ctx, p.controller, ask, &csi.ControllerGetCapabilitiesRequest{}, &reply); err != nil {
		return err
	}
	has := map[csi.ControllerServiceCapability_RPC_Type]bool{}
	for _, capability := range reply.Capabilities {
		has[capability.GetRpc().GetType()] = true
	}
	p.CreateDelete = has[csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME]
	p.ControllerPublish = has[csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME]
	p.ListVolumes = has[csi.ControllerServiceCapability_RPC_LIST_VOLUMES]
	p.GetCapacity = has[csi.ControllerServiceCapability_RPC_GET_CAPACITY]
	p.KeepsIdentity = p.controller.keepsIdentity &&
		has[csi.ControllerServiceCapability_RPC_MODIFY_VOLUME] && has[csi.ControllerServiceCapability_RPC_GET_VOLUME]
	if !p.controller.v0 {
		p.Snapshot = has[csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT]
		p.ListSnapshots = has[csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS]
		p.Clone = has[csi.ControllerServiceCapability_RPC_CLONE_VOLUME]
		p.controllerExpands = has[csi.ControllerServiceCapability_RPC_EXPAND_VOLUME]
	}
	p.DeleteErases = p.controller.deleteErases && p.CreateDelete
	p.Maintains = p.node.maintains
	p.listsHealth = has[csi.ControllerServiceCapability_RPC_LIST_VOLUME_HEALTH]
	return nil
}

func (c *Client) askNode(ctx context.Context, p *plugin) error {
	var reply csi.NodeGetCapabilitiesResponse
	ask := call{method: csi.Node_NodeGetCapabilities_FullMethodName, lane: asking}
	if err := c.send(ctx, p.node, ask, &csi.NodeGetCapabilitiesRequest{}, &reply); err != nil {
		return err
	}
	has := map[csi.NodeServiceCapability_RPC_Type]bool{}
	for _, capability := range reply.Capabilities {
		has[capability.GetRpc().GetType()] = true
	}
	p.Stage = has[csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME]
	p.reportsUsage = has[csi.NodeServiceCapability_RPC_GET_VOLUME_STATS]
	p.reportsHealth = has[csi.NodeServiceCapability_RPC_GET_VOLUME_HEALTH]
	p.nodeExpands = has[csi.NodeServiceCapability_RPC_EXPAND_VOLUME] && !p.node.v0
	p.Expand = p.controllerExpands || p.nodeExpands
	p.VolumeStats = p.reportsUsage || p.reportsHealth
	return nil
}

func (c *Client) locateNode(ctx context.Context, p *plugin) error {
	if !p.ControllerPublish && !p.usesTopology {
		return nil
	}
	var reply csi.NodeGetInfoResponse
	ask := call{method: csi.Node_NodeGetInfo_FullMethodName, lane: asking}
	if err := c.send(ctx, p.node, ask, &csi.NodeGetInfoRequest{}, &reply); err != nil {
		return err
	}
	// To ControllerUnpublishVolume, an empty node ID means every node.
	if p.nodeID = reply.NodeId; p.nodeID == "" && p.ControllerPublish {
		return ask.failure(codes.Unavailable, "the plugin gave no ID for this node", nil)
	}
	if p.usesTopology && len(reply.AccessibleTopology.GetSegments()) > 0 {
		p.topology = reply.AccessibleTopology
	}
	return nil
}
