package mirror

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// tick covers the coarsest clock of the filesystems below, so no later write shares a ctime with an earlier one.
	tick = 2 * time.Second
	// A write stamps its file first, and may go on for this long.
	longestWrite = 10 * time.Minute
	// A write to a file of up to this size is over within a tick.
	smallFileBytes = 64 << 10
	// maxWatches leaves most of the host's inotify watches to others.
	maxWatches = 4096
)

// These set a file's ctime from this host's clock at every change: also at a rename, and through a mapping.
var stampingFilesystems = []int64{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC}

// mark is the moment at which a pass began. It tells which paths may have had other contents since. Nil says all.
type mark struct {
	since  time.Time
	device uint64
	// clock fails a read once the clock has been set.
	clock int
	// renames is an inotify instance, or -1. It watches the directories up to lastWatch.
	renames, lastWatch int
	renamed            map[int]bool
}

// setMark returns nil where ctimes cannot be trusted.
func setMark(ctx context.Context, top *os.File) (_ *mark, err error) {
	var filesystem unix.Statfs_t
	if err := unix.Fstatfs(int(top.Fd()), &filesystem); err != nil || !slices.Contains(stampingFilesystems, filesystem.Type) {
		return nil, err
	}
	m := &mark{renames: -1, renamed: map[int]bool{}}
	if m.clock, err = unix.TimerfdCreate(unix.CLOCK_REALTIME, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			m.close()
		}
	}()
	never := unix.ItimerSpec{Value: unix.NsecToTimespec(math.MaxInt64 / 2)}
	if err := unix.TimerfdSettime(m.clock, unix.TFD_TIMER_ABSTIME|unix.TFD_TIMER_CANCEL_ON_SET, &never, nil); err != nil {
		return nil, err
	}
	m.since = time.Now().Add(-tick)
	// Without watches, more is compared.
	m.renames, _ = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err := (walker{enter: m.enter, visit: m.awaitWrites}).walk(ctx, top); err != nil {
		return nil, err
	}
	// A mapped page that is dirty takes more writes without a trace. Once it is clean, the next one stamps its file.
	if err := unix.Syncfs(int(top.Fd())); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *mark) close() {
	if m != nil {
		_, _ = unix.Close(m.clock), unix.Close(m.renames)
	}
}

func (m *mark) enter(dir *folder) {
	if dir.parent == nil {
		m.device = dir.stat.Dev
	}
	if m.lastWatch < maxWatches {
		m.lastWatch = max(m.lastWatch, m.watch(dir))
	}
}

// watch returns the directory's number, which is higher than all before if it had none, or -1.
func (m *mark) watch(dir *folder) int {
	number, _ := unix.InotifyAddWatch(m.renames, "/proc/self/fd/"+strconv.Itoa(dir.fd), unix.IN_MOVE_SELF)
	return number
}

// awaitWrites outwaits the writes that stamped their files before the mark. A seek for data needs the lock they hold.
func (m *mark) awaitWrites(dir *folder, files []file) error {
	for _, f := range files {
		if !f.regular() || f.stat.Size <= smallFileBytes || m.since.Sub(changed(&f.stat)) > longestWrite {
			continue
		}
		const flags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
		// A file that cannot be opened has been replaced, or is one that rsync cannot read either.
		if fd, err := unix.Openat(dir.fd, f.name, flags, 0); err == nil {
			_, _ = unix.Seek(fd, 0, unix.SEEK_DATA)
			_ = unix.Close(fd)
		}
	}
	return nil
}

func changed(stat *unix.Stat_t) time.Time { return time.Unix(stat.Ctim.Unix()) }

func (m *mark) stamped(stat *unix.Stat_t) bool {
	return m == nil || stat.Dev != m.device || !changed(stat).Before(m.since)
}

// catchUp reads what the kernel has noted. It reports whether the mark still holds.
func (m *mark) catchUp() bool {
	buffer := make([]byte, 64<<10)
	if _, err := unix.Read(m.clock, buffer); !errors.Is(err, unix.EAGAIN) {
		return false
	}
	for {
		n, err := unix.Read(m.renames, buffer)
		if err != nil {
			if !errors.Is(err, unix.EAGAIN) {
				m.lastWatch = 0
			}
			return true
		}
		// An event on a watched directory itself has no name, so all have one size.
		for event := range slices.Chunk(buffer[:n], unix.SizeofInotifyEvent) {
			if binary.NativeEndian.Uint32(event[4:])&unix.IN_Q_OVERFLOW != 0 {
				m.lastWatch = 0
			}
			m.renamed[int(binary.NativeEndian.Uint32(event))] = true
		}
	}
}

// mayHaveMoved reports whether another directory may have had this one's path. A rename stamps the directory and its
// parent, but none of its files. New entries in both look the same, and only a watch can tell the difference.
func (m *mark) mayHaveMoved(dir *folder) bool {
	switch {
	case m == nil || dir.parent == nil:
		return m == nil
	case dir.parent.moved:
		return true
	case !m.stamped(&dir.stat) || !m.stamped(&dir.parent.stat):
		return false
	}
	number := m.watch(dir)
	if number > m.lastWatch {
		_, _ = unix.InotifyRmWatch(m.renames, uint32(number)) //nolint:gosec // It is positive.
	}
	return number < 0 || number > m.lastWatch || m.renamed[number]
}

// listChanges sends the files that a pass since the mark may have copied wrongly, and returns the room that they take.
func (m *mark) listChanges(ctx context.Context, top *os.File, send func(part) error) (bytes int64, err error) {
	if m != nil && !m.catchUp() {
		m = nil
	}
	linkMoved := false
	list := func(wanted func(*folder, *file) bool) error {
		return walker{
			enter: func(dir *folder) { dir.moved = m.mayHaveMoved(dir) },
			visit: func(dir *folder, files []file) error {
				changes := part{Dir: dir.names}
				for _, f := range files {
					if wanted(dir, &f) {
						bytes += min(f.stat.Size, f.stat.Blocks*512)
						changes.Changed = append(changes.Changed, entry{f.name, f.stat.Mtim.Sec})
					}
				}
				if len(changes.Changed) == 0 {
					return nil
				}
				return send(changes)
			},
		}.walk(ctx, top)
	}
	err = list(func(dir *folder, f *file) bool {
		linkMoved = linkMoved || dir.moved && f.stat.Nlink > 1 && !m.stamped(&f.stat)
		return dir.moved || m.stamped(&f.stat)
	})
	if err == nil && linkMoved {
		// rsync reads a file by only one of its names, and that may have been the one that moved.
		err = list(func(_ *folder, f *file) bool { return f.stat.Nlink > 1 })
	}
	return bytes, err
}
