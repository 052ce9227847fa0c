package document

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Text undoes what editors do to a file: it returns UTF-8 without a byte order mark, with LF for line ends.
func Text(name string, data []byte) (string, error) {
	if order, ok := utf16Order(data); ok {
		decoded, err := unicode.UTF16(order, unicode.UseBOM).NewDecoder().Bytes(data)
		if err != nil || len(data)%2 != 0 {
			return "", &Error{File: name, Cause: "the file starts like UTF-16 but is not: save it as UTF-8"}
		}
		data = decoded
	}
	text := lineEnds.Replace(strings.TrimLeft(string(data), "\ufeff"))
	for offset, c := range text {
		if c == 0 || c == utf8.RuneError && !strings.HasPrefix(text[offset:], "\ufffd") {
			at := newCursor(text).at(offset)
			return "", errorAt(name, at, "", "the byte 0x%02X is not UTF-8 text: save the file as UTF-8", text[offset])
		}
	}
	return text, nil
}

func utf16Order(data []byte) (unicode.Endianness, bool) {
	switch {
	case len(data) < 2:
		return unicode.LittleEndian, false
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0 && data[1] != 0:
		return unicode.BigEndian, true
	default:
		return unicode.LittleEndian, bytes.HasPrefix(data, []byte{0xff, 0xfe}) || data[0] != 0 && data[1] == 0
	}
}

// cursor turns offsets into positions, in one pass if they only grow.
type cursor struct {
	text   string
	offset int
	position
}

func newCursor(text string) *cursor { return &cursor{text: text, position: position{1, 1}} }

func (c *cursor) at(offset int) position {
	if offset < c.offset {
		*c = *newCursor(c.text)
	}
	for ; c.offset < min(offset, len(c.text)); c.offset++ {
		if b := c.text[c.offset]; b == '\n' {
			c.position = position{c.line + 1, 1}
		} else if utf8.RuneStart(b) {
			c.column++
		}
	}
	return c.position
}
