package document

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const maxWarnings = 50

// decoder holds what filling a message and filling a struct have in common.
type decoder struct {
	file    string
	unknown []*Error
}

func (d *decoder) warnings() []string {
	var warnings []string
	for _, unknown := range d.unknown {
		warnings = append(warnings, unknown.Error())
	}
	return warnings
}

func (d *decoder) errorf(n *node, path, format string, args ...any) error {
	return errorAt(d.file, n.position, path, format, args...)
}

func (d *decoder) mismatch(n *node, path, wanted string) error {
	return d.errorf(n, path, "expected %s, found %s", wanted, n.describe())
}

// fields visits the entries of a mapping whose keys are known, and notes the others.
func (d *decoder) fields(n *node, path string, known []string, visit func(field int, e entry, path string) error) error {
	if n.kind != mapping {
		return d.mismatch(n, path, "a mapping")
	}
	seen := map[int]entry{}
	for _, e := range n.entries {
		field := indexOfKey(known, e.key)
		if field < 0 {
			if len(d.unknown) < maxWarnings {
				hint := Suggest(e.key, slices.Concat(known, n.elsewhere))
				d.unknown = append(d.unknown, errorAt(d.file, e.position, path, "unknown key %.60q%s", e.key, hint))
			}
			continue
		}
		if first, repeated := seen[field]; repeated {
			return d.repeated(e, first, path)
		}
		seen[field] = e
		if err := visit(field, e, join(path, known[field])); err != nil {
			return err
		}
	}
	return nil
}

// entries visits a mapping whose keys are the user's own.
func (d *decoder) entries(n *node, path string, visit func(e entry, path string) error) error {
	if n.kind != mapping {
		return d.mismatch(n, path, "a mapping")
	}
	seen := map[string]entry{}
	for _, e := range n.entries {
		if first, repeated := seen[e.key]; repeated {
			return d.repeated(e, first, path)
		}
		seen[e.key] = e
		if err := visit(e, join(path, e.key)); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) repeated(e, first entry, path string) error {
	return errorAt(d.file, e.position, path, "the key %.60q was already given on line %d", e.key, first.line)
}

func (d *decoder) items(n *node, path string, visit func(item *node, path string) error) error {
	if n.kind != list {
		return d.mismatch(n, path, "a list")
	}
	for i, item := range n.items {
		if item.kind == null {
			return d.errorf(item, indexed(path, i), "this item is empty")
		}
		if err := visit(item, indexed(path, i)); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) text(n *node, path string) (string, error) {
	if n.kind != scalar {
		return "", d.mismatch(n, path, "a string")
	}
	return n.text, nil
}

func (d *decoder) boolean(n *node, path string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(n.text)) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, d.mismatch(n, path, "true or false")
}

var (
	decimal     = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
	leadingZero = regexp.MustCompile(`^[-+]?0\d`)
)

func (d *decoder) float(n *node, path string) (float64, error) {
	text := strings.TrimSpace(n.text)
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || !decimal.MatchString(text) {
		return 0, d.mismatch(n, path, "a number")
	}
	return value, nil
}

// wholeNumber returns plain digits, also for 3.0 and 1e3.
func (d *decoder) wholeNumber(n *node, path string) (string, error) {
	text := strings.TrimPrefix(strings.TrimSpace(n.text), "+")
	if leadingZero.MatchString(text) {
		return "", d.errorf(n, path, "%s could be octal or decimal: leave out the leading zero", n.describe())
	}
	value, err := d.float(n, path)
	if err != nil || value != math.Trunc(value) {
		return "", d.mismatch(n, path, "a whole number")
	}
	if strings.ContainsAny(text, ".eE") {
		text = strconv.FormatFloat(value, 'f', 0, 64)
	}
	return text, nil
}

func (d *decoder) signed(n *node, path string, bits int) (int64, error) {
	digits, err := d.wholeNumber(n, path)
	if err != nil {
		return 0, err
	}
	value, err := strconv.ParseInt(digits, 10, bits)
	if err != nil {
		return 0, d.errorf(n, path, "%s is out of range", n.describe())
	}
	return value, nil
}

func (d *decoder) unsigned(n *node, path string, bits int) (uint64, error) {
	digits, err := d.wholeNumber(n, path)
	if err != nil {
		return 0, err
	}
	value, err := strconv.ParseUint(digits, 10, bits)
	if err != nil {
		return 0, d.mismatch(n, path, fmt.Sprintf("a number from 0 to %d", uint64(math.MaxUint64)>>(64-bits)))
	}
	return value, nil
}
