package cp

import (
	"time"

	"github.com/stowage/stowage/internal/base/size"
)

// meter counts the bytes that are written to it, and now and then says how many.
type meter struct {
	tell  func(doing string)
	bytes int64
	told  time.Time
}

func (m *meter) Write(p []byte) (int, error) {
	const mib = 1 << 20
	if m.bytes += int64(len(p)); m.bytes >= mib && time.Since(m.told) > 250*time.Millisecond {
		m.told = time.Now()
		m.tell("copying, with " + size.Format(m.bytes/mib*mib) + " done")
	}
	return len(p), nil
}
