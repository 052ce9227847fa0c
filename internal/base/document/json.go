package document

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/jsonc"
	"go.yaml.in/yaml/v3"
)

// parseJSON builds the tree that YAML's parser would, were it not to refuse
// JSON's comments, its surrogate pairs, and several values in one file.
func parseJSON(name, text string) ([]*yaml.Node, error) {
	plain := string(jsonc.ToJSON([]byte(text))) // keeps every offset
	if err := checkJSON(name, plain, newCursor(text)); err != nil {
		return nil, err
	}
	tokens, places := json.NewDecoder(strings.NewReader(plain)), newCursor(text)
	tokens.UseNumber()
	open := []*yaml.Node{{}}
	for {
		at := places.at(len(plain) - len(strings.TrimLeft(plain[tokens.InputOffset():], " \t\n,:")))
		token, err := tokens.Token()
		if err != nil {
			return open[0].Content, nil //nolint:nilerr // checkJSON has left only the end of the text
		}
		n, parent := &yaml.Node{Kind: yaml.ScalarNode, Line: at.line, Column: at.column}, open[len(open)-1]
		switch token {
		case json.Delim('}'), json.Delim(']'):
			open = open[:len(open)-1]
			continue
		case json.Delim('{'):
			n.Kind, open = yaml.MappingNode, append(open, n)
		case json.Delim('['):
			n.Kind, open = yaml.SequenceNode, append(open, n)
		case nil:
			n.Value = "null"
		default:
			if n.Value = fmt.Sprint(token); token == n.Value {
				n.Style = yaml.DoubleQuotedStyle
			}
		}
		parent.Content = append(parent.Content, n)
	}
}

// checkJSON decodes whole values, because only their errors have exact offsets.
func checkJSON(name, text string, places *cursor) error {
	for values := json.NewDecoder(strings.NewReader(text)); ; {
		err := values.Decode(new(json.RawMessage))
		switch syntax, located := errors.AsType[*json.SyntaxError](err); {
		case located:
			offset, cause := min(max(int(syntax.Offset)-1, 0), len(text)), syntax.Error()
			if c, _ := utf8.DecodeRuneInString(text[offset:]); c >= utf8.RuneSelf {
				cause = fmt.Sprintf("%q (%U) is not allowed here; a word processor may have put it in", c, c)
			}
			return errorAt(name, places.at(offset), "", "bad JSON: %s", cause)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			end := places.at(len(strings.TrimRight(text, " \t\n")))
			return errorAt(name, end, "", "bad JSON: the file ends before every bracket and quote is closed")
		}
	}
}

// plainData is a tree as encoding/json takes it.
func plainData(n *yaml.Node) any {
	switch {
	case n.Kind == yaml.SequenceNode:
		items := []any{}
		for _, item := range n.Content {
			items = append(items, plainData(item))
		}
		return items
	case n.Kind == yaml.MappingNode:
		entries := map[string]any{}
		for key, value := range pairs(n) {
			entries[key.Value] = plainData(value)
		}
		return entries
	case isNull(n):
		return nil
	case n.ShortTag() != "!!str" && json.Valid([]byte(strings.ToLower(n.Value))):
		return json.RawMessage(strings.ToLower(n.Value))
	default:
		return n.Value
	}
}
