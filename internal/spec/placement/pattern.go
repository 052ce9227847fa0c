package placement

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"path"
	"regexp"
	"strings"
)

// PatternType says how a Pattern is read. The zero value means Fnmatch.
type PatternType string

const (
	Fnmatch PatternType = "fnmatch"
	Regex   PatternType = "regex"

	regexPrefix = "regex:"
)

// Pattern is Ceph's host_pattern. It is written as a glob alone, or as a mapping with its type.
type Pattern struct {
	Text string      `json:"pattern"`
	Type PatternType `json:"pattern_type,omitempty"`
}

type patternMapping Pattern

func (p Pattern) MarshalJSON() ([]byte, error) {
	if p.Type == "" {
		return json.Marshal(p.Text)
	}
	return json.Marshal(patternMapping(p))
}

// UnmarshalText takes a scalar as it was written, even if it looks like a number.
func (p *Pattern) UnmarshalText(text []byte) error {
	*p = Pattern{Text: string(text)}
	if p.Text == "" {
		return errors.New("is empty: leave it out to mean every host")
	}
	return nil
}

func (p *Pattern) UnmarshalJSON(data []byte) error {
	if *p = (Pattern{}); json.Unmarshal(data, &p.Text) == nil {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if decoder.Decode((*patternMapping)(p)) != nil || p.Text == "" {
		return errors.New("must be a glob, or a mapping of a pattern and its pattern_type (fnmatch or regex)")
	}
	return nil
}

func (p Pattern) String() string {
	if p.Type == Regex {
		return regexPrefix + p.Text
	}
	return p.Text
}

// Explicit gives a negated glob its type. Stowage once read [!x] as "! or x", and such a version refuses this form.
func (p Pattern) Explicit() Pattern {
	if p.Type == "" && strings.Contains(p.Text, "[!") {
		p.Type = Fnmatch
	}
	return p
}

// goGlob respells fnmatch's sets for path.Match, which negates with ^ and takes no bare dash.
var goGlob = strings.NewReplacer(`\-`, `\-`, "[!-", `[^\-`, "[!", "[^", "[-", `[\-`, "-]", `\-]`).Replace

// matches takes a host's name, which may have a port. Only a glob with a colon sees that, or node*1 would match
// node2:5051.
func (p Pattern) matches(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil && (p.Type == Regex || !strings.Contains(p.Text, ":")) {
		host = name
	}
	if p.Type == Regex {
		// Ceph anchors it at the start alone.
		pattern, err := regexp.Compile(p.Text)
		if err != nil {
			return false
		}
		found := pattern.FindStringIndex(host)
		return found != nil && found[0] == 0
	}
	matched, _ := path.Match(goGlob(p.Text), host)
	return matched
}

var (
	globSet   = regexp.MustCompile(`\[!?([^\]]*)\]`)
	setRange  = regexp.MustCompile(`.-.`)
	notInName = regexp.MustCompile(`[^\pL\pN._:*?-]`)
)

// vet refuses a pattern that can match no host, or that Ceph and a shell or Go would read differently.
func (p Pattern) vet() error {
	switch {
	case strings.Contains(p.Text, "[:"):
		return errors.New("has a class like [:digit:], which Ceph lacks: write a range like [0-9]")
	case p.Type == Regex && strings.Contains(p.Text, "{,"):
		return errors.New("has a count without a minimum: write {0,N}")
	case p.Type == Regex:
		_, err := regexp.Compile(p.Text)
		if err != nil {
			return fmt.Errorf("is not a regular expression in RE2's syntax, which has no lookahead: %w", err)
		}
		return nil
	case p.Type != "" && p.Type != Fnmatch:
		return fmt.Errorf("has the pattern_type %.20q, which is neither fnmatch nor regex", p.Type)
	}
	return vetGlob(p.Text)
}

func vetGlob(glob string) error {
	if strings.Contains(glob, "[^") {
		return fmt.Errorf("excludes nothing in Ceph, where ^ is an ordinary character: write %q",
			strings.ReplaceAll(glob, "[^", "[!"))
	}
	if _, err := path.Match(goGlob(glob), ""); err != nil {
		return errors.New("is not a glob like node-* or node-[!12]")
	}
	if strings.HasPrefix(glob, regexPrefix) || notInName.MatchString(globSet.ReplaceAllString(glob, "")) {
		return errors.New("can match no host name, since a glob has only *, ? and [...]: " +
			"for a regular expression, write {pattern: ..., pattern_type: regex}")
	}
	for _, set := range globSet.FindAllStringSubmatch(glob, -1) {
		if strings.ContainsAny(set[1], `[\`) {
			return fmt.Errorf("has the set %s, which Ceph and a shell read differently", set[0])
		}
		for _, span := range setRange.FindAllString(set[1], -1) {
			if ends := []rune(span); ends[0] > ends[2] {
				return fmt.Errorf("has the range %s, which ends before it starts; a range is of single characters", span)
			}
		}
	}
	return nil
}
