package document

import (
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

const maxWarnings = 50

// decoder holds what filling a message and filling a struct have in common. The library's own decoder
// cannot walk either: it knows one spelling of a key, no json tags and no messages, and gives no paths.
type decoder struct {
	*Document
	unknown []error
}

func (d *decoder) warnings() (warnings []string) {
	for _, unknown := range d.unknown {
		warnings = append(warnings, unknown.Error())
	}
	return warnings
}

func (d *decoder) errorf(n *yaml.Node, path, format string, args ...any) error {
	return errorAt(d.file, positionOf(n), path, format, args...)
}

func (d *decoder) mismatch(n *yaml.Node, path, wanted string) error {
	return d.errorf(n, path, "expected %s, found %s", wanted, describe(n))
}

type fieldVisitor func(field int, key, value *yaml.Node, path string) error

// fields visits the entries of a mapping whose keys are known, and notes the others.
func (d *decoder) fields(n *yaml.Node, path string, known []string, visit fieldVisitor) error {
	seen := map[int]*yaml.Node{}
	return d.entries(n, path, func(key, value *yaml.Node) error {
		switch field := indexOfKey(known, key.Value); {
		case seen[field] != nil:
			return d.repeated(key, seen[field], path)
		case field >= 0:
			seen[field] = key
			return visit(field, key, value, join(path, known[field]))
		case !isExtension(key) && len(d.unknown) < maxWarnings:
			d.unknown = append(d.unknown, d.errorf(key, path, "unknown key %.60q%s", key.Value, d.hint(n, key, known)))
		}
		return nil
	})
}

func (d *decoder) hint(n, key *yaml.Node, known []string) string {
	if n == d.root {
		known = slices.Concat(known, d.elsewhere)
	}
	return Suggest(key.Value, known)
}

func (d *decoder) entries(n *yaml.Node, path string, visit func(key, value *yaml.Node) error) error {
	if n.Kind != yaml.MappingNode {
		return d.mismatch(n, path, "a mapping")
	}
	seen := map[string]*yaml.Node{}
	for key, value := range pairs(n) {
		if first := seen[key.Value]; first != nil {
			return d.repeated(key, first, path)
		}
		seen[key.Value] = key
		if err := visit(key, value); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) repeated(key, first *yaml.Node, path string) error {
	return d.errorf(key, path, "the key %.60q was already given on line %d", key.Value, first.Line)
}

func (d *decoder) items(n *yaml.Node, path string, visit func(item *yaml.Node, path string) error) error {
	if n.Kind == yaml.ScalarNode && n.Value == "" {
		return d.mismatch(n, path, "a list")
	}
	for i, item := range itemsOf(n) {
		if isNull(item) {
			return d.errorf(item, indexed(path, i), "this item is empty")
		}
		if err := visit(item, indexed(path, i)); err != nil {
			return err
		}
	}
	return nil
}

var (
	leadingZero = regexp.MustCompile(`^[-+]?0\d`)
	truthDigits = strings.NewReplacer("1", "true", "0", "false")
)

// scalar has the library read a value as the type of its destination, whether or not it is in quotes.
// A string stays as it was typed, so YAML's 1.10, no and 0755 are not converted.
func (d *decoder) scalar(n *yaml.Node, path string, v reflect.Value) error {
	bare := yaml.Node{Kind: yaml.ScalarNode, Value: strings.TrimSpace(n.Value)}
	var number float64
	numeric := bare.Decode(&number) == nil && !math.IsNaN(number) && !math.IsInf(number, 0)
	wanted, fits := "a number", numeric
	switch {
	case v.Kind() == reflect.String:
		bare.Value, bare.Tag, wanted, fits = n.Value, "!!str", "a string", true
	case v.Kind() == reflect.Bool:
		bare.Value, wanted, fits = truthDigits.Replace(strings.ToLower(bare.Value)), "true or false", true
	case v.Type() == reflect.TypeFor[time.Duration]():
		bare.Value, bare.Tag = strings.ReplaceAll(n.Value, " ", ""), "!!str"
		wanted, fits = "a duration with a unit, such as 30s or 5m", true
	case leadingZero.MatchString(bare.Value) && bare.ShortTag() == "!!int":
		return d.errorf(n, path, "%s could be octal or decimal: leave out the leading zero", describe(n))
	case !v.CanFloat():
		wanted, fits = wholeNumbers(v), numeric && number == math.Trunc(number) && (v.CanInt() || number >= 0)
	}
	if !isScalar(n) || isNull(&bare) || !fits || bare.Decode(v.Addr().Interface()) != nil {
		return d.mismatch(n, path, wanted)
	}
	return nil
}

func wholeNumbers(v reflect.Value) string {
	largest := uint64(math.MaxUint64) >> (64 - v.Type().Bits())
	if v.CanInt() {
		return fmt.Sprintf("a whole number of at most %d", largest/2)
	}
	return fmt.Sprintf("a whole number from 0 to %d", largest)
}
