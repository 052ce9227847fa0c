package logs

import (
	"bytes"
	"context"
)

// tailChunk is the most that an agent returns for one read.
const tailChunk = 64 << 10

// readAt is cluster.SandboxFile's ReadAt.
type readAt func(ctx context.Context, offset, length uint64) (data []byte, size uint64, _ error)

// startOfTail finds where a file's last lines begin, not counting those that are skipped. It reads backwards,
// so its cost does not depend on the file's size.
func startOfTail(ctx context.Context, read readAt, lines int, skip func(line []byte) bool) (uint64, error) {
	_, end, err := read(ctx, 0, 0)
	if err != nil || lines == 0 {
		return end, err
	}
	// rest is the part of a line that has been read, while its start has not.
	var rest []byte
	for end > 0 {
		start := end - min(end, tailChunk)
		text, _, err := read(ctx, start, end-start)
		if err != nil || uint64(len(text)) < end-start {
			return 0, err // without an error, the file has been emptied meanwhile
		}
		for text = append(text, rest...); ; {
			cut := bytes.LastIndexByte(text[:len(text)-1], '\n') + 1
			if cut == 0 {
				break
			}
			if !skip(text[cut:]) {
				if lines--; lines == 0 {
					return start + uint64(cut), nil
				}
			}
			text = text[:cut]
		}
		rest, end = text[:min(len(text), longestNoise)], start
	}
	return 0, nil
}
