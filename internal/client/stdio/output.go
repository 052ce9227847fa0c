package stdio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"syscall"
)

const (
	// pipeBytes is the most that the task reads from the command at once.
	pipeBytes = 64 << 10
	// bulkReads is how many more reads a round has while the command writes fast. It bounds what the agent buffers.
	bulkReads = 127
)

// copyOutput copies one of the command's outputs, up to the mark that follows the command's end.
func copyOutput(c *channel, to io.Writer) error {
	output := markedWriter{to: to, mark: mark(c.tag, "end")}
	for ready, reads := 1, 0; !output.done; ready += 2 {
		if err := c.await(ready); err != nil {
			return err
		}
		if err := c.ask(fmt.Appendf(nil, "%s %d\n", c.name, reads)); err != nil {
			return err
		}
		size, err := copyRound(c, &output)
		if err != nil {
			return err
		}
		// A round with more reads lasts until the command has written that often, and no outage may fall in it.
		if reads = 0; size >= pipeBytes/2 {
			reads = bulkReads
		}
	}
	return nil
}

func copyRound(c *channel, output *markedWriter) (size int, err error) {
	round := markedWriter{to: output, mark: mark(c.tag, "round")}
	for !round.done && !output.done {
		if _, err := c.replies.Peek(1); err != nil {
			return size, c.cutShort(err)
		}
		data, _ := c.replies.Peek(c.replies.Buffered())
		used, err := round.take(data)
		if errors.Is(err, syscall.EPIPE) {
			return size, ErrOutputClosed
		} else if err != nil {
			return size, c.cutShort(err)
		}
		_, _ = c.replies.Discard(used) // They are in the buffer.
		size += used
	}
	return size, nil
}

// mark begins with a byte that text never has, so text is not held back as the possible start of one.
func mark(tag, kind string) []byte { return []byte("\xff" + tag + " " + kind) }

// markedWriter passes on all that comes before a mark. The mark's first byte occurs only once in it.
type markedWriter struct {
	to   io.Writer
	mark []byte
	// held is the start of what may be the mark.
	held []byte
	done bool
}

// take returns how much of data it has used, which is all unless the mark ends within it.
func (w *markedWriter) take(data []byte) (used int, err error) {
	if w.done {
		return 0, nil
	}
	used = len(data)
	if len(w.held) > 0 {
		data, w.held = append(w.held, data...), nil
	}
	if before, after, found := bytes.Cut(data, w.mark); found {
		data, used, w.done = before, used-len(after), true
	} else if i := bytes.LastIndexByte(data, w.mark[0]); i >= 0 && bytes.HasPrefix(w.mark, data[i:]) {
		data, w.held = data[:i], bytes.Clone(data[i:])
	}
	if len(data) > 0 {
		_, err = w.to.Write(data)
	}
	return used, err
}

// Write drops what follows the mark.
func (w *markedWriter) Write(data []byte) (int, error) {
	_, err := w.take(data)
	return len(data), err
}
