package spec

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/stowage/stowage/internal/base/size"
)

// AutoGrow makes a volume grow by itself as it fills.
type AutoGrow struct {
	// At is how full it may get, and By how much it then grows. Left out, they are 85% and 25%.
	At    Percent    `json:"at,omitempty"`
	By    Step       `json:"by,omitzero"`
	Limit size.Bytes `json:"limit"`
}

// Percent is a whole share, such as 85%.
type Percent int32

func (p Percent) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%d%%", p), nil }

func (p *Percent) UnmarshalText(text []byte) error {
	digits, marked := strings.CutSuffix(strings.TrimSpace(string(text)), "%")
	share, err := strconv.ParseInt(strings.TrimSpace(digits), 10, 32)
	if err != nil || !marked || share <= 0 {
		return fmt.Errorf("%q is not a whole percentage above zero, such as 85%%", text)
	}
	*p = Percent(share)
	return nil
}

// Step is a share of a volume's size, such as 25%, or else a size, such as 10GiB.
type Step struct {
	Percent Percent
	Bytes   size.Bytes
}

func (s Step) MarshalText() ([]byte, error) {
	if s.Percent > 0 {
		return s.Percent.MarshalText()
	}
	return s.Bytes.MarshalText()
}

func (s *Step) UnmarshalText(text []byte) error {
	if strings.Contains(string(text), "%") {
		return s.Percent.UnmarshalText(text)
	}
	if s.Bytes.UnmarshalText(text) != nil || s.Bytes < 1<<20 {
		return fmt.Errorf("%q is neither a share such as 25%%, nor a size from 1MiB up such as 10GiB", text)
	}
	return nil
}

// WithDefaults is the rule with nothing left out.
func (g AutoGrow) WithDefaults() AutoGrow {
	g.At, g.By = cmp.Or(g.At, 85), cmp.Or(g.By, Step{Percent: 25})
	return g
}

func (g *AutoGrow) validate(field string, start size.Bytes) error {
	switch {
	case g == nil:
		return nil
	case g.At > 99:
		return Faultf(field+".at", "must be at most 99%%")
	case g.By.Percent > 1000:
		return Faultf(field+".by", "must be at most 1000%%")
	case g.Limit <= 0:
		return Faultf(field, "needs a limit, such as 100GiB, so that one volume cannot take the whole pool")
	case g.Limit < start || g.Limit > maxBytes:
		return Faultf(field+".limit", "must be from the volume's size, %s, to %s", start, maxBytes)
	}
	return nil
}

// After returns a copy of the spec that is fit to replace an earlier one: a new size does not make it a new revision.
func (s Service) After(earlier Service) Service {
	s.FirstSizes = nil
	if s.StatefulSet == nil || earlier.StatefulSet == nil {
		return s
	}
	for _, template := range s.StatefulSet.Templates {
		for _, before := range earlier.asFirstSized().Templates {
			if before.Name == template.Name && before.Size != template.Size {
				if s.FirstSizes == nil {
					s.FirstSizes = map[string]size.Bytes{}
				}
				s.FirstSizes[template.Name] = before.Size
			}
		}
	}
	return s
}

// asFirstSized returns a copy of the set without any trace of growth.
func (s Service) asFirstSized() StatefulSet {
	set := *s.StatefulSet
	set.Templates = slices.Clone(set.Templates)
	for i, template := range set.Templates {
		set.Templates[i].Size, set.Templates[i].AutoGrow = cmp.Or(s.FirstSizes[template.Name], template.Size), nil
	}
	return set
}
