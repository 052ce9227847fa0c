package document

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

// RefuseEmpty returns an error for the first key that has no value, or a blank one. Such a key is
// most often a template's variable that was not set, and must not pass for the default.
// In the mappings under the top-level keys freeText, "" is a value like any other.
func (d *Document) RefuseEmpty(freeText ...string) error {
	for key, value := range pairs(d.root) {
		free := indexOfKey(freeText, key.Value) >= 0 && value.Kind == yaml.MappingNode
		if err := d.refuseEmpty(key, value, join(d.path, key.Value), free); err != nil {
			return err
		}
	}
	return nil
}

func (d *Document) refuseEmpty(label, n *yaml.Node, path string, freeText bool) error {
	switch {
	case label != n && isExtension(label) && !freeText:
		return nil
	case isNull(n) && freeText:
		return errorAt(d.file, positionOf(label), path, `is empty: give it a value, or write "" for the empty string`)
	case n.Kind == yaml.ScalarNode && !freeText && (isNull(n) || strings.TrimSpace(n.Value) == ""):
		return errorAt(d.file, positionOf(label), path, "is empty: give it a value, or leave it out")
	case n.Kind == yaml.SequenceNode:
		for i, item := range n.Content {
			if err := d.refuseEmpty(item, item, indexed(path, i), freeText); err != nil {
				return err
			}
		}
	}
	for key, value := range pairs(n) {
		if err := d.refuseEmpty(key, value, join(path, key.Value), freeText); err != nil {
			return err
		}
	}
	return nil
}
