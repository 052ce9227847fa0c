package stdio

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/stowage/stowage/mesos"
)

// tidyLimit bounds the clearing up after a command that was cut short.
const tidyLimit = 5 * time.Second

// guest is one visit to a task that is not the client's own. All that it leaves there has the tag in its name.
type guest struct {
	task Task
	site site
	tag  string
	// sessions are the IDs that have been used.
	sessions []string
}

func (t Task) visit() *guest {
	tag := rand.Text()
	return &guest{task: t, site: guestSite(tag), tag: tag}
}

func (g *guest) newID() string {
	g.sessions = append(g.sessions, fmt.Sprintf("%s-%d", g.tag, len(g.sessions)))
	return g.sessions[len(g.sessions)-1]
}

// script is a session whose command announces numbers.
type script struct {
	*session
	replies *bufio.Reader
	tag     string
}

func (s script) next() (int, error) { return readNumber(s.replies, s.tag) }

// start launches a script, and returns its first announcement.
func (g *guest) start(ctx context.Context, command *mesos.CommandInfo) (s script, first int, err error) {
	err = persist(ctx, g.site.patience, func() (err error) {
		s.session, err = g.task.launch(ctx, g.newID(), command)
		return err
	})
	if err != nil {
		return s, 0, err
	}
	s.replies, s.tag = bufio.NewReader(s.session), g.tag
	if first, err = s.next(); err != nil {
		s.close()
	}
	return s, first, err
}

// run runs shell code that needs no input, and waits until it has succeeded.
func (g *guest) run(ctx context.Context, code string, args ...string) error {
	s, _, err := g.start(ctx, g.site.shell(code+" && ready", args...))
	if err == nil {
		s.close()
	}
	return err
}

// leave is called once the sessions are closed. It does the script's tidying if that was killed first.
func (g *guest) leave(ctx context.Context, tidied bool) {
	if !tidied {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyLimit)
		defer cancel()
		g.site.patience = patience{}
		_ = g.run(ctx, "tidy") // What stays is some empty files.
	}
	g.task.forget(ctx, g.sessions...)
}
