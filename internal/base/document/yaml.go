package document

import (
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	yamlPlace = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	// YAML takes a no-break space for a letter, so one in the layout moves keys without a word.
	noBreakLayout = regexp.MustCompile(`(?m)^[ -]*(?:[\w.-]+:)?\x{a0}`)
)

func parseYAML(name, text string) ([]*node, error) {
	if match := noBreakLayout.FindStringIndex(text); match != nil {
		at := newCursor(text).at(match[1] - len("\u00a0"))
		return nil, errorAt(name, at, "", "bad YAML: this is a no-break space (U+00A0), as web pages have them: type a plain one")
	}
	if strings.HasPrefix(text, "```") {
		return nil, errorAt(name, position{1, 1}, "", "this is a Markdown fence: remove the lines of backticks")
	}
	documents := yaml.NewDecoder(strings.NewReader(text))
	r := yamlReader{file: name}
	var roots []*node
	for {
		var parsed yaml.Node
		if err := documents.Decode(&parsed); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, yamlError(name, text, err)
		}
		for _, content := range parsed.Content {
			root, err := r.value(content, 0)
			if err != nil {
				return nil, err
			}
			if root.kind != null {
				roots = append(roots, root)
			}
		}
	}
}

func yamlError(name, text string, err error) error {
	cause, line := err.Error(), 0
	if place := yamlPlace.FindStringSubmatch(cause); place != nil {
		cause = cause[len(place[0]):]
		line, _ = strconv.Atoi(place[1])
	}
	if strings.HasPrefix(text, "\t") || strings.Contains(text, "\n\t") {
		cause += " (indent with spaces, not tabs)"
	}
	return errorAt(name, position{line: line}, "", "bad YAML: %s", cause)
}

type yamlReader struct {
	file string
	// What aliases repeat counts each time, so that a small file cannot grow without end.
	nodes, textBytes int
}

func (r *yamlReader) value(y *yaml.Node, depth int) (*node, error) {
	n := &node{position: position{y.Line, y.Column}}
	r.nodes++
	if err := checkLimits(r.file, n.position, depth, r.nodes); err != nil {
		return nil, err
	}
	if r.textBytes += len(y.Value); r.textBytes > 4*MaxBytes {
		return nil, errorAt(r.file, n.position, "", "aliases make the file larger than the limit of %d MiB", 4*MaxBytes>>20)
	}
	switch y.Kind {
	case yaml.AliasNode:
		return r.value(y.Alias, depth+1)
	case yaml.MappingNode:
		n.kind = mapping
		return n, r.entries(n, y.Content, depth)
	case yaml.SequenceNode:
		n.kind = list
		for _, content := range y.Content {
			item, err := r.value(content, depth+1)
			if err != nil {
				return nil, err
			}
			n.items = append(n.items, item)
		}
	default:
		n.text, n.quoted = y.Value, y.ShortTag() == "!!str"
		if y.ShortTag() != "!!null" {
			n.kind = scalar
		}
	}
	return n, nil
}

func (r *yamlReader) entries(n *node, pairs []*yaml.Node, depth int) error {
	var merged []*node
	for i := 0; i+1 < len(pairs); i += 2 {
		key, err := r.value(pairs[i], depth+1)
		if err != nil {
			return err
		}
		value, err := r.value(pairs[i+1], depth+1)
		switch {
		case err != nil:
			return err
		case key.kind == list || key.kind == mapping:
			return errorAt(r.file, key.position, "", "expected a key, found %s; is a template's {{ }} left unfilled?", key.describe())
		case pairs[i].ShortTag() != "!!merge":
			n.entries = append(n.entries, entry{position: key.position, key: key.text, value: value})
		case value.kind == list:
			merged = append(merged, value.items...)
		default:
			merged = append(merged, value)
		}
	}
	return r.merge(n, merged)
}

func (r *yamlReader) merge(n *node, sources []*node) error {
	if len(sources) == 0 {
		return nil
	}
	taken := map[string]bool{}
	for _, e := range n.entries {
		taken[e.key] = true
	}
	for _, source := range sources {
		if source.kind != mapping {
			return errorAt(r.file, source.position, "", "<< merges mappings, and this is %s", source.describe())
		}
		for _, e := range source.entries {
			if !taken[e.key] {
				taken[e.key] = true
				n.entries = append(n.entries, e)
			}
		}
	}
	return nil
}
