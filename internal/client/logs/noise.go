package logs

import (
	"bytes"
	"io"
	"regexp"
)

// noise matches a line that Mesos' executor adds to a task's stderr about the task's checks.
// It may follow a line that the task has left unfinished.
var noise = regexp.MustCompile(`[IW]\d{4,8} \d\d:\d\d:\d\d\.\d{6} +\d+ (?:` +
	`(?:checker_process|health_checker|checker)\.cpp:\d+\] [^\n]*check[^\n]* for task '|` +
	`executor\.cpp:\d+\] Received (?:task health update|check update|ACKNOWLEDGED event))[^\n]*\n`)

// longestNoise bounds what is held back while it may be the start of such a line.
const longestNoise = 8 << 10

func isNoise(line []byte) bool {
	at := noise.FindIndex(line)
	return at != nil && at[0] == 0
}

// quiet drops the noise from what is written to it.
type quiet struct {
	to         io.Writer
	unfinished []byte
}

func (q *quiet) Write(p []byte) (int, error) {
	text := append(q.unfinished, p...) //nolint:gocritic // The rest of text becomes q.unfinished.
	end := max(bytes.LastIndexByte(text, '\n')+1, len(text)-longestNoise)
	_, err := q.to.Write(noise.ReplaceAll(text[:end], nil))
	q.unfinished = text[end:]
	return len(p), err
}

func (q *quiet) flush() error {
	_, err := q.to.Write(q.unfinished)
	q.unfinished = nil
	return err
}
