package stdio

import (
	"bufio"
	"context"
	"fmt"
)

// channel leads to one stream's pipes in the task, through one session after another.
type channel struct {
	ctx       context.Context
	task      Task
	site      site
	tag, name string

	launches int
	session  *session
	replies  *bufio.Reader
	// step is the last that the task has announced.
	step int
}

// open starts a session, and learns which step the task has reached.
func (c *channel) open() error {
	return persist(c.ctx, c.site.patience, func() (err error) {
		if c.session != nil {
			c.session.close()
		}
		// The agent may have acted on a launch that failed, so no ID is used twice.
		id, next := c.sessionID(c.launches), c.sessionID(c.launches+1)
		c.launches++
		if c.session, err = c.task.launch(c.ctx, id, c.site.shell(sessionScript, c.name, id, next)); err != nil {
			return err
		}
		c.replies = bufio.NewReaderSize(c.session, pipeBytes)
		return c.readStep()
	})
}

func (c *channel) sessionID(n int) string { return fmt.Sprintf("%s-%s-%d", c.tag, c.name, n) }

func (c *channel) readStep() error {
	step, err := readNumber(c.replies, c.tag)
	c.step = max(c.step, step)
	return err
}

// await waits for a step while no data is under way, so it can replace a session that breaks.
func (c *channel) await(step int) error {
	for c.step < step {
		if c.readStep() != nil {
			if err := c.open(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *channel) reopenIfBroken() error {
	select {
	case <-c.session.ended:
		return c.open()
	default:
		return nil
	}
}

func (c *channel) send(request []byte) error { return c.session.send(c.ctx, request) }

// ask sends a request that moves data, and waits for the step that answers it.
func (c *channel) ask(request []byte) error {
	if err := c.reopenIfBroken(); err != nil {
		return err
	}
	answer := c.step + 1
	err := c.send(request)
	for err == nil && c.step < answer {
		err = c.readStep()
	}
	if err != nil {
		return c.cutShort(explainRefusal(err))
	}
	return nil
}

func (c *channel) cutShort(cause error) error {
	return fmt.Errorf("the command's %s %w: %w", c.name, ErrCutShort, cause)
}
