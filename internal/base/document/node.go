package document

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

func positionOf(n *yaml.Node) position { return position{n.Line, n.Column} }

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

func isScalar(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && !isNull(n) }

// isExtension reports whether a key is one that, as in Compose files, only holds anchors.
func isExtension(key *yaml.Node) bool { return strings.HasPrefix(key.Value, "x-") }

// pairs yields the keys and values of a mapping, and nothing for any other node.
func pairs(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
			if !yield(n.Content[i], n.Content[i+1]) {
				return
			}
		}
	}
}

// itemsOf lets one value stand for a list of it.
func itemsOf(n *yaml.Node) []*yaml.Node {
	if n.Kind == yaml.SequenceNode {
		return n.Content
	}
	return []*yaml.Node{n}
}

func describe(n *yaml.Node) string {
	switch {
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case n.Kind == yaml.MappingNode:
		return "a mapping"
	case isNull(n):
		return "nothing"
	default:
		return fmt.Sprintf("%.40q", n.Value)
	}
}

// find follows a path as far as it goes, and returns the place of the last step. The node is nil if it is absent.
func find(n *yaml.Node, path string) (*yaml.Node, position) {
	at := positionOf(n)
	for path != "" {
		next, label, rest := step(n, path)
		if next == nil {
			return nil, at
		}
		n, at, path = next, positionOf(label), strings.TrimPrefix(rest, ".")
	}
	return n, at
}

// step takes the first step of a path. The label is the key or the item that it names.
func step(n *yaml.Node, path string) (next, label *yaml.Node, rest string) {
	if index, isIndex := strings.CutPrefix(path, "["); isIndex {
		digits, rest, _ := strings.Cut(index, "]")
		if i, err := strconv.Atoi(digits); err == nil && i >= 0 && i < len(itemsOf(n)) {
			return itemsOf(n)[i], itemsOf(n)[i], rest
		}
	}
	// A key that the user chose may hold dots, so the longest one is tried first.
	keys := keysOf(n)
	for end := len(path); end > 0; end = strings.LastIndexAny(path[:end], ".[") {
		if i := indexOfKey(keys, path[:end]); i >= 0 {
			return n.Content[2*i+1], n.Content[2*i], path[end:]
		}
	}
	return nil, nil, ""
}

func keysOf(n *yaml.Node) (keys []string) {
	for key := range pairs(n) {
		keys = append(keys, key.Value)
	}
	return keys
}

var separators = strings.NewReplacer("_", "", "-", "")

func fold(key string) string { return strings.ToLower(separators.Replace(strings.TrimSpace(key))) }

func indexOfKey(known []string, key string) int {
	if i := slices.Index(known, key); i >= 0 {
		return i
	}
	folded := fold(key)
	return slices.IndexFunc(known, func(name string) bool { return fold(name) == folded })
}
