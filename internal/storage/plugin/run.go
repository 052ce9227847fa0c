package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/stowage/stowage/internal/base/unixsock"
	"github.com/stowage/stowage/internal/storage/blockdev"
)

// Run opens a pool, and serves it on a socket until ctx ends. Without root, new volumes are plain directories.
func Run(ctx context.Context, socket string, config Config) error {
	config.Directories = config.Directories || os.Geteuid() != 0
	if err := CheckEnforcement(); err != nil && !config.Directories {
		return fmt.Errorf("cannot enforce sizes: %w; mend that, or pass --directories to do without", err)
	}
	p, err := Open(config)
	if err != nil {
		return err
	}
	defer p.Close()
	listener, err := unixsock.Listen(socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	return p.Serve(ctx, listener)
}

// CheckEnforcement says why this process cannot enforce sizes, if it cannot.
func CheckEnforcement() error {
	if os.Geteuid() != 0 {
		return errors.New("it takes root")
	}
	if err := blockdev.CheckLoops(); err != nil {
		return fmt.Errorf("loop devices are unusable: %w", err)
	}
	_, err := blockdev.FindTool("mkfs.ext4")
	return err
}
