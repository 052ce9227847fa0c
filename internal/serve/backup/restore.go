package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/base/erase"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/serve/restic"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/provider"
)

// nearlyFull is the room below which a restore that failed is taken to have run out of it.
const nearlyFull = 16 << 20

// restoreOrder is the part of a restore's details for one volume.
type restoreOrder struct {
	Policy backupapi.Key    `json:"policy"`
	Backup backupapi.Backup `json:"backup"`
}

// Restore begins a job that makes volumes from backups. Each gets the role that its backup names.
func (m *Manager) Restore(ctx context.Context, request backupapi.RestoreRequest) (none node.Job, err error) {
	job := &record.Job{Id: request.ID, Kind: record.Job_FILL, Purpose: string(backupapi.RestoreJob)}
	var orders []restoreOrder
	for _, v := range request.Volumes {
		b, err := m.find(ctx, v.Policy, v.BackupID)
		if err != nil {
			return none, err
		}
		subject := &record.Subject{
			Name: v.Name, Role: b.Role, Principal: request.Principal, Profile: v.Profile, Bytes: v.Bytes,
			Class: &record.Class{Capability: &mesos.VolumeCapability{}},
		}
		if b.Block {
			if v.Bytes < b.Size {
				return none, fmt.Errorf("the backup is of a block device, so it needs all of %s", size.Format(b.Size))
			}
			subject.Class.Capability.AccessType = &mesos.VolumeCapability_Block{Block: &mesos.VolumeCapability_BlockVolume{}}
		}
		if v.Heir {
			subject.Lineage = b.Lineage
		}
		job.Subjects, orders = append(job.Subjects, subject), append(orders, restoreOrder{v.Policy, b})
	}
	if job.Details, err = json.Marshal(orders); err != nil {
		return none, err
	}
	return m.providers.StartJob(ctx, request.ProviderID, job)
}

// Fill is the transfer of a restore's job. After a crash it begins again.
func (m *Manager) Fill(ctx context.Context, t provider.Transfer) (string, error) {
	var orders []restoreOrder
	if err := json.Unmarshal(t.Job.GetDetails(), &orders); err != nil {
		return "", err
	}
	var before, total int64
	for _, order := range orders {
		total += order.Backup.Bytes
	}
	var sources []string
	for i, order := range orders {
		b := order.Backup
		_, repository, err := m.repositoryOf(ctx, order.Policy)
		if err != nil {
			return "", err
		}
		progress := func(done, _ int64) { t.Progress(before+done, total) }
		if b.Block {
			err = fillDevice(ctx, repository, b, t.Paths[i], progress)
		} else {
			err = m.fillFiles(ctx, repository, b, t.Paths[i], progress)
		}
		if err != nil {
			return "", err
		}
		before, sources = before+b.Bytes, append(sources, b.Volume+"@"+b.ShortID())
	}
	t.Progress(total, total)
	return "from " + strings.Join(sources, ", "), nil
}

func fillDevice(ctx context.Context, repository *restic.Repository, b backupapi.Backup, path string, progress restic.Progress) error {
	device, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	counted := &countingWriter{to: device, progress: progress}
	err = repository.Dump(ctx, b.ID, b.Path, counted)
	return errors.Join(cmp.Or(counted.err, err), device.Close())
}

type countingWriter struct {
	to       io.Writer
	written  int64
	err      error
	progress restic.Progress
}

func (w *countingWriter) Write(data []byte) (n int, _ error) {
	n, w.err = w.to.Write(data)
	w.written += int64(n)
	w.progress(w.written, 0)
	return n, w.err
}

func (m *Manager) fillFiles(
	ctx context.Context, repository *restic.Repository, b backupapi.Backup, path string, progress restic.Progress,
) error {
	root, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	top, err := os.Open(root)
	if err != nil {
		return err
	}
	defer top.Close()
	// This also removes lost+found, which the backup has if its volume had.
	if err := erase.Contents(ctx, top); err != nil {
		return err
	}
	extras, err := os.CreateTemp(m.dir, "extras")
	if err != nil {
		return err
	}
	defer extras.Close()
	if err := os.Remove(extras.Name()); err != nil {
		return err
	}
	both, joint := errgroup.WithContext(ctx)
	both.Go(func() error { return repository.Restore(joint, b.ID, b.Path, root, progress) })
	both.Go(func() error { return repository.Dump(joint, b.ID, "/"+extrasFile, extras) })
	if err := both.Wait(); err != nil {
		var room unix.Statfs_t
		if unix.Statfs(root, &room) == nil && (int64(room.Bavail)*room.Bsize < nearlyFull || room.Files > 0 && room.Ffree == 0) { //nolint:gosec // No volume has 2^63 blocks.
			return fmt.Errorf("%w; if the new volume is too small, give a larger --size", err)
		}
		return err
	}
	if _, err := extras.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return mendExtras(ctx, root, extras)
}
