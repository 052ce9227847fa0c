package stdio

import (
	"cmp"
	"context"
	_ "embed" // for the script
	"errors"
	"fmt"
	"io/fs"
	"time"
)

//go:embed put.sh
var putScript string

// File is something to write in a task's container.
type File struct {
	// Path is absolute, or starts in the sandbox. It has no control character, and no space at either end.
	Path string
	// Mode is zero to write through a link that the task itself makes at Path.
	Mode fs.FileMode
	Data []byte
}

// Put replaces files, in order and each in one step, as the task's user. The data goes through a session's input, which
// the agent neither logs nor stores.
func (t Task) Put(ctx context.Context, files ...File) error { return t.put(ctx, "", files) }

// PutOnce is Put, and then makes the file marker. If that exists already, it does nothing.
func (t Task) PutOnce(ctx context.Context, marker string, files ...File) error {
	return t.put(ctx, marker, append(files[:len(files):len(files)], File{Path: marker, Mode: 0o644}))
}

func (t Task) put(ctx context.Context, marker string, files []File) error {
	const written = 1
	g := t.visit()
	defer g.leave(ctx, true)
	s, step, err := g.start(ctx, g.site.shell(putScript, marker))
	if err != nil {
		return err
	}
	defer s.close()
	if step == written {
		return nil
	}
	var input []byte
	for _, file := range files {
		input = fmt.Appendf(input, "%d %o %s\n%s\n", len(file.Data), file.Mode.Perm(), file.Path, file.Data)
	}
	// A script that fails breaks the call too, and its own words say more.
	sendErr := s.send(ctx, append(input, '\n'))
	if sendErr != nil {
		defer time.AfterFunc(time.Second, s.close).Stop()
	}
	if _, err = s.next(); errors.Is(err, context.Canceled) {
		return cmp.Or(explainRefusal(sendErr), err)
	}
	return err
}
