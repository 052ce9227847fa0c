package restic

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
)

// idsPerCall keeps a command line within the kernel's limit.
const idsPerCall = 5000

// Snapshot is one backup, as restic lists it.
type Snapshot struct {
	ID       string    `json:"id"`
	Time     time.Time `json:"time"`
	Hostname string    `json:"hostname"`
	Tags     []string  `json:"tags"`
	Summary  struct {
		Bytes int64 `json:"total_bytes_processed"`
	} `json:"summary"`
}

// Progress is told how many bytes are done, and of how many.
type Progress func(done, total int64)

func (r *Repository) decode(ctx context.Context, into any, args ...string) error {
	var output bytes.Buffer
	if err := r.once(ctx, call{args: args, stdout: &output}); err != nil {
		return err
	}
	if err := json.Unmarshal(output.Bytes(), into); err != nil {
		return fmt.Errorf("cannot read the output of restic %s: %w", args[0], err)
	}
	return nil
}

// ID opens the repository.
func (r *Repository) ID(ctx context.Context) (string, error) {
	return r.id(ctx, "cat", "config", "--no-lock")
}

// Init makes the repository, and returns its ID.
func (r *Repository) Init(ctx context.Context) (string, error) { return r.id(ctx, "init") }

func (r *Repository) id(ctx context.Context, args ...string) (string, error) {
	var config struct {
		ID string `json:"id"`
	}
	err := r.decode(ctx, &config, args...)
	return config.ID, err
}

// Snapshots lists those with a tag, oldest first. It takes no lock, so it works during a prune.
func (r *Repository) Snapshots(ctx context.Context, tag string) (snapshots []Snapshot, err error) {
	err = r.decode(ctx, &snapshots, "snapshots", "--no-lock", "--tag", tag)
	slices.SortStableFunc(snapshots, func(a, b Snapshot) int { return a.Time.Compare(b.Time) })
	return snapshots, err
}

// Source is what one snapshot holds: the Paths below Dir, or else all of Stream as the one file that Paths names.
type Source struct {
	Dir    string
	Paths  []string
	Stream *os.File
	Tags   []string
}

// Saved is a new snapshot.
type Saved struct {
	ID           string
	Bytes, Added int64
}

// Backup fails at the first file that it cannot read. An ID that comes with an error is that of a snapshot not to trust.
func (r *Repository) Backup(ctx context.Context, source Source, progress Progress) (saved Saved, err error) {
	args := []string{"backup", "--one-file-system"}
	for _, tag := range source.Tags {
		args = append(args, "--tag="+tag)
	}
	if source.Stream != nil {
		args = append(args, "--stdin", "--stdin-filename="+source.Paths[0])
	} else {
		args = append(append(args, "--"), source.Paths...)
	}
	err = r.run(ctx, call{args: args, dir: source.Dir, stdin: source.Stream, strict: true, onMessage: func(m message) {
		switch m.Type {
		case "status":
			progress(m.Read, m.Total)
		case "summary":
			saved = Saved{ID: m.SnapshotID, Bytes: m.Processed, Added: m.Added}
			progress(m.Processed, m.Processed)
		}
	}})
	if err == nil && saved.ID == "" {
		err = errors.New("restic backup ended without a snapshot")
	}
	return saved, err
}

// Restore writes what is in one directory of a snapshot into target.
func (r *Repository) Restore(ctx context.Context, id, dir, target string, progress Progress) error {
	return r.run(ctx, call{
		args: []string{"restore", "--sparse", "--target=" + target, id + ":" + dir}, strict: true,
		onMessage: func(m message) { progress(m.Restored, m.Total) },
	})
}

// Dump writes one file of a snapshot.
func (r *Repository) Dump(ctx context.Context, id, file string, to io.Writer) error {
	return r.run(ctx, call{args: []string{"dump", id, file}, stdout: to})
}

// Forget removes snapshots. Their data stays until Prune.
func (r *Repository) Forget(ctx context.Context, ids []string) error {
	for some := range slices.Chunk(ids, idsPerCall) {
		if err := r.run(ctx, call{args: append([]string{"forget"}, some...)}); err != nil {
			return err
		}
	}
	return nil
}

// Prune removes the data that no snapshot needs.
func (r *Repository) Prune(ctx context.Context) error {
	return r.run(ctx, call{args: []string{"prune"}})
}

// Check makes sure that every snapshot is whole. With readData it also reads and decrypts every byte.
func (r *Repository) Check(ctx context.Context, readData bool) error {
	return r.run(ctx, call{args: []string{"check", fmt.Sprint("--read-data=", readData)}})
}
