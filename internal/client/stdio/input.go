package stdio

import (
	"context"
	"errors"
	"fmt"
	"io"
)

const (
	// sampleBytes can be written to a pipe, and read from it, in one piece.
	sampleBytes = 4 << 10
	// blocksAtOnce bounds what is read ahead, and what the agent buffers.
	blocksAtOnce = 32
)

// sendInput passes stdin to the command. It first sends a sample, and takes nothing from stdin
// until the command has read that. So a command that never reads leaves the input to the next reader.
func sendInput(c *channel, stdin io.Reader) error {
	sample, rest, err := peek(c.ctx, stdin)
	if err != nil {
		return c.cutShort(err)
	}
	if len(sample) > 0 {
		const sampleRead = 2
		if err := sendFrame(c, sample); err != nil {
			return err
		}
		if err := c.await(sampleRead); err != nil {
			return err
		}
		if err := sendRest(c, rest); err != nil {
			return err
		}
	}
	return sendFrame(c, nil)
}

func sendFrame(c *channel, data []byte) error {
	return c.ask(append(fmt.Appendf(nil, "%d\n", len(data)), data...))
}

// sendRest reads ahead while a frame is under way, and sends all that has gathered as the next.
func sendRest(c *channel, rest io.Reader) error {
	blocks := make(chan []byte, blocksAtOnce)
	var readErr error
	go func() {
		defer close(blocks)
		readErr = readBlocks(c.ctx, rest, blocks)
	}()
	for frame := range blocks {
		for range len(blocks) {
			frame = append(frame, <-blocks...)
		}
		if err := sendFrame(c, frame); err != nil {
			return err
		}
	}
	if readErr != nil {
		return c.cutShort(readErr)
	}
	return nil
}

func readBlocks(ctx context.Context, from io.Reader, blocks chan<- []byte) error {
	for {
		block := make([]byte, pipeBytes)
		n, err := from.Read(block)
		if n > 0 {
			select {
			case blocks <- block[:n]:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
