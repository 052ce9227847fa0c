package mountdir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/durable"
)

// SetIdentity writes identities/ID: a big-endian CRC-32 of the identity, and then the identity.
func (d Dir) SetIdentity(id string, identity []byte) error {
	path := d.under("identities", id)
	if len(identity) == 0 {
		return durable.Remove(path)
	}
	if err := durable.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return durable.WriteFile(path,
		append(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(identity)), identity...), 0o600)
}

func (d Dir) Identity(id string) ([]byte, error) {
	path := d.under("identities", id)
	content, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case len(content) <= crc32.Size || binary.BigEndian.Uint32(content) != crc32.ChecksumIEEE(content[crc32.Size:]):
		return nil, fmt.Errorf("%s is %w", path, checkpoint.ErrDamaged)
	}
	return content[crc32.Size:], nil
}
