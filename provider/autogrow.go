package provider

import (
	"errors"
	"fmt"
	"time"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
)

const (
	// fullnessPoll is how often the volumes that grow by themselves are measured.
	fullnessPoll = 2 * time.Second
	// growthRetry passes before a volume whose growth failed is tried again.
	growthRetry = time.Minute
	mebibyte    = 1 << 20
)

// SetAutoGrow makes a volume grow by itself as it fills, or with nil no longer. It returns once that is on disk.
func (p *Provider) SetAutoGrow(id string, rule *record.AutoGrow) error {
	if err := p.checkSettled(id, false); err != nil {
		return err
	}
	byPercent, byBytes := rule.GetByPercent(), rule.GetByBytes()
	if rule != nil && (rule.GetAtPercent() < 1 || rule.GetAtPercent() > 99 || rule.GetLimitBytes() <= 0 ||
		byPercent < 0 || byPercent > 1000 || byBytes < 0 || (byPercent > 0) == (byBytes > 0)) {
		return errors.New("growth needs a threshold of 1 to 99%, a step of either 1 to 1000% or a size, and a limit")
	}
	p.volumes.SetAutoGrow(id, rule)
	p.growthRules.Broadcast()
	p.journal.Sync()
	return nil
}

func (p *Provider) keepGrowingFullVolumes() {
	for {
		p.growthRules.Await(p.run, turn.Never, func() bool { return len(p.volumes.AutoGrowing()) > 0 })
		turn.Sleep(p.run, fullnessPoll)
		can, err := turn.Call(p.run, p.config.Plugin.Capabilities)
		if err != nil {
			continue
		}
		for _, id := range p.volumes.AutoGrowing() {
			if stats, known := p.volumes.Stats(id, can); known && p.mayGrowByItself(id) {
				p.growIfFull(id, stats)
			}
		}
	}
}

// mayGrowByItself is false while the last growth has not taken effect, since the volume then still looks as full.
func (p *Provider) mayGrowByItself(id string) bool {
	recent := p.jobs.find(func(j *job) bool {
		since := p.run.Now().Sub(time.Unix(0, j.GetEndedUnixNanos()))
		return j.GetKind() == record.Job_GROW && j.volumeID() == id &&
			(!j.ended() || since < fullnessPoll || j.GetFailure() != "" && since < growthRetry)
	})
	return recent == nil && !p.volumes.FilesystemBehind(id) && p.checkSettled(id, false) == nil
}

func (p *Provider) growIfFull(id string, stats csiclient.Stats) {
	now := p.volumes.Bytes(p.ledger.Volume(id))
	if next := grownSize(p.volumes.Describe(id).AutoGrow, now, stats); next > now {
		p.log.WithField("volume", id).Info(fmt.Sprintf("The volume is filling up; growing it to %s", size.Format(next)))
		p.addJob(&record.Job{Kind: record.Job_GROW, VolumeIds: []string{id}, Bytes: next})
	}
}

// grownSize is the size that the rule gives a volume, in whole MiB. Running out of inodes counts as being full.
func grownSize(rule *record.AutoGrow, bytes int64, stats csiclient.Stats) int64 {
	full := func(u csiclient.Usage) bool {
		return u.Known() && float64(u.Used) >= float64(u.Used+u.Available)*float64(rule.GetAtPercent())/100
	}
	if rule == nil || !full(stats.Bytes) && !full(stats.Inodes) {
		return bytes
	}
	step := min(max(rule.GetByBytes(), bytes/100*int64(rule.GetByPercent()), 1), rule.GetLimitBytes())
	return max(bytes, min((bytes+step+mebibyte-1)/mebibyte, rule.GetLimitBytes()/mebibyte)*mebibyte)
}
