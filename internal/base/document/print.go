package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"

	"go.yaml.in/yaml/v3"
)

// needsQuotes matches the strings that the library indents wrongly, or that Parse would take for a slip.
var needsQuotes = regexp.MustCompile(`^[\s“]|[\x{85}\x{a0}\x{2028}\x{2029}]`)

// YAML prints a value with the keys and values of its JSON form.
func YAML(value any) ([]byte, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	roots, err := parseJSON("", string(encoded))
	if err != nil {
		return nil, err
	}
	restyle(roots[0])
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err = errors.Join(encoder.Encode(roots[0]), encoder.Close())
	return text.Bytes(), err
}

// restyle gives each string the style that the library picks for it, if that reads back the same.
func restyle(n *yaml.Node) {
	var styled yaml.Node
	if n.Style == yaml.DoubleQuotedStyle && !needsQuotes.MatchString(n.Value) &&
		styled.Encode(n.Value) == nil && styled.Value == n.Value && styled.Tag == "!!str" {
		*n = styled
	}
	for _, child := range n.Content {
		restyle(child)
	}
}
