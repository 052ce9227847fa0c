package document

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

type kind int

const (
	null kind = iota
	scalar
	list
	mapping
)

type position struct{ line, column int }

// node is a value of either syntax. A scalar stays text until its destination
// is known, so that YAML's 1.10, no and 0755 reach a string unchanged.
type node struct {
	position
	kind    kind
	text    string
	quoted  bool
	items   []*node
	entries []entry
	// elsewhere are known keys that the caller reads by other means.
	elsewhere []string
}

type entry struct {
	position
	key   string
	value *node
}

func (n *node) describe() string {
	switch n.kind {
	case scalar:
		return fmt.Sprintf("%.40q", n.text)
	case list:
		return "a list"
	case mapping:
		return "a mapping"
	default:
		return "nothing"
	}
}

// find follows a path as far as it goes, and returns the place of the last step.
func (n *node) find(path string) (found *node, at position, ok bool) {
	at = n.position
	for path != "" {
		next, nextAt, rest := n.step(path)
		if next == nil {
			return nil, at, false
		}
		n, at, path = next, nextAt, strings.TrimPrefix(rest, ".")
	}
	return n, at, true
}

func (n *node) step(path string) (next *node, at position, rest string) {
	if n.kind == list {
		digits, rest, _ := strings.Cut(strings.TrimPrefix(path, "["), "]")
		if i, err := strconv.Atoi(digits); err == nil && i >= 0 && i < len(n.items) {
			return n.items[i], n.items[i].position, rest
		}
		return nil, at, ""
	}
	// A key that the user chose may hold dots, so the longest one is tried first.
	for end := len(path); end > 0; end = strings.LastIndexAny(path[:end], ".[") {
		i := slices.IndexFunc(n.entries, func(e entry) bool { return e.key == path[:end] })
		if i < 0 {
			folded := fold(path[:end])
			i = slices.IndexFunc(n.entries, func(e entry) bool { return fold(e.key) == folded })
		}
		if i >= 0 {
			return n.entries[i].value, n.entries[i].position, path[end:]
		}
	}
	return nil, at, ""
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

// Nearest is the known word of which word is most likely a slip, or "" if none is close.
func Nearest(word string, known []string) string {
	const longestWord = 100
	if word = fold(word); len(word) > longestWord {
		return ""
	}
	nearest, least := "", max(2, len(word)/3)+1
	for _, name := range known {
		folded := fold(name)
		distance := levenshtein.ComputeDistance(word, folded)
		if min(len(word), len(folded)) >= 4 && (strings.Contains(folded, strings.TrimSuffix(word, "s")) || strings.Contains(word, folded)) {
			distance = min(distance, 2)
		}
		if distance < least && distance < max(len(word), len(folded)) {
			nearest, least = name, distance
		}
	}
	return nearest
}

// Suggest ends a message about an unknown word: with the nearest known one, or else with all of a few.
func Suggest(word string, known []string) string {
	const few = 10
	if nearest := Nearest(word, known); nearest != "" {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	if len(known) == 0 || len(known) > few {
		return ""
	}
	return "; expected one of " + strings.Join(known, ", ")
}
