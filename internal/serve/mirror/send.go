package mirror

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

// Sender sends one volume to one target, pass by pass. It must be closed.
type Sender struct {
	// Device is true for a block device, which must be idle.
	Device bool
	// BytesPerSecond is 0 for no limit.
	BytesPerSecond int64
	// Progress is told how far the present pass has come.
	Progress func(doneBytes, totalBytes int64)

	// copied is when the last pass began, if it worked. Without it, all of the target is in doubt.
	copied *mark
}

func (s *Sender) Close() {
	s.copied.close()
	s.copied = nil
}

// pass is the sending end of one connection.
type pass struct {
	*Sender
	ctx   context.Context
	fail  context.CancelCauseFunc
	out   *meter
	parts *gob.Encoder
}

// errWhole ends a pass that has worked.
var errWhole = errors.New("the copy is whole")

// Send makes one pass, and closes the connection. When it has worked, what the target has is on its disk. If the
// source was idle, that is an exact copy.
func (s *Sender) Send(ctx context.Context, conn io.ReadWriteCloser, path string, idle bool) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	source, err := os.Open(path)
	if err != nil {
		return err
	}
	defer source.Close()
	p := &pass{Sender: s, ctx: ctx, fail: fail}
	p.out = &meter{ctx: ctx, to: conn, bytesPerSecond: s.BytesPerSecond, count: func(int) {}}
	p.parts = gob.NewEncoder(p.out)

	var began *mark
	if s.Device {
		go p.hear(conn, io.Discard)
		p.sendDevice(source)
	} else {
		began = p.sendFiles(conn, source, idle)
	}
	<-ctx.Done()
	s.Close()
	if err := context.Cause(ctx); !errors.Is(err, errWhole) {
		began.close()
		return err
	}
	s.copied = began
	return nil
}

// hear passes rsync's bytes on, and ends the pass with the receiver's outcome.
func (p *pass) hear(conn io.Reader, to io.Writer) {
	silence := time.AfterFunc(silenceLimit, func() {
		p.fail(fmt.Errorf("%w: the other end was silent for %s", ErrCut, silenceLimit))
	})
	defer silence.Stop()
	for replies := gob.NewDecoder(conn); p.ctx.Err() == nil; silence.Reset(silenceLimit) {
		var r reply
		switch err := replies.Decode(&r); {
		case err != nil:
			p.fail(fmt.Errorf("%w: %w", ErrCut, err))
		case r.Failure != "":
			p.fail(errors.New(r.Failure))
		case r.Ended:
			p.fail(errWhole)
		case len(r.Data) > 0:
			silence.Stop()
			_, _ = to.Write(r.Data) // rsync's exit says why it no longer reads.
		}
	}
}

// send waits after an error, since the receiver may have said why it hung up.
func (p *pass) send(next part) error {
	if err := p.parts.Encode(next); err != nil {
		p.failSoon(fmt.Errorf("%w: %w", ErrCut, err))
	}
	return context.Cause(p.ctx)
}

func (p *pass) failSoon(err error) {
	select {
	case <-p.ctx.Done():
	case <-time.After(lastWordLimit):
		p.fail(err)
	}
}

func (p *pass) sendFiles(conn io.Reader, top *os.File, idle bool) (began *mark) {
	server, err := serveFiles(top)
	if err != nil {
		p.fail(err)
		return nil
	}
	var pumping sync.WaitGroup
	defer pumping.Wait()
	defer server.close()
	go p.hear(conn, server.in)
	if !idle {
		// The new mark comes first, so that no change falls between the two.
		began, err = setMark(p.ctx, top)
	}
	var done, total int64
	if err == nil {
		total, err = p.copied.listChanges(p.ctx, top, p.send)
	}
	if err == nil {
		err = p.send(part{Last: true, Idle: idle})
	}
	if err != nil {
		p.fail(err)
		return began
	}
	p.out.count = func(bytes int) {
		done += int64(bytes)
		p.Progress(min(done, total), total)
	}
	pumping.Go(func() {
		if err := pump(p.out, server.out); err != nil {
			p.failSoon(fmt.Errorf("%w: %w", ErrCut, err))
		} else if err := server.outcome(idle); err != nil {
			p.failSoon(fmt.Errorf("on the source, %w", err))
		}
	})
	<-p.ctx.Done()
	return began
}

func (p *pass) sendDevice(device *os.File) {
	size, err := device.Seek(0, io.SeekEnd)
	buffer, zeros := make([]byte, chunkBytes), make([]byte, chunkBytes)
	for at := int64(0); at < size && err == nil; at += chunkBytes {
		next := part{Data: buffer[:min(chunkBytes, size-at)]}
		if _, err = device.ReadAt(next.Data, at); err != nil {
			break
		}
		if bytes.Equal(next.Data, zeros[:len(next.Data)]) {
			next = part{Zeros: len(next.Data)}
		}
		err = p.send(next)
		p.Progress(min(at+chunkBytes, size), size)
	}
	if err == nil {
		err = p.send(part{Last: true, Idle: true})
	}
	if err != nil {
		p.fail(err)
	}
}
