package scheduler

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/scheduler/core"
	"github.com/stowage/stowage/internal/spec"
)

// growthLimit bounds one round with a host. A job that outlasts it goes on, and the next round finds its outcome.
const growthLimit = 2 * time.Minute

// grow brings a host's volumes up to their specs, and fills in their sizes.
func (s *scheduler) grow(ctx context.Context, g core.Growth) {
	ctx, cancel := context.WithTimeout(ctx, growthLimit)
	defer cancel()
	admin, err := s.Cluster.Admin(ctx, g.Host)
	var listed []node.Volume
	if err == nil {
		listed, err = admin.VolumesWithoutUse(ctx)
	}
	byKey := map[cluster.VolumeKey]node.Volume{}
	for _, v := range listed {
		byKey[cluster.VolumeKey{ProviderID: v.ProviderID, VolumeID: v.ID}] = v
	}
	for i := range g.Volumes {
		switch volume := &g.Volumes[i]; {
		case err != nil:
			volume.Err = fmt.Errorf("the scheduler needs the admin API of %s: %w", g.Host.Name, err)
		case byKey[volume.Key].Bytes == 0:
			volume.Err = fmt.Errorf("stowage serve on %s does not tell its size: it may be starting, or need an upgrade", g.Host.Name)
		default:
			volume.Err = growVolume(ctx, admin, volume, byKey[volume.Key])
		}
	}
}

func growVolume(ctx context.Context, admin *node.Client, volume *core.GrowingVolume, now node.Volume) error {
	volume.Bytes = now.Bytes
	if rule := ruleOf(volume.Rule); (rule == nil) != (now.AutoGrow == nil) || rule != nil && *rule != *now.AutoGrow {
		if err := admin.SetAutoGrow(ctx, node.AutoGrowRequest{ProviderID: now.ProviderID, ID: now.ID, Rule: rule}); err != nil {
			return err
		}
	}
	if volume.Wanted <= now.Bytes {
		return nil
	}
	job, err := admin.StartJob(ctx, node.JobRequest{
		ID: uuid.NewString(), Kind: node.Grow, ProviderID: now.ProviderID, VolumeIDs: []string{now.ID}, Bytes: volume.Wanted,
	})
	for err == nil && job.Ended.IsZero() {
		job, err = admin.AwaitJob(ctx, job.ID)
	}
	if err == nil && job.State != node.JobDone {
		err = errors.New(job.Message)
	}
	if err == nil {
		volume.Bytes = volume.Wanted
	}
	return err
}

func ruleOf(written *spec.AutoGrow) *node.AutoGrow {
	if written == nil {
		return nil
	}
	rule := written.WithDefaults()
	return &node.AutoGrow{
		AtPercent: int32(rule.At), ByPercent: int32(rule.By.Percent), ByBytes: int64(rule.By.Bytes), LimitBytes: int64(rule.Limit),
	}
}
