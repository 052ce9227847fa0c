package provider

import (
	"context"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
)

func (p *Provider) getCapacity(class *record.Class) (csiclient.Capacity, error) {
	wanted := class.CSI()
	return turn.Call(p.run, func(ctx context.Context) (csiclient.Capacity, error) {
		return p.config.Plugin.GetCapacity(ctx, wanted)
	})
}

// fixedRoom is what is left of a capacity that the config gives. All profiles draw on it.
func (p *Provider) fixedRoom() int64 {
	left := p.config.FixedCapacity - p.volumes.SnapshotBytes()
	for _, r := range p.ledger.Volumes() {
		if id := r.VolumeID(); p.volumes.Class(id) != nil && !p.volumes.Imported(id) {
			left -= p.volumes.Bytes(r)
		}
	}
	for _, j := range p.jobs.all {
		if !j.ended() && j.GetCopyId() != "" && p.ledger.Volume(j.GetCopyId()) == nil {
			left -= j.GetBytes()
		}
		for i := range j.GetShadowIds() {
			left -= j.GetSubjects()[i].GetBytes()
		}
	}
	return max(left, 0)
}

// withinFixed limits what the plugin reports to the config's capacity. It also tells whether anything is known.
func (p *Provider) withinFixed(reported csiclient.Capacity, can csiclient.Capabilities) (_ csiclient.Capacity, known bool) {
	if p.config.FixedCapacity == 0 || !can.CreateDelete {
		return reported, can.GetCapacity
	}
	if room := p.fixedRoom(); !can.GetCapacity || room < reported.Bytes {
		reported.Bytes = room
	}
	return reported, true
}

// spending notes that a job is changing how much room there is, until the function that it returns is called.
func (p *Provider) spending() (done func()) {
	p.survey.disturbed = true
	return func() {
		p.survey.disturbed = true
		p.survey.capacity.request()
	}
}
