package keeper

import (
	"bytes"
	"io"
	"regexp"
	"strings"
)

// maxLastWords bounds both a line and the whole message, in bytes.
const maxLastWords = 1000

// fatalLine begins a crash report of Go's runtime, or the error with which the command exits. No log line begins so.
var fatalLine = regexp.MustCompile(`^(panic|fatal error|SIG[A-Z]+|stowage): `)

// lastWords passes a worker's standard error on, and keeps the message with which the worker died.
// debug.SetCrashOutput cannot do this: it leaves out the message of a fatal error.
type lastWords struct {
	log io.Writer

	line    []byte
	message string
	// continuing means that no blank line has ended the message yet. Stack traces follow that line.
	continuing bool
}

// Write never fails, so that a log reader that goes away does not end the worker.
func (w *lastWords) Write(output []byte) (int, error) {
	_, _ = w.log.Write(output)
	for part := range bytes.Lines(output) {
		w.line = append(w.line, part[:min(len(part), maxLastWords-len(w.line))]...)
		if bytes.HasSuffix(part, []byte("\n")) {
			w.note(w.line)
			w.line = w.line[:0]
		}
	}
	return len(output), nil
}

func (w *lastWords) note(line []byte) {
	text := bytes.TrimSpace(line)
	switch {
	case fatalLine.Match(line):
		w.message, w.continuing = strings.TrimPrefix(string(text), "stowage: "), true
	case len(text) == 0:
		w.continuing = false
	case w.continuing:
		w.message += " " + string(text)
		w.message = w.message[:min(len(w.message), maxLastWords)]
	}
}

// explain adds the message, if there was one, to an exit status.
func (w *lastWords) explain(exit string) string {
	if w.message == "" {
		return exit
	}
	// The text goes into a protobuf string, which must be UTF-8.
	return strings.ToValidUTF8(w.message, "?") + " (" + exit + ")"
}
