package document

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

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
		if min(len(word), len(folded)) >= 4 &&
			(strings.Contains(folded, strings.TrimSuffix(word, "s")) || strings.Contains(word, folded)) {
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
	const few = 15
	if nearest := Nearest(word, known); nearest != "" {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	if len(known) == 0 || len(known) > few {
		return ""
	}
	return "; expected one of " + strings.Join(known, ", ")
}
