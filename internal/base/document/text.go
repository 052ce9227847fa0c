package document

import (
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Text returns a file's content as UTF-8 without a byte order mark, with LF for line ends.
func Text(name string, data []byte) (string, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", &Error{File: name, Cause: err.Error()}
	}
	text := lineEnds.Replace(string(decoded))
	if offset := strings.IndexByte(text, 0); offset >= 0 {
		return "", errorAt(name, newCursor(text).at(offset), "",
			"this is a NUL byte, as in UTF-16 without a byte order mark: save the file as UTF-8")
	}
	for offset, c := range text {
		if c == utf8.RuneError && !strings.HasPrefix(text[offset:], "\ufffd") {
			return "", errorAt(name, newCursor(text).at(offset), "",
				"the byte 0x%02X is not UTF-8 text: save the file as UTF-8", text[offset])
		}
	}
	return text, nil
}

type position struct{ line, column int }

// cursor turns offsets, which must not decrease, into positions.
type cursor struct {
	text   string
	offset int
	position
}

func newCursor(text string) *cursor { return &cursor{text: text, position: position{1, 1}} }

func (c *cursor) at(offset int) position {
	for ; c.offset < min(offset, len(c.text)); c.offset++ {
		if b := c.text[c.offset]; b == '\n' {
			c.position = position{c.line + 1, 1}
		} else if utf8.RuneStart(b) {
			c.column++
		}
	}
	return c.position
}
