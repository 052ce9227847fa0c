package plugin

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"

	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A disk's label cannot be written while its filesystem is mounted. An identity that is set then goes into an
// amendment in the filesystem, which counts only while the label's record has the same Amendment key.
const amendmentAttribute blockdev.RootAttribute = "identity"

// Every amendment has this size, so that a new one replaces the last even on a full filesystem.
const amendmentBytes = 2048

// These keys are for records that could not be written to the label before the filesystem was mounted.
const (
	unlabelledAmendment = "unlabelled"
	damagedAmendment    = "damaged"
)

type amendment struct {
	Key      string `json:"key"`
	Identity []byte `json:"identity"`
}

func (a amendment) encode() ([]byte, error) {
	value, err := json.Marshal(a)
	return append(value, bytes.Repeat([]byte(" "), max(amendmentBytes-len(value), 0))...), err
}

// isMounted reports whether the disk's record is in a label that cannot be written now.
func (m disk) isMounted() bool {
	c, err := m.p.claimOf(*m.v)
	return err == nil && !m.v.Exposed && blockdev.MountedType(c.Name) != ""
}

func (m disk) setIdentity(ctx context.Context, identity []byte) error {
	if !m.isMounted() {
		m.v.Amendment = ""
		return m.p.saveIdentity(m.v, identity)
	}
	if m.v.Amendment == "" {
		return refused("someone else has mounted volume %s: unmount it first", m.v.ID)
	}
	device, err := m.open(ctx, blockdev.Shared)
	if err != nil {
		return err
	}
	defer device.Close()
	c, err := m.p.claimOf(*m.v)
	if err != nil {
		return err
	}
	value, err := amendment{m.v.Amendment, identity}.encode()
	if err != nil {
		return err
	}
	err = m.p.persist(func() error {
		err := amendmentAttribute.Write(device, m.v.Access, value)
		if err == nil {
			return durable.Remove(c.AmendmentFile())
		}
		// A filesystem that is read-only, full or failed must not keep its volume from being used or removed.
		m.p.config.Log.WithField("volume", m.v.ID).
			WithError(err).
			Warn("its identity is kept with its claim, and would not follow the disk to another host")
		return recordFile(c.AmendmentFile()).write(value)
	})
	if err != nil {
		return fmt.Errorf("%w: %w", errCommit, err)
	}
	return nil
}

// reserveAmendment takes the room for amendments in a new filesystem, before a tenant can.
func (m disk) reserveAmendment(device *os.File) {
	value, err := amendment{}.encode()
	if err == nil {
		err = amendmentAttribute.Write(device, m.v.Access, value)
	}
	if err != nil {
		m.p.config.Log.WithField("volume", m.v.ID).WithError(err).Debug("no room is kept for its identity")
	}
}

// allowAmendments gives the record an Amendment key. Call it before the filesystem is mounted, while the label can be
// written.
func (m disk) allowAmendments() error {
	if m.v.Amendment != "" || m.v.Exposed || m.v.unread != nil || m.isMounted() {
		return nil //nolint:nilerr // A record that cannot be read does not stop a mount.
	}
	m.v.Amendment = rand.Text()
	return m.p.save(*m.v)
}

// applyAmendment gives the volume the identity that was set while it was mounted, if one was.
func (m disk) applyAmendment(ctx context.Context) error {
	if m.v.Amendment == "" {
		return nil
	}
	device, err := m.open(ctx, blockdev.Shared)
	if err != nil {
		return err
	}
	defer device.Close()
	c, err := m.p.claimOf(*m.v)
	if err != nil {
		return err
	}
	inFilesystem := func() ([]byte, error) { return amendmentAttribute.Read(device, m.v.Access) }
	for _, read := range []func() ([]byte, error){recordFile(c.AmendmentFile()).read, inFilesystem} {
		var a amendment
		value, err := read()
		if value != nil {
			err = json.Unmarshal(value, &a)
		}
		if err != nil {
			return status.Errorf(codes.DataLoss, "cannot read the latest identity of volume %s: %v", m.v.ID, err)
		}
		if a.Key == m.v.Amendment {
			m.v.identity, m.v.IdentityLost = a.Identity, false
			break
		}
	}
	return nil
}
