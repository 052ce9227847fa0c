// Package document reads the files that people write, in JSON or YAML, and
// places each complaint at a line and column.
//
// Keys match whatever their case and word separators: create_parameters,
// createParameters and create-parameters are one key. One value stands for a
// list of it, and a key that starts with x- is skipped.
package document

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// MaxBytes is the size of the largest file that is read.
	MaxBytes = 4 << 20
	maxDepth = 64
	maxNodes = 500_000
)

// Document is a value in a file: at first a whole mapping, or with At a part of one.
type Document struct {
	file string
	path string
	root *yaml.Node
	// elsewhere are known keys that the caller reads by other means.
	elsewhere []string
}

// Read reads all of r, and refuses more than MaxBytes.
func Read(name string, r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxBytes {
		return nil, tooLarge(name)
	}
	return data, nil
}

// ReadFile is Read for a file.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return Read(path, file)
}

func tooLarge(name string) error {
	return &Error{File: name, Cause: fmt.Sprintf("the file is larger than the limit of %d MiB", MaxBytes>>20)}
}

// Parse returns the documents of a file, at least one: YAML's, JSON objects one
// after another, or the items of a list. The name appears in messages.
func Parse(name string, data []byte) ([]*Document, error) {
	roots, err := parse(name, data)
	if err != nil {
		return nil, err
	}
	var documents []*Document
	for _, root := range roots {
		items := []*yaml.Node{root}
		if root.Kind == yaml.SequenceNode && len(root.Content) > 0 {
			items = root.Content
		}
		for _, item := range items {
			d, err := newDocument(name, item)
			if err != nil {
				return nil, err
			}
			documents = append(documents, d)
		}
	}
	return documents, nil
}

// ParseOne is Parse for a file that must be a single mapping.
func ParseOne(name string, data []byte) (*Document, error) {
	roots, err := parse(name, data)
	if err != nil {
		return nil, err
	}
	if len(roots) > 1 {
		return nil, errorAt(name, positionOf(roots[1]), "",
			"a second document starts here, and this file may hold only one")
	}
	return newDocument(name, roots[0])
}

func newDocument(name string, root *yaml.Node) (*Document, error) {
	if root.Kind != yaml.MappingNode {
		return nil, errorAt(name, positionOf(root), "", "expected a JSON object or YAML mapping, found %s", describe(root))
	}
	return &Document{file: name, root: root}, nil
}

func parse(name string, data []byte) ([]*yaml.Node, error) {
	if len(data) > MaxBytes {
		return nil, tooLarge(name)
	}
	text, err := Text(name, data)
	if err != nil {
		return nil, err
	}
	written, err := parseText(name, text)
	if err != nil {
		return nil, err
	}
	var roots []*yaml.Node
	expander := newExpander(name, text)
	for _, root := range written {
		if root, err = expander.expand(root, root, 0); err != nil {
			return nil, err
		}
		if !isNull(root) {
			roots = append(roots, root)
		}
	}
	if len(roots) == 0 {
		return nil, &Error{File: name, Cause: "the file is empty"}
	}
	return roots, nil
}

// parseText needs no guess at the syntax, because JSON means the same in YAML.
func parseText(name, text string) ([]*yaml.Node, error) {
	roots, jsonErr := parseJSON(name, text)
	if jsonErr == nil || strings.HasPrefix(strings.TrimSpace(text), "/") {
		return roots, jsonErr
	}
	roots, err := parseYAML(name, text)
	// For text in brackets that is neither, JSON's complaint has the more exact place.
	if err != nil && strings.IndexAny(strings.TrimSpace(text), "{[") == 0 {
		return nil, jsonErr
	}
	return roots, err
}

// Name is the name of the document's file.
func (d *Document) Name() string { return d.file }

// Kind is the value of the key "kind", or "".
func (d *Document) Kind() string { return d.Text("kind") }

// Text is the scalar at a path as it was written, or "".
func (d *Document) Text(path string) string {
	if found, _ := find(d.root, path); found != nil && isScalar(found) {
		return found.Value
	}
	return ""
}

// Has reports whether a path such as storage.plugin.containers[0] has a value.
func (d *Document) Has(path string) bool { return d.At(path) != nil }

// At is the value at a path, or nil if that is absent or null.
func (d *Document) At(path string) *Document {
	found, _ := find(d.root, path)
	if found == nil || isNull(found) {
		return nil
	}
	return &Document{file: d.file, path: join(d.path, path), root: found}
}

// Keys lists a mapping's keys as they were written.
func (d *Document) Keys() []string { return keysOf(d.root) }

// Without is the document less some of its own keys, which are still suggested for a slip.
func (d *Document) Without(keys ...string) *Document {
	rest := *d.root
	rest.Content = nil
	for key, value := range pairs(d.root) {
		if indexOfKey(keys, key.Value) < 0 {
			rest.Content = append(rest.Content, key, value)
		}
	}
	return &Document{file: d.file, path: d.path, root: &rest, elsewhere: slices.Concat(d.elsewhere, keys)}
}

// Errorf returns an *Error placed at the key that a path such as
// storage.plugin.containers[0].command names, or at the nearest parent that exists.
func (d *Document) Errorf(path, format string, args ...any) error {
	_, at := find(d.root, path)
	return errorAt(d.file, at, join(d.path, path), format, args...)
}

// Error is a complaint about a place in a file. Line and Column count from 1, and are 0 when unknown.
type Error struct {
	File         string
	Line, Column int
	Path         string
	Cause        string
}

func errorAt(file string, at position, path, format string, args ...any) *Error {
	return &Error{File: file, Line: at.line, Column: at.column, Path: path, Cause: fmt.Errorf(format, args...).Error()}
}

// Place is the file, with the line and column if they are known.
func (e *Error) Place() string {
	place := e.File
	for _, n := range []int{e.Line, e.Column} {
		if n > 0 {
			place += ":" + strconv.Itoa(n)
		}
	}
	return place
}

func (e *Error) Error() string {
	if e.Path == "" {
		return e.Place() + ": " + e.Cause
	}
	return fmt.Sprintf("%s: %.200s: %s", e.Place(), e.Path, e.Cause)
}

func join(path, key string) string {
	if path == "" || key == "" || strings.HasPrefix(key, "[") {
		return path + key
	}
	return path + "." + key
}

func indexed(path string, i int) string { return path + "[" + strconv.Itoa(i) + "]" }
