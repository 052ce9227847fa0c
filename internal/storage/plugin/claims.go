package plugin

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/storage/claim"
)

// claims returns the claims of one use whose devices are ready and present.
func (p *Plugin) claims(use claim.Use) []claim.Claim {
	if p.config.Claims == "" {
		return nil
	}
	claims, err := p.config.Claims.List()
	if err != nil {
		p.config.Log.WithError(err).Warn("cannot read every device claim")
	}
	return slices.DeleteFunc(claims, func(c claim.Claim) bool { return c.Use != use || c.State != claim.Ready || c.Name == "" })
}

// claimOf returns the claim on a volume's device.
func (p *Plugin) claimOf(v volume) (claim.Claim, error) {
	if p.config.Claims == "" {
		return claim.Claim{}, fmt.Errorf("volume %s is on a claimed device, but the plugin was started without --claims", v.ID)
	}
	c, err := p.config.Claims.Get(v.Claim)
	if err == nil && c.State != claim.Ready {
		err = claim.ErrGone
	}
	return c, err
}

// holdClaim keeps a recorded volume's device, if it has one, from being released.
func (p *Plugin) holdClaim(v volume) error {
	if v.Claim == "" {
		return nil
	}
	c, err := p.claimOf(v)
	if err != nil {
		return err
	}
	return c.AddVolume(v.ID)
}

func diskOf(c claim.Claim) volume {
	return volume{ID: c.DeviceID, Kind: diskKind, State: blank, Bytes: wholeMiB(c.Bytes), Claim: c.Token, Group: c.Group}
}

// unrecordedDisk finds a raw device that has no record. Its claim alone makes it a volume.
func (p *Plugin) unrecordedDisk(id string) (v volume, found bool, err error) {
	if p.config.Claims == "" || strings.HasPrefix(id, "vol-") {
		return v, false, nil
	}
	claims, err := p.config.Claims.List()
	for _, c := range claims {
		if c.DeviceID != id || c.Use != claim.Raw || c.State != claim.Ready {
			continue
		}
		v = diskOf(c)
		held, err := c.Volumes()
		if len(held) > 0 {
			// A record comes before its hold and goes after it, so this one was lost. The disk may hold anything.
			v.State = ready
		}
		return v, true, err
	}
	return v, false, err
}

// adoptDisk records a raw device as handed out.
func (p *Plugin) adoptDisk(v volume) error {
	if v.Kind != diskKind {
		return nil
	}
	_, known := p.lookup(v.ID)
	if !known {
		if err := p.save(v); err != nil {
			return err
		}
	}
	err := p.holdClaim(v)
	if !known && errors.Is(err, claim.ErrGone) {
		return errors.Join(err, p.forget(v))
	}
	return err
}
