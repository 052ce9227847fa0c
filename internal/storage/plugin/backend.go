package plugin

import (
	"context"
	"os"
)

// Backend is one kind of storage, bound to one volume or snapshot. The plugin keeps the records, the turns and the
// account of each pool, and a Backend does the work on the data.
//
// Every method may be repeated, also after a kill half-way through any other. What a Backend cannot do, it refuses
// with FAILED_PRECONDITION before it changes anything.
type Backend interface {
	// allocate makes the storage. For a copy, it makes only what copyTo needs.
	allocate() error
	// publish also completes a growth, if nothing else has the volume mounted.
	publish(ctx context.Context, at publication) error
	unpublish(ctx context.Context, target string) error
	// erase destroys the data, unless the volume is in use.
	erase(ctx context.Context) error
	// empty destroys the data too, but leaves the volume as if it were new.
	empty(ctx context.Context) error
	// attachIdle gives a checker the volume's device, unless the volume is in use. It returns nil if there is none.
	attachIdle(ctx context.Context) (*os.File, error)
	// check says why the volume cannot be reached, if it cannot. Like isAt and thaw, it needs no turn.
	check() error
	isAt(path string) bool
	// writeRecord and removeRecord are durable.
	writeRecord(record []byte) error
	removeRecord() error

	// prepareGrowth changes the volume's record, which is yet to be saved, for a larger size.
	prepareGrowth() error
	// grow durably gives the storage the size in the record. If it fails for lack of room, the storage is as it was.
	grow() error
	// fit makes the device and the filesystem of a published volume fill its storage.
	fit(ctx context.Context) error

	// openOriginal readies the volume or snapshot to be copied.
	openOriginal(ctx context.Context) (original, error)
	// seal makes a copy durable. It gives a clone all of its storage, and a filesystem UUID of its own.
	seal(ctx context.Context) error
	// thaw ends a freeze that a killed plugin left behind.
	thaw()
}

// original is a volume or snapshot that is open to be copied.
type original interface {
	// isLive reports whether a tenant has the device, and so may notice a pause.
	isLive() bool
	// filesystem is the root of the mounted filesystem, or nil. A freeze of it keeps the original from changing.
	filesystem() *os.File
	// isAtomic reports whether copyTo captures one instant by itself, while writers wait.
	isAtomic(to *volume) bool
	// headStart does as much of copyTo as it can while the tenant runs, to shorten the pause.
	headStart(ctx context.Context, to *volume) error
	// copyTo fills an allocated volume or snapshot of the same kind.
	copyTo(ctx context.Context, to *volume) error
	// checkUnchanged fails if an original that cannot be frozen may have changed since it was opened.
	checkUnchanged(ctx context.Context) error
	close()
}

func (p *Plugin) backend(v *volume) Backend {
	switch v.Kind {
	case directoryKind:
		return directory{shelved{p, v}}
	case diskKind:
		return disk{p, v}
	case logicalKind:
		return logical{p, v}
	}
	return image{shelved{p, v}}
}
