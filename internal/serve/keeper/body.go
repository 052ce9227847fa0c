package keeper

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strconv"
)

// position is a place in a chunked HTTP body, from which reading can go on.
type position struct {
	// Offset counts the connection's bytes, and Left those that remain of the chunk.
	Offset, Left int64
}

// received reads what the agent has sent, from an offset.
type received struct {
	spool  *spool
	offset int64
}

func (r *received) Read(p []byte) (int, error) {
	n, err := r.spool.readAt(p, r.offset)
	r.offset += int64(n)
	return n, err
}

// body decodes a chunked body. Unlike net/http's reader, it can say where it is, and start there again.
type body struct {
	source   *received
	buffered *bufio.Reader
	left     int64
}

func newBody(s *spool, from position) *body {
	source := &received{spool: s, offset: from.Offset}
	return &body{source: source, buffered: bufio.NewReader(source), left: from.Left}
}

// before is the position of the last n bytes of the last Read.
func (b *body) before(n int) position {
	return position{Offset: b.source.offset - int64(b.buffered.Buffered()+n), Left: b.left + int64(n)}
}

// Read never returns parts of two chunks.
func (b *body) Read(p []byte) (n int, err error) {
	for b.left == 0 {
		line, err := b.buffered.ReadSlice('\n')
		if err != nil {
			return 0, err
		}
		// The line that ends a chunk is empty.
		if digits, _, _ := bytes.Cut(bytes.TrimSpace(line), []byte(";")); len(digits) > 0 {
			size, err := strconv.ParseUint(string(digits), 16, 63)
			if err != nil {
				return 0, fmt.Errorf("%.20q is not the size of an HTTP chunk", digits)
			}
			if b.left = int64(size); size == 0 {
				return 0, io.EOF
			}
		}
	}
	n, err = b.buffered.Read(p[:min(int64(len(p)), b.left)])
	b.left -= int64(n)
	return n, err
}
