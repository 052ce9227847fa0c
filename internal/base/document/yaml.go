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
	// The library gives an error's line only as part of its text.
	yamlPlace = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	// YAML takes a no-break space for a letter, so one in the layout silently moves keys.
	noBreakLayout = regexp.MustCompile(`(?m)^[ -]*(?:[\w.-]+:)?\x{a0}`)
	// A lone ! before a value is a tag too, of which the library keeps no trace.
	loneTag = regexp.MustCompile(`(?:&[\w-]+\s+)?!\s`)
)

func parseYAML(name, text string) (roots []*yaml.Node, err error) {
	if match := noBreakLayout.FindStringIndex(text); match != nil {
		at := newCursor(text).at(match[1] - len("\u00a0"))
		return nil, errorAt(name, at, "",
			"bad YAML: this is a no-break space (U+00A0), as web pages have them: type a plain one")
	}
	if strings.HasPrefix(text, "```") {
		return nil, errorAt(name, position{1, 1}, "", "this is a Markdown fence: remove the lines of backticks")
	}
	for documents := yaml.NewDecoder(strings.NewReader(text)); ; {
		var parsed yaml.Node
		if err := documents.Decode(&parsed); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, yamlError(name, text, err)
		}
		roots = append(roots, parsed.Content...)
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

// expander copies a tree without its aliases and merges, and refuses what would be misread or is too large.
type expander struct {
	file     string
	loneTags map[position]bool
	// What aliases repeat counts each time, so that a small file cannot grow without end.
	nodes, textBytes int
}

func newExpander(name, text string) *expander {
	e, places := &expander{file: name, loneTags: map[position]bool{}}, newCursor(text)
	for _, match := range loneTag.FindAllStringIndex(text, -1) {
		e.loneTags[places.at(match[0])] = true
	}
	return e
}

func (e *expander) errorf(n *yaml.Node, format string, args ...any) error {
	return errorAt(e.file, positionOf(n), "", format, args...)
}

func (e *expander) check(n, parent *yaml.Node, depth int) error {
	e.nodes, e.textBytes = e.nodes+1, e.textBytes+len(n.Value)
	honoured := n.Kind == yaml.ScalarNode && (n.Tag == "!!str" || n.Tag == "!!merge")
	bare := n.Kind == yaml.ScalarNode && n.Style == 0
	inBrackets := bare && parent.Style&yaml.FlowStyle != 0
	switch {
	case depth > maxDepth:
		return e.errorf(n, "values are nested deeper than the limit of %d", maxDepth)
	case e.nodes > maxNodes:
		return e.errorf(n, "the file has more than the limit of %d values", maxNodes)
	case e.textBytes > 4*MaxBytes:
		return e.errorf(n, "aliases make the file larger than the limit of %d MiB", 4*MaxBytes>>20)
	case n.Style&yaml.TaggedStyle != 0 && !honoured:
		return e.errorf(n, "%.40s is a YAML tag, which has no meaning here: remove it, or put the value in quotes", n.Tag)
	case e.loneTags[positionOf(n)]:
		return e.errorf(n, "! is a YAML tag, which has no meaning here: remove it, or put the value in quotes")
	case bare && strings.HasPrefix(n.Value, "“"):
		return e.errorf(n, `“ (U+201C) is no quote here; a word processor may have put it in for "`)
	case inBrackets && (strings.HasPrefix(n.Value, "/* ") || strings.HasPrefix(n.Value, "// ")):
		return e.errorf(n, "this comment is JSON's, but the file is not JSON: look for a value without quotes")
	case inBrackets && strings.Count(n.Value, `"`)%2 != 0:
		return e.errorf(n, "%s has an unmatched quote: put the whole value in quotes", describe(n))
	}
	return nil
}

func (e *expander) expand(n, parent *yaml.Node, depth int) (*yaml.Node, error) {
	if err := e.check(n, parent, depth); err != nil {
		return nil, err
	}
	if n.Kind == yaml.AliasNode {
		return e.expand(n.Alias, n, depth+1)
	}
	expanded := *n
	expanded.Content = make([]*yaml.Node, len(n.Content))
	for i, child := range n.Content {
		var err error
		if expanded.Content[i], err = e.expand(child, n, depth+1); err != nil {
			return nil, err
		}
	}
	if n.Kind == yaml.MappingNode {
		return &expanded, e.merge(&expanded)
	}
	return &expanded, nil
}

// merge replaces a mapping's << keys with the entries that they stand for. Its own keys win, then the earlier source.
func (e *expander) merge(n *yaml.Node) error {
	var own, sources []*yaml.Node
	taken := map[string]bool{}
	for key, value := range pairs(n) {
		switch {
		case key.Kind != yaml.ScalarNode:
			return e.errorf(key, "expected a key, found %s; is a template's {{ }} left unfilled?", describe(key))
		case key.Tag == "!!merge":
			sources = append(sources, itemsOf(value)...)
		default:
			own, taken[key.Value] = append(own, key, value), true
		}
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode {
			return e.errorf(source, "<< merges mappings, and this is %s", describe(source))
		}
		for key, value := range pairs(source) {
			if !taken[key.Value] {
				own, taken[key.Value] = append(own, key, value), true
			}
		}
	}
	n.Content = own
	return nil
}
