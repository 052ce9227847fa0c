package document

import "strings"

// RefuseEmpty returns an error for the first key that has no value, or a blank one. Such a key is
// most often a template's variable that was not set, and must not pass for the default.
// In the mappings under the top-level keys freeText, "" is a value like any other.
func (d *Document) RefuseEmpty(freeText ...string) error {
	for _, e := range d.root.entries {
		if err := d.refuseEmpty(e.position, join(d.path, e.key), e.value, indexOfKey(freeText, e.key) >= 0 && e.value.kind == mapping); err != nil {
			return err
		}
	}
	return nil
}

func (d *Document) refuseEmpty(at position, path string, n *node, freeText bool) error {
	switch {
	case n.kind == null && freeText:
		return errorAt(d.file, at, path, `is empty: give it a value, or write "" for the empty string`)
	case n.kind == null, n.kind == scalar && !freeText && strings.TrimSpace(n.text) == "":
		return errorAt(d.file, at, path, "is empty: give it a value, or leave it out")
	}
	for i, item := range n.items {
		if err := d.refuseEmpty(item.position, indexed(path, i), item, freeText); err != nil {
			return err
		}
	}
	for _, e := range n.entries {
		if err := d.refuseEmpty(e.position, join(path, e.key), e.value, freeText); err != nil {
			return err
		}
	}
	return nil
}
