package device

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/storage/lvm"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	probePatience = 5 * time.Second
	probesAtOnce  = 16
)

var errNoAnswer = errors.New("the device does not answer")

// depth is how closely a device is examined.
type depth int

const (
	// unopened is for a device that is in use, or whose bytes are a tenant's.
	unopened depth = iota
	labelOnly
	thorough
)

// result is what a probe found. With an error, the content is unknown.
type result struct {
	depth   depth
	content blockdev.Content
	// label is read only at the depth labelOnly.
	label claim.Label
	// locked means that something holds the device exclusively.
	locked       bool
	ident, fault string
	err          error
}

// attempt is one probe. A device has at most one that is unfinished, however long that hangs.
type attempt struct {
	key      string
	deadline time.Time
	done     chan struct{}
	result   result
}

func (a *attempt) finished() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

// scanner takes the inventory. It is not safe for concurrent use.
type scanner struct {
	system
	probe    func(context.Context, found, depth) result
	patience time.Duration
	// late is called when a probe ends after its scan has given up on it.
	late     func()
	attempts map[string]*attempt
}

// scan lists the devices. It probes those that are new, and those that stale names.
func (s *scanner) scan(ctx context.Context, claims []claim.Claim, stale func(name string) bool) ([]*found, error) {
	devices, err := s.list()
	if err != nil {
		return nil, err
	}
	relations := relate(devices, claims)
	attempts := make([]*attempt, len(devices))
	var group errgroup.Group
	group.SetLimit(probesAtOnce)
	for i, d := range devices {
		how := relations.depth(d)
		key, last := fmt.Sprint(d.key(), " ", how), s.attempts[d.Name]
		group.Go(func() error {
			attempts[i] = last
			if last == nil || last.key != key || last.finished() && (stale(d.Name) || stale(d.Parent)) {
				attempts[i] = s.begin(ctx, *d, how, key)
			}
			d.probe = attempts[i].await()
			return nil
		})
	}
	_ = group.Wait()
	s.attempts = map[string]*attempt{}
	for i, d := range devices {
		s.attempts[d.Name] = attempts[i]
		d.absorb()
	}
	return devices, ctx.Err()
}

func (s *scanner) begin(ctx context.Context, d found, how depth, key string) *attempt {
	a := &attempt{key: key, deadline: time.Now().Add(s.patience), done: make(chan struct{})}
	go func() {
		a.result = s.probe(ctx, d, how)
		close(a.done)
		if time.Now().After(a.deadline) {
			s.late()
		}
	}()
	return a
}

func (a *attempt) await() result {
	select {
	case <-a.done:
	case <-time.After(time.Until(a.deadline)):
	}
	if a.finished() {
		return a.result
	}
	return result{err: errNoAnswer}
}

// absorb lets a probe's findings replace udev's, which may be older.
func (d *found) absorb() {
	d.Ident, d.Fault, d.Refreshed = d.probe.ident, d.probe.fault, time.Now()
	if d.probe.depth == thorough && d.probe.err == nil {
		d.Filesystem, d.UUID, d.label = d.probe.content.Type, d.probe.content.UUID, d.probe.content.Label
	}
}

// probeDevice reads a real device, and writes nothing.
func probeDevice(ctx context.Context, d found, how depth) (r result) {
	r.depth = how
	r.ident, r.fault = enclosureLights(d.sysDir)
	if how == unopened {
		return r
	}
	if r.err = checkBacking(d); r.err != nil {
		return r
	}
	f, err := d.open(blockdev.Shared)
	if err != nil {
		r.err = err
		return r
	}
	defer f.Close()
	if how == labelOnly {
		r.label, r.err = claim.ReadLabel(f)
		r.content.Claim = r.label.Token
		return r
	}
	if d.Size < blockdev.MiB {
		r.content.Signature, r.err = blockdev.ReadSignature(ctx, f)
		return r
	}
	// Test for a lock only on a blank device. The test takes a lock itself, which could make someone's mount fail.
	if r.content, r.err = blockdev.Probe(ctx, f); r.err == nil && r.content.Empty() && r.content.Claim == "" {
		fd, err := unix.Open(d.Path, unix.O_RDONLY|unix.O_EXCL|unix.O_CLOEXEC, 0)
		if r.locked = errors.Is(err, unix.EBUSY); err == nil {
			unix.Close(fd)
		}
	}
	return r
}

// open opens the device that the scan saw, and no other that has taken its name since.
func (d *found) open(access blockdev.Access) (*os.File, error) {
	identity := d.ID
	if !d.isWhole() {
		identity = ""
		if blockdev.Attribute(d.sysDir+"/..", "diskseq") != d.sequence {
			return nil, blockdev.ErrMissing
		}
	}
	return blockdev.Open(d.Name, identity, d.Size, access)
}

func (d *found) isWhole() bool { return d.Type != "part" || strings.HasPrefix(d.Name, "dm-") }

// checkBacking catches a loop device that reads as zeros only because its file is gone or cut short.
func checkBacking(d found) error {
	if d.backing == "" {
		return nil
	}
	info, err := os.Stat(d.backing)
	if err == nil && info.Mode().IsRegular() && info.Size() < d.Size {
		err = fmt.Errorf("%s is shorter than the device", d.backing)
	}
	return err
}

// relations is how the devices of one scan stand to each other and to the claims.
type relations struct {
	byName map[string]*found
	byID   map[string][]*found
	claims map[string]claim.Claim
}

func relate(devices []*found, claims []claim.Claim) relations {
	r := relations{map[string]*found{}, map[string][]*found{}, map[string]claim.Claim{}}
	for _, d := range devices {
		r.byName[d.Name] = d
		if d.ID != "" {
			r.byID[d.ID] = append(r.byID[d.ID], d)
		}
	}
	for _, c := range claims {
		r.claims[c.DeviceID] = c
	}
	return r
}

func (r relations) hasRawVolume(id string) bool {
	for _, c := range r.claims {
		if c.VolumeID == id {
			return true
		}
	}
	return false
}

// owner says whose bytes a device is made of, if they are Stowage's or a tenant's.
func (r relations) owner(d *found) string {
	if strings.HasSuffix(d.backing, claim.ImageSuffix) || lvm.IsOurDevice(d.mapped) {
		return "a Stowage volume"
	}
	for _, name := range d.below {
		if lower := r.byName[name]; lower != nil {
			if _, claimed := r.claims[lower.ID]; claimed {
				return "the claimed device " + name
			} else if owner := r.owner(lower); owner != "" {
				return owner
			}
		}
	}
	return ""
}

func (r relations) depth(d *found) depth {
	if _, claimed := r.claims[d.ID]; claimed || d.mayBeLeftOver && r.owner(d) == "" {
		return labelOnly
	}
	// Opening a drive with removable media may close its tray, and a network device may block for ever.
	if len(d.uses) > 0 || r.owner(d) != "" || d.Type == "rom" || notDisks.MatchString(d.Name) ||
		slices.Contains([]string{"offline", "dead"}, d.Health) {
		return unopened
	}
	return thorough
}
