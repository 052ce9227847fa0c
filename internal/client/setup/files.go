package setup

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/base/durable"
)

const public, secret fs.FileMode = 0o644, 0o600

// Action is what a plan does to a file.
type Action string

const (
	Create Action = "create"
	Keep   Action = "keep"
	// Update is for a file that setup wrote, and that nobody has changed since.
	Update Action = "update"
	// Replace is for the operator's own file. It needs force, and leaves a copy.
	Replace Action = "replace"
)

// File is one line of a plan.
type File struct {
	Action  Action
	Path    string
	Purpose string

	content []byte
	mode    fs.FileMode
	// readBy are the units that read the file only when they start.
	readBy []string
}

// add chooses the action for a file. ours says whether setup wrote what is there now.
func (p *Plan) add(f File, ours func(old []byte) bool) {
	old, err := os.ReadFile(f.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		f.Action = Create
	case err != nil:
		p.failures = append(p.failures, err)
	case bytes.Equal(old, f.content):
		f.Action = Keep
	case ours(old):
		f.Action = Update
	default:
		f.Action = Replace
	}
	p.Files = append(p.Files, f)
}

func (p *Plan) keep(path, purpose string) {
	p.Files = append(p.Files, File{Action: Keep, Path: path, Purpose: purpose})
}

func never([]byte) bool { return false }

const stampPrefix = "# From stowage init or join, which rewrite this file only while it is unchanged: "

// stamp puts a checksum in a comment, so that an edit shows.
func stamp(body []byte) []byte {
	sum := sha256.Sum256(body)
	return fmt.Appendf(nil, "%s%x\n%s", stampPrefix, sum[:8], body)
}

func unedited(text []byte) bool {
	_, body, _ := bytes.Cut(text, []byte("\n"))
	return bytes.Equal(text, stamp(body))
}

// Check refuses a plan that would replace the operator's own files without force.
func (p *Plan) Check() error {
	var theirs []string
	for _, f := range p.Files {
		if f.Action == Replace {
			theirs = append(theirs, f.Path)
		}
	}
	if len(theirs) == 0 || p.request.Force {
		return nil
	}
	return fmt.Errorf("nothing was written, because these files were edited, or come from elsewhere: %s\n"+
		"With --force they are replaced, and a copy of each is kept", strings.Join(theirs, ", "))
}

// Write puts the files in place, and tells of each copy that it keeps. After an interruption, a new plan finishes it.
func (p *Plan) Write(notice func(string)) error {
	if err := p.Check(); err != nil {
		return err
	}
	for _, f := range p.Files {
		if f.Action == Replace {
			copied, err := keepCopy(f.Path)
			if err != nil {
				return err
			}
			notice("the earlier " + f.Path + " is kept as " + copied)
		}
	}
	for _, f := range p.Files {
		if f.Action == Keep {
			continue
		}
		for _, unit := range p.Units {
			if !slices.Contains(f.readBy, unit) {
				continue
			}
			if err := write(p.request.Root.restartMark(unit), nil, public); err != nil {
				return err
			}
		}
		if err := write(f.Path, f.content, f.mode); err != nil {
			return err
		}
	}
	return nil
}

func keepCopy(path string) (string, error) {
	old, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	copied := path + ".before-" + time.Now().UTC().Format("20060102T150405.000")
	return copied, write(copied, old, secret)
}

func write(path string, content []byte, mode fs.FileMode) error {
	if err := durable.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// A new file takes the mode of the one that it replaces.
	if mode == secret {
		if err := os.Chmod(path, secret); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return durable.WriteFile(path, content, mode)
}
