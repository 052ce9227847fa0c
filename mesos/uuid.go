package mesos

import (
	"encoding/hex"

	"github.com/google/uuid"
)

// NewUUID returns a random UUID.
func NewUUID() *UUID {
	id := uuid.New()
	return &UUID{Value: id[:]}
}

// Valid reports whether Mesos can parse u. An agent aborts on one that it cannot.
func (u *UUID) Valid() bool {
	id, err := uuid.FromBytes(u.GetValue())
	return err == nil && id.Version() >= 1 && id.Version() <= 5
}

// Text is the lower-case dashed form, or plain hex for a value of the wrong length.
func (u *UUID) Text() string {
	id, err := uuid.FromBytes(u.GetValue())
	if err != nil {
		return hex.EncodeToString(u.GetValue())
	}
	return id.String()
}
