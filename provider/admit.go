package provider

import (
	"errors"
	"fmt"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

// unknownSize is what Mesos is told of a volume whose size nobody gave. It offers no disk of size 0.
const unknownSize = mebibyte

// Admit offers a volume that a plugin has but cannot list, as a listing would have. The profile is the one that it will
// be imported under. A volume that was named before comes back to its owner.
func (p *Provider) Admit(v csiclient.Volume, profile string) error {
	if _, err := mesos.VolumeDirName(v.ID); err != nil {
		return err
	}
	can, err := turn.Call(p.run, p.config.Plugin.Capabilities)
	switch class := p.profiles[profile]; {
	case err != nil:
		return err
	case can.ListVolumes:
		return errors.New("its plugin lists its volumes, and does not list that one")
	case p.ledger.Restored() || p.ledger.AgentID() == "":
		return errors.New("the provider is not ready")
	case class == nil:
		return fmt.Errorf("this provider has no profile %q", profile)
	}
	return p.inLanes([]string{v.ID}, func() error {
		if p.ledger.Volume(v.ID) != nil {
			return nil
		}
		if err := p.volumes.Validate(v.ID, v.Context, p.profiles[profile]); err != nil {
			return err
		}
		recalled := p.recall(v.ID, can)
		switch v.Bytes = max(v.Bytes, unknownSize); {
		case recalled.err != nil:
			return recalled.err
		case p.ledger.Volume(v.ID) != nil:
		case p.volumes.Class(v.ID) != nil || p.jobs.copying() || p.oldestCreate() <= p.ledger.LastSequence():
			return errors.New("the provider is making a volume, which might be that one: try again")
		case !recalled.known():
			p.replace(v.ID, p.ledger.PreExisting(v.ID, mesos.QuantityOfBytes(v.Bytes), v.Context))
		default:
			if p.replace(v.ID, p.recalledDisk(v, recalled)); recalled.identity != nil {
				p.adopt(v.ID, recalled.identity)
			}
		}
		p.journal.Sync()
		return nil
	})
}
