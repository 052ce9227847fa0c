package mirror

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
)

const (
	chunkBytes = 256 << 10
	// The receiver sends a reply at each heartbeat, and the sender gives up on one that is silent for longer.
	heartbeat, silenceLimit = 5 * time.Second, time.Minute
	// lastWordLimit is how long an end that has finished waits for the other.
	lastWordLimit = 5 * time.Second
)

// ErrCut means that a pass ended with its connection. Another may work.
var ErrCut = errors.New("the connection was cut")

// part is what a sender sends, as gob. After the last part of a directory's pass come rsync's own bytes.
type part struct {
	// Changed are entries of the directory Dir, which is a list of names below the volume's top.
	Dir     []string
	Changed []entry

	// A device has Data next, or else Zeros zero bytes.
	Data  []byte
	Zeros int

	Last bool
	// Idle, in the last part, says that nothing writes to the source. No file may then be missed.
	Idle bool
}

type entry struct {
	Name string
	// Modified is the file's mtime, in seconds.
	Modified int64
}

// reply is what a receiver sends, as gob: rsync's bytes, a heartbeat, or the outcome.
type reply struct {
	Data    []byte
	Ended   bool
	Failure string
}

// meter counts the bytes that are written, and keeps them below a rate unless that is 0.
type meter struct {
	ctx            context.Context
	to             io.Writer
	bytesPerSecond int64
	count          func(bytes int)
	due            time.Time
}

func (m *meter) Write(data []byte) (written int, _ error) {
	for len(data) > 0 {
		piece := data
		if m.bytesPerSecond > 0 {
			piece = data[:min(int64(len(data)), m.bytesPerSecond/10+1)]
			if err := m.pace(len(piece)); err != nil {
				return written, err
			}
		}
		n, err := m.to.Write(piece)
		m.count(n)
		if written, data = written+n, data[n:]; err != nil {
			return written, err
		}
	}
	return written, nil
}

// pace makes up for sleeps that ran late, but lets no long pause earn a burst.
func (m *meter) pace(bytes int) error {
	if earliest := time.Now().Add(-100 * time.Millisecond); m.due.Before(earliest) {
		m.due = earliest
	}
	m.due = m.due.Add(time.Duration(bytes) * time.Second / time.Duration(m.bytesPerSecond))
	return backoff.Sleep(m.ctx, time.Until(m.due))
}

// pump copies in large pieces, whatever else its ends can do.
func pump(to io.Writer, from io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, chunkBytes))
	return err
}
