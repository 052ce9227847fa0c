package worker

import (
	"context"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/provider"
)

// transfer does the long part of a job that reads or fills volumes, by the function that d.transfers has for its purpose.
func (d *daemon) transfer(ctx context.Context, t provider.Transfer) (string, error) {
	work := d.transfers[t.Job.GetPurpose()]
	if work == nil {
		return "", fmt.Errorf("this version of Stowage has no job of the kind %q", t.Job.GetPurpose())
	}
	remark, err := work(ctx, t)
	if err != nil || t.Job.GetKind() != record.Job_FILL {
		return remark, err
	}
	for i, path := range t.Paths {
		if err := flush(path, t.Job.GetSubjects()[i].GetClass().IsBlock()); err != nil {
			return "", fmt.Errorf("cannot write the new volume out to its disk: %w", err)
		}
	}
	return remark, nil
}

func flush(path string, device bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if device {
		return file.Sync()
	}
	return unix.Syncfs(int(file.Fd()))
}
