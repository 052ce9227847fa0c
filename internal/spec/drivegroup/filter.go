package drivegroup

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

// VetNameFilter refuses a regular expression on kernel names that selects other devices than it seems to.
func VetNameFilter(filter string) error {
	if err := vetFilter(filter, "^"); err != nil {
		return err
	}
	if strings.Contains(filter, "/") {
		return fmt.Errorf("%#.80q can match nothing: it is matched against a kernel name like sdb, without /dev/", filter)
	}
	return nil
}

var (
	braceList = regexp.MustCompile(`\{[^{}]*,[^{}]*\}`)
	// wildcard is a * or ? that a shell would expand, with the character before it.
	wildcard = regexp.MustCompile(`(^|[^.)\\])[*?]+`)
)

// vetFilter begins the spelling that it suggests with start.
func vetFilter(filter, start string) error {
	parsed, err := syntax.Parse(filter, syntax.Perl)
	switch {
	case strings.HasPrefix(filter, "*") || strings.Contains(filter, "[!") ||
		err == nil && readsLikeGlob(parsed, strings.HasSuffix(filter, "$")):
		return fmt.Errorf(
			"%#.80q is a regular expression, not a glob, and would select other devices (sdb* matches sda): write %#q",
			filter, start+respell(filter))
	case err != nil:
		return err
	case contains(parsed, func(part *syntax.Regexp) bool { return hasLiteral(part, ", ") }):
		return fmt.Errorf("%#.80q can match nothing: write a list as ^(sdb|sdc)$", filter)
	case slices.Contains(strings.Split(filter, "|"), "") && filter != "":
		return errors.New("has an empty alternative, which matches every device")
	}
	return nil
}

func contains(re *syntax.Regexp, is func(*syntax.Regexp) bool) bool {
	return is(re) || slices.ContainsFunc(re.Sub, func(sub *syntax.Regexp) bool { return contains(sub, is) })
}

func hasLiteral(re *syntax.Regexp, anyOf string) bool {
	return re.Op == syntax.OpLiteral && strings.ContainsAny(string(re.Rune), anyOf)
}

// readsLikeGlob looks for a * or ? that makes optional what a shell would require. A closing $ shows
// that the author had a regular expression in mind, but no device is named by repeating one letter.
func readsLikeGlob(re *syntax.Regexp, anchored bool) bool {
	return contains(re, func(part *syntax.Regexp) bool {
		if part.Op != syntax.OpStar && part.Op != syntax.OpQuest {
			return hasLiteral(part, "{")
		}
		switch repeated := part.Sub[0]; repeated.Op {
		case syntax.OpLiteral:
			return part.Op == syntax.OpStar || !anchored
		case syntax.OpCharClass:
			return !anchored && !excludesNothing(repeated)
		}
		return false
	})
}

// excludesNothing reports whether a class is one like [a-z] or [0-9], which is not there to leave devices out.
func excludesNothing(class *syntax.Regexp) bool {
	set := regexp.MustCompile(class.String())
	const letters, digits = "abcdefghijklmnopqrstuvwxyz", "0123456789"
	return set.ReplaceAllString(letters, "") == "" || !set.MatchString(letters) && set.ReplaceAllString(digits, "") == ""
}

// respell writes a glob as the regular expression with its meaning.
func respell(glob string) string {
	glob = strings.ReplaceAll(strings.Trim(glob, "^$"), "[!", "[^")
	glob = wildcard.ReplaceAllStringFunc(glob, strings.NewReplacer("*", ".*", "?", ".").Replace)
	if strings.Contains(glob, "|") {
		glob = "(" + glob + ")"
	}
	glob = braceList.ReplaceAllStringFunc(glob, strings.NewReplacer("{", "(", ",", "|", "}", ")").Replace)
	return strings.TrimSuffix(glob+"$", ".*$")
}
