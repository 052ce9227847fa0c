package naming

import (
	"fmt"
	"strings"
	"unicode"
)

// CheckRole refuses a role to which Mesos would reserve nothing.
func CheckRole(role string) error {
	for part := range strings.SplitSeq(role, "/") {
		unfit := strings.ContainsFunc(part, func(c rune) bool {
			return unicode.IsSpace(c) || unicode.IsControl(c) || c == '\\'
		})
		if unfit || part == "" || part == "." || part == ".." || part == "*" || part[0] == '-' {
			return fmt.Errorf("%q is not a role that can hold volumes: use a name such as storage or team/storage", role)
		}
	}
	return nil
}
