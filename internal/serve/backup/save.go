package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/serve/restic"
	"github.com/stowage/stowage/provider"
)

// Save is the transfer of a backup's job.
func (m *Manager) Save(ctx context.Context, t provider.Transfer) (string, error) {
	order, _ := backupOrderOf(t.Job)
	policy, repository, err := m.repositoryOf(ctx, order.Policy)
	if err != nil {
		return "", err
	}
	if policy.Spec.Repository != order.Repository {
		return "", errors.New("the policy got another repository meanwhile")
	}
	m.mu.Lock()
	members, opened := m.state.Members[policy.Role], m.state.Policies[order.Policy.String()].RepositoryID != ""
	m.mu.Unlock()
	if !opened {
		if _, err := m.OpenRepository(ctx, backupapi.OpenRequest{Policy: policy, Create: true}); err != nil {
			return "", err
		}
	}
	var remarks []string
	var before int64
	for i, s := range t.Job.GetSubjects() {
		b := backupapi.Backup{
			Volume: s.GetName(), Role: s.GetRole(), Lineage: s.GetLineage(), Policy: policy.Spec.Name, Job: t.Job.GetId(),
			Profile: s.GetProfile(), Size: s.GetBytes(), Block: s.GetClass().IsBlock(),
			Service: members.Volumes[s.GetName()].Service,
		}
		if named := s.GetNamedUnixNanos(); named != 0 {
			b.Named = time.Unix(0, named)
		}
		progress := func(done, total int64) { t.Progress(before+done, before+total) }
		var saved restic.Saved
		if b.Block {
			saved, err = saveDevice(ctx, repository, b, t.Paths[i], progress)
		} else {
			saved, err = m.saveFiles(ctx, repository, b, t.Paths[i], members.Specs[b.Service], progress)
		}
		if err = errors.Join(err, context.Cause(ctx)); err != nil {
			return "", m.failed(order.Policy, saved.ID, err)
		}
		before += saved.Bytes
		remarks = append(remarks, fmt.Sprintf("%s@%.8s (%s, %s new)",
			b.Volume, saved.ID, size.Format(saved.Bytes), size.Format(saved.Added)))
	}
	return strings.Join(remarks, ", "), nil
}

// failed has a snapshot removed that restic saved all the same.
func (m *Manager) failed(key backupapi.Key, snapshotID string, err error) error {
	if errors.Is(err, restic.ErrMissing) {
		err = fmt.Errorf("%w, though there was one: mount it again, or apply the policy again to make a new one", err)
	}
	if snapshotID == "" {
		return err
	}
	return errors.Join(err, m.update(key, func(s *policyState) { s.Spoiled, s.PruneDue = append(s.Spoiled, snapshotID), true }))
}

func saveDevice(
	ctx context.Context, repository *restic.Repository, b backupapi.Backup, path string, progress restic.Progress,
) (restic.Saved, error) {
	device, err := os.Open(path)
	if err != nil {
		return restic.Saved{}, err
	}
	defer device.Close()
	b.Path = "/" + dataDir + ".img"
	source := restic.Source{Stream: device, Paths: []string{b.Path}, Tags: tagsOf(b)}
	return repository.Backup(ctx, source, func(done, _ int64) { progress(done, b.Size) })
}

// saveFiles shows restic each copy of a volume at the same path, through a link, so that it reads only what has changed.
func (m *Manager) saveFiles(
	ctx context.Context, repository *restic.Repository, b backupapi.Backup, path, specText string, progress restic.Progress,
) (none restic.Saved, _ error) {
	root, err := filepath.EvalSymlinks(path)
	if err != nil {
		return none, err
	}
	if err := refuseMountsBelow(root); err != nil {
		return none, err
	}
	dir := filepath.Join(m.dir, "work", b.Policy+"."+filepath.Base(b.Lineage))
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(filepath.Join(dir, metaDir), 0o700)); err != nil {
		return none, err
	}
	defer os.RemoveAll(dir)
	if err := os.Symlink(filepath.Dir(root), filepath.Join(dir, dataDir)); err != nil {
		return none, err
	}
	if b.Service != "" {
		if err := os.WriteFile(filepath.Join(dir, specFile), []byte(specText), 0o600); err != nil {
			return none, err
		}
	}
	extras, err := os.Create(filepath.Join(dir, extrasFile))
	if err != nil {
		return none, err
	}
	if err := errors.Join(listExtras(ctx, root, extras), extras.Close()); err != nil {
		return none, err
	}
	data := filepath.Join(dataDir, filepath.Base(root))
	b.Path = "/" + data
	return repository.Backup(ctx, restic.Source{Dir: dir, Paths: []string{metaDir, data}, Tags: tagsOf(b)}, progress)
}

// refuseMountsBelow is needed because restic would enter a bind mount from the volume's own filesystem.
func refuseMountsBelow(root string) error {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(root))
	for _, mount := range mounts {
		if inside, below := strings.CutPrefix(mount.Mountpoint, root+"/"); below {
			return fmt.Errorf("something is mounted at %.300q in the volume: unmount it first", inside)
		}
	}
	return err
}
