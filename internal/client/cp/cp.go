// Package cp copies files into and out of a volume, as a tar stream. The volume's end is a shell script: it runs beside
// the task that has the volume, or else as a task of its own.
//
// Each end unpacks into a new directory, and only when all has arrived moves it into place. That move never follows a link.
package cp

import (
	"bytes"
	"cmp"
	"context"
	_ "embed" // for the script
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/stdio"
	"github.com/stowage/stowage/internal/client/volumes"
)

//go:embed volume.sh
var volumeScript string

const (
	// undoLimit is how long the script gets to remove a copy that was cut short.
	undoLimit      = 15 * time.Second
	complaintBytes = 2 << 10
)

// Copier copies between this machine and the role's volumes.
type Copier struct {
	Volumes *volumes.Client
	Where   volumes.Where
	// User may be empty.
	User string
}

// Summary is what a copy has carried.
type Summary struct {
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
	// Skipped lists the sockets, pipes and devices.
	Skipped []string `json:"skipped,omitempty"`
}

// Copy takes its operands as cp -r does. One of them is NAME:PATH. starting limits the wait until the copy begins.
func (c Copier) Copy(ctx, starting context.Context, source, destination string) (Summary, error) {
	from, out := parseRemote(source)
	to, in := parseRemote(destination)
	switch {
	case source == "" || destination == "":
		return Summary{}, errors.New("a path is empty: write . for the current directory")
	case source == "-" || destination == "-":
		return Summary{}, errors.New("cp takes no standard input or output: use stowage run or stowage exec, with cat or tar")
	case in && out:
		return Summary{}, errors.New("one side must be on this machine: write a local path that has a colon as ./PATH, " +
			"and copy between volumes with stowage run or stowage volume clone")
	case in:
		return c.copyIn(ctx, starting, source, to)
	case out:
		return c.copyOut(ctx, starting, from, destination)
	default:
		return Summary{}, errors.New("one side must be VOLUME:PATH or MEMBER:PATH")
	}
}

// nameOfCopy is the name that a source gets inside a directory, or "" if its contents are meant.
func nameOfCopy(source string) string {
	if name := path.Base(source); name != "." && name != ".." && name != "/" {
		return name
	}
	return ""
}

func (c Copier) copyIn(ctx, starting context.Context, source string, to remote) (summary Summary, _ error) {
	info, err := os.Stat(source)
	if err != nil {
		return summary, err
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return summary, fmt.Errorf("%s is neither a file nor a directory", source)
	}
	place, err := c.locate(starting, to)
	if err != nil {
		return summary, err
	}
	archive, writer := io.Pipe()
	// Whatever goes wrong here, the stream ends well but without its last entry, so that the script clears up.
	running, kill := context.WithCancel(context.WithoutCancel(ctx))
	defer kill()
	defer context.AfterFunc(ctx, func() {
		_ = writer.Close()
		time.AfterFunc(undoLimit, kill)
	})()
	packed := make(chan error, 1)
	go func() {
		packed <- pack(io.MultiWriter(writer, &meter{tell: c.Volumes.Progress}), source, &summary)
		_ = writer.Close()
	}()
	err = c.runScript(running, starting, place, stdio.Streams{Stdin: archive, Stdout: io.Discard}, "receive", nameOfCopy(source))
	_ = archive.Close()
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return summary, packErr
	}
	if err != nil {
		return summary, cmp.Or(ctx.Err(), err)
	}
	return summary, nil
}

func (c Copier) copyOut(ctx, starting context.Context, from remote, destination string) (summary Summary, err error) {
	place, err := c.locate(starting, from)
	if err != nil {
		return summary, err
	}
	target, err := openTarget(destination, nameOfCopy(from.path))
	if err != nil {
		return summary, err
	}
	defer func() { err = errors.Join(err, target.close()) }()
	archive, writer := io.Pipe()
	unpacked := make(chan error, 1)
	go func() {
		err := target.unpack(io.TeeReader(archive, &meter{tell: c.Volumes.Progress}), &summary)
		if err == nil {
			_, err = io.Copy(io.Discard, archive)
		}
		unpacked <- err
		archive.CloseWithError(err)
	}()
	err = c.runScript(ctx, starting, place, stdio.Streams{Stdout: writer}, "send")
	writer.CloseWithError(err)
	if err = cmp.Or(<-unpacked, err); err != nil {
		return summary, cmp.Or(ctx.Err(), err)
	}
	return summary, target.commit()
}

func (c Copier) runScript(ctx, starting context.Context, at place, streams stdio.Streams, verb string, args ...string) error {
	var complaints tail
	streams.Stderr = &complaints
	status, err := c.runAt(ctx, starting, at, streams, verb, args)
	if err == nil && status != 0 {
		err = fmt.Errorf("in the volume %s: %s", at.volume, cmp.Or(complaints.String(), fmt.Sprint("status ", status)))
	}
	return err
}

// runAt looks again if the volume is about to change hands. Until the script runs, the streams are untouched.
func (c Copier) runAt(ctx, starting context.Context, at place, streams stdio.Streams, verb string, args []string) (int, error) {
	for pause := (backoff.Delays{First: 50 * time.Millisecond, Limit: time.Second}); ; {
		way, err := c.wayTo(starting, at.volume)
		argv := append([]string{"/bin/sh", "-c", volumeScript, "cp", verb, way.mount, at.path}, args...)
		status := 0
		switch {
		case err != nil:
		case way.task != nil:
			c.Volumes.Progress("")
			return way.task.Exec(ctx, argv, streams)
		default:
			status, err = c.Volumes.Run(ctx, starting, volumes.Program{
				Argv: argv, Mounts: []volumes.Mount{{Volume: at.volume, Path: way.mount}}, Where: c.Where, User: way.user,
				CPUs: 0.1, MemBytes: 128 << 20, Streams: streams,
			})
		}
		if !errors.Is(err, volumes.ErrInUse) {
			return status, err
		}
		c.Volumes.Progress("waiting, because " + err.Error())
		if err := pause.Wait(starting); err != nil {
			return 0, err
		}
	}
}

// tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-complaintBytes):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(bytes.TrimSpace(t.text))
}

// remote is NAME:PATH.
type remote struct{ name, path string }

func parseRemote(operand string) (remote, bool) {
	name, inside, found := strings.Cut(operand, ":")
	return remote{name, inside}, found && name != "" && !strings.ContainsRune(name, filepath.Separator)
}
