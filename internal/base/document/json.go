package document

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"
)

// JSON has a reader of its own because YAML's would turn some slips, such as a missing quote, into other values.
var (
	startOfJSON   = regexp.MustCompile(`^(?s:\s|//[^\n]*\n|/\*.*?\*/)*(?:\[\s*)?\{\s*(?:["}/“]|$)`)
	yamlSeparator = regexp.MustCompile(`(?m)^---`)
)

func looksLikeJSON(text string) bool {
	return startOfJSON.MatchString(text) && !yamlSeparator.MatchString(text)
}

func parseJSON(name, text string) ([]*node, error) {
	text = blankExtras(text)
	r := jsonReader{file: name, text: text, cursor: newCursor(text), tokens: json.NewDecoder(strings.NewReader(text))}
	r.tokens.UseNumber()
	count, err := r.countValues()
	if err != nil {
		return nil, err
	}
	roots := make([]*node, count)
	for i := range roots {
		if roots[i], err = r.value(0); err != nil {
			return nil, err
		}
	}
	return roots, nil
}

// blankExtras turns comments and trailing commas into spaces, which keeps every position.
func blankExtras(text string) string {
	out := []byte(text)
	comma := -1
	for i := 0; i < len(text); i++ {
		if length := commentLength(text[i:]); length > 0 {
			for j := i; j < i+length; j++ {
				if out[j] != '\n' {
					out[j] = ' '
				}
			}
			i += length - 1
			continue
		}
		switch text[i] {
		case ' ', '\t', '\n':
			continue
		case ',':
			comma = i
			continue
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '}', ']':
			if comma >= 0 {
				out[comma] = ' '
			}
		case '/':
			// No JSON can follow, and an open comment is not worth searching for its end again.
			return string(out)
		}
		comma = -1
	}
	return string(out)
}

func commentLength(text string) int {
	if strings.HasPrefix(text, "//") || text[0] == '#' {
		line, _, _ := strings.Cut(text, "\n")
		return len(line)
	}
	if rest, ok := strings.CutPrefix(text, "/*"); ok {
		if comment, _, closed := strings.Cut(rest, "*/"); closed {
			return len(comment) + len("/**/")
		}
	}
	return 0
}

type jsonReader struct {
	file   string
	text   string
	cursor *cursor
	tokens *json.Decoder
	nodes  int
}

// countValues checks the syntax first, since only whole values get exact offsets for their errors.
func (r *jsonReader) countValues() (int, error) {
	values := json.NewDecoder(strings.NewReader(r.text))
	for count := 0; ; count++ {
		err := values.Decode(new(json.RawMessage))
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			offset := min(max(int(syntax.Offset)-1, 0), len(r.text))
			cause := syntax.Error()
			if c, _ := utf8.DecodeRuneInString(r.text[offset:]); c >= utf8.RuneSelf {
				cause = fmt.Sprintf("%q (%U) is not allowed here; a word processor may have put it in", c, c)
			}
			return 0, errorAt(r.file, r.cursor.at(offset), "", "bad JSON: %s", cause)
		}
		if errors.Is(err, io.EOF) {
			return count, nil
		}
		if err != nil {
			end := len(strings.TrimRight(r.text, " \t\n"))
			return 0, errorAt(r.file, r.cursor.at(end), "", "bad JSON: the file ends before every bracket and quote is closed")
		}
	}
}

func (r *jsonReader) next() (json.Token, position, error) {
	rest := strings.TrimLeft(r.text[r.tokens.InputOffset():], " \t\n,:")
	at := r.cursor.at(len(r.text) - len(rest))
	token, err := r.tokens.Token()
	if err != nil {
		return nil, at, errorAt(r.file, at, "", "bad JSON: %w", err)
	}
	return token, at, nil
}

func (r *jsonReader) value(depth int) (*node, error) {
	token, at, err := r.next()
	if err != nil {
		return nil, err
	}
	r.nodes++
	if err := checkLimits(r.file, at, depth, r.nodes); err != nil {
		return nil, err
	}
	switch token := token.(type) {
	case nil:
		return &node{position: at, text: "null"}, nil
	case string:
		return &node{position: at, kind: scalar, text: token, quoted: true}, nil
	case json.Delim:
		if token == '[' {
			return r.members(&node{position: at, kind: list}, depth)
		}
		return r.members(&node{position: at, kind: mapping}, depth)
	default:
		return &node{position: at, kind: scalar, text: fmt.Sprint(token)}, nil
	}
}

func (r *jsonReader) members(n *node, depth int) (*node, error) {
	for r.tokens.More() {
		var e entry
		if n.kind == mapping {
			key, at, err := r.next()
			if err != nil {
				return nil, err
			}
			e = entry{position: at, key: fmt.Sprint(key)}
		}
		value, err := r.value(depth + 1)
		if err != nil {
			return nil, err
		}
		if e.value = value; n.kind == mapping {
			n.entries = append(n.entries, e)
		} else {
			n.items = append(n.items, value)
		}
	}
	_, _, err := r.next()
	return n, err
}

func checkLimits(file string, at position, depth, nodes int) error {
	if depth > maxDepth {
		return errorAt(file, at, "", "values are nested deeper than the limit of %d", maxDepth)
	}
	if nodes > maxNodes {
		return errorAt(file, at, "", "the file has more than the limit of %d values", maxNodes)
	}
	return nil
}
