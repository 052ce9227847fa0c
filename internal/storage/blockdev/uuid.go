package blockdev

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"

	"github.com/google/uuid"
)

// RenewUUID durably gives the copy of a filesystem a UUID of its own. Nothing may have it mounted.
func RenewUUID(ctx context.Context, device *os.File, fsType string) error {
	// Replay the log first: the tools refuse one that is dirty, or its replay would bring the old UUID back.
	root, err := openRoot(device, fsType, false, besideOriginal(fsType)...)
	if err != nil {
		return err
	}
	root.Close()
	if err := awaitUnmount(ctx, device); err != nil {
		return err
	}
	id := uuid.NewString()
	var said string
	if fsType == XFS {
		said, err = runTool(ctx, device, "xfs_db", "-x", "-c", "uuid "+id)
	} else {
		said, err = setExt4UUID(ctx, device, id)
	}
	if err != nil {
		return err
	}
	if err := device.Sync(); err != nil {
		return err
	}
	// xfs_db exits with 0 even when it refuses.
	signature, err := ReadSignature(ctx, device)
	if err == nil && signature.UUID != id {
		err = fmt.Errorf("the UUID of %s did not change: %s", device.Name(), said)
	}
	return err
}

func setExt4UUID(ctx context.Context, device *os.File, id string) (said string, err error) {
	const readOnlyFeatures, metadataChecksums = 1024 + 0x64, 0x400
	var features [4]byte
	if _, err := device.ReadAt(features[:], readOnlyFeatures); err != nil {
		return "", err
	}
	args := []string{"-U", id}
	if binary.LittleEndian.Uint32(features[:])&metadataChecksums != 0 {
		// With the seed kept apart from the UUID, no checksum has to be rewritten.
		args = append(args, "-O", "metadata_csum_seed")
	}
	return runTool(ctx, device, "tune2fs", args...)
}

// besideOriginal returns the flags with which a copy mounts while it has the UUID of a mounted filesystem.
func besideOriginal(fsType string) []string {
	if fsType == XFS {
		return []string{"nouuid"}
	}
	return nil
}
