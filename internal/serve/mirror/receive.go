package mirror

import (
	"bufio"
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/base/backoff"
)

const lockPoll = 50 * time.Millisecond

// receiver is the receiving end of one connection.
type receiver struct {
	// in is read by the decoder, which takes no more from a buffered reader than it needs, and then for rsync.
	in    *bufio.Reader
	parts *gob.Decoder
	// hungUp is closed once nothing more comes. It is nil while nothing waits for that.
	hungUp chan struct{}

	mu      sync.Mutex
	replies *gob.Encoder
}

// Receive takes one pass into a directory or a device, and closes the connection. The sender is told the outcome.
// When it returns, nothing writes to the target.
func Receive(ctx context.Context, conn io.ReadWriteCloser, target string, device bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	r := &receiver{in: bufio.NewReader(conn), replies: gob.NewEncoder(conn)}
	r.parts = gob.NewDecoder(r.in)
	go func() {
		defer cancel()
		for backoff.Sleep(ctx, heartbeat) == nil {
			if r.reply(reply{}) != nil {
				return
			}
		}
	}()
	receive := r.receiveFiles
	if device {
		receive = r.receiveDevice
	}
	err := receive(ctx, cancel, target)
	if ctx.Err() != nil || errors.Is(err, ErrCut) {
		return ErrCut
	}
	outcome := reply{Ended: true}
	if err != nil {
		outcome.Failure = err.Error()
	}
	// To hang up on unread bytes could make the outcome get lost.
	defer time.AfterFunc(lastWordLimit, cancel).Stop()
	if r.hungUp == nil {
		r.forward(io.Discard, cancel)
	}
	_ = r.reply(outcome) // The sender repeats a pass of which it hears no end.
	<-r.hungUp
	return err
}

func (r *receiver) reply(next reply) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.replies.Encode(next)
}

// Write sends rsync's bytes.
func (r *receiver) Write(data []byte) (int, error) { return len(data), r.reply(reply{Data: data}) }

// forward passes on whatever else the sender sends, and ends the pass when it hangs up.
func (r *receiver) forward(to io.Writer, cancel func()) {
	r.hungUp = make(chan struct{})
	go func() {
		_, _ = pump(to, r.in), pump(io.Discard, r.in)
		cancel()
		close(r.hungUp)
	}()
}

// eachPart returns the last part, which it does not pass to take.
func (r *receiver) eachPart(take func(part) error) (part, error) {
	for {
		var next part
		if err := r.parts.Decode(&next); err != nil {
			return next, fmt.Errorf("%w: %w", ErrCut, err)
		} else if next.Last {
			return next, nil
		}
		if err := take(next); err != nil {
			return next, err
		}
	}
}

func (r *receiver) receiveFiles(ctx context.Context, cancel context.CancelFunc, target string) error {
	top, err := os.Open(target)
	if err != nil {
		return err
	}
	defer top.Close()
	// rsync inherits the lock, so the last processes of a killed worker have gone before a new one writes.
	for errors.Is(unix.Flock(int(top.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		if err := backoff.Sleep(ctx, lockPoll); err != nil {
			return err
		}
	}
	last, err := r.eachPart(func(changes part) error { return spoil(top, changes) })
	if err != nil {
		return err
	}
	client, err := fetchFiles(top)
	if err != nil {
		return err
	}
	defer client.close()
	defer context.AfterFunc(ctx, client.kill)()
	r.forward(client.in, cancel)
	go func() { _ = pump(r, client.out) }() // A connection that fails ends the pass.
	if err := client.outcome(last.Idle); err != nil {
		return err
	}
	return unix.Syncfs(int(top.Fd()))
}

func checkName(name string) error {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return fmt.Errorf("the source has listed %.80q, which is not a file's name", name)
	}
	return nil
}

// spoil makes rsync take files again. It is no error if the target does not have them.
func spoil(top *os.File, changes part) error {
	dir, err := openBelow(int(top.Fd()), ".")
	for _, name := range changes.Dir {
		if err != nil {
			break
		}
		above := dir
		if err = checkName(name); err == nil {
			dir, err = openBelow(above, name)
		}
		_ = unix.Close(above)
	}
	if err == nil {
		defer unix.Close(dir)
	}
	for i := 0; i < len(changes.Changed) && err == nil; i++ {
		err = spoilFile(dir, changes.Changed[i])
	}
	if err != nil && !gone(err) {
		return fmt.Errorf("in the directory %q: %w", "/"+path.Join(changes.Dir...), err)
	}
	return nil
}

func spoilFile(dir int, changed entry) error {
	if err := checkName(changed.Name); err != nil {
		return err
	}
	var stat unix.Stat_t
	switch err := unix.Fstatat(dir, changed.Name, &stat, unix.AT_SYMLINK_NOFOLLOW); {
	case gone(err):
		return nil
	case err != nil || stat.Mode&unix.S_IFMT == unix.S_IFDIR:
		return err
	case stat.Nlink > 1:
		// Its names may have parted at the source, and rsync would write both files into this one.
		return unix.Unlinkat(dir, changed.Name, 0)
	}
	// The data stays, for rsync to send only the difference. This time is far from the source's on any filesystem.
	other := unix.Timespec{Sec: 1 << 30}
	if changed.Modified > 1<<29 {
		other.Sec = 1 << 20
	}
	return unix.UtimesNanoAt(dir, changed.Name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, other}, unix.AT_SYMLINK_NOFOLLOW)
}

func (r *receiver) receiveDevice(_ context.Context, _ context.CancelFunc, target string) error {
	device, err := os.OpenFile(target, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer device.Close()
	size, err := device.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	var at int64
	buffer, zeros := make([]byte, chunkBytes), make([]byte, chunkBytes)
	_, err = r.eachPart(func(next part) error {
		data, blank := next.Data, len(next.Data) == 0
		if blank {
			data = zeros[:min(max(next.Zeros, 0), chunkBytes)]
		}
		from := at
		if at += int64(len(data)); at > size {
			return errors.New("the new device is smaller than the old one")
		}
		if blank {
			// Not every plugin makes a blank device, and one that does may keep it thin.
			if _, err := device.ReadAt(buffer[:len(data)], from); err != nil || bytes.Equal(buffer[:len(data)], data) {
				return err
			}
		}
		_, err := device.WriteAt(data, from)
		return err
	})
	if err != nil {
		return err
	}
	return device.Sync()
}
