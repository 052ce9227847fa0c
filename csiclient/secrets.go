package csiclient

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/stowage/stowage/internal/base/document"
)

// SecretFiles says where the secrets of each call are. A path is a JSON or YAML
// mapping of strings, or a directory with a file for each key. It is read at every call.
type SecretFiles struct {
	// Default serves the calls that have no path of their own.
	Default             string `json:"default,omitempty"`
	CreateVolume        string `json:"create_volume,omitempty"`
	DeleteVolume        string `json:"delete_volume,omitempty"`
	ValidateVolume      string `json:"validate_volume,omitempty"`
	ControllerPublish   string `json:"controller_publish,omitempty"`
	ControllerUnpublish string `json:"controller_unpublish,omitempty"`
	NodeStage           string `json:"node_stage,omitempty"`
	NodePublish         string `json:"node_publish,omitempty"`
	// Snapshot serves all calls on snapshots, and Expand both calls that grow a volume.
	Snapshot string `json:"snapshot,omitempty"`
	Expand   string `json:"expand,omitempty"`
}

func (f SecretFiles) paths() []string {
	paths := []string{
		f.Default,
		f.CreateVolume,
		f.DeleteVolume,
		f.ValidateVolume,
		f.ControllerPublish,
		f.ControllerUnpublish,
		f.NodeStage,
		f.NodePublish,
		f.Snapshot,
		f.Expand,
	}
	slices.Sort(paths)
	return slices.DeleteFunc(slices.Compact(paths), func(path string) bool { return path == "" })
}

// Check reports the first path that cannot be read now.
func (f SecretFiles) Check() error {
	for _, path := range f.paths() {
		if _, err := f.read(path); err != nil {
			return err
		}
	}
	return nil
}

// Redact blanks every secret in a text that came from the plugin, such as its log.
func (f SecretFiles) Redact(text string) string { return f.redact(text, nil) }

func (f SecretFiles) redact(text string, sent map[string]string) string {
	if text == "" {
		return ""
	}
	var forms []string
	for _, value := range sent {
		forms = appendForms(forms, value)
	}
	for _, path := range f.paths() {
		secrets, _ := f.read(path) // what cannot be read is not being sent either
		for _, value := range secrets {
			forms = appendForms(forms, value)
		}
	}
	return blank(text, forms)
}

// appendForms adds the ways in which a plugin that prints its request might spell a value.
func appendForms(forms []string, value string) []string {
	inner := func(quoted string) string { return quoted[1 : len(quoted)-1] }
	asJSON, _ := json.Marshal(value) // a string always has a JSON form
	forms = append(forms, value, inner(strconv.Quote(value)), inner(strconv.QuoteToASCII(value)), inner(string(asJSON)),
		url.QueryEscape(value), url.PathEscape(value), base64.RawStdEncoding.EncodeToString([]byte(value)))
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= 8 {
			forms = append(forms, line)
		}
	}
	return forms
}

// blank marks every match before it replaces any, so that secrets which overlap leave no part behind.
func blank(text string, secrets []string) string {
	hidden := make([]bool, len(text))
	for _, secret := range secrets {
		for from := 0; secret != ""; from++ {
			i := strings.Index(text[from:], secret)
			if i < 0 {
				break
			}
			from += i
			for j := range len(secret) {
				hidden[from+j] = true
			}
		}
	}
	var out strings.Builder
	for i := range len(text) {
		if !hidden[i] {
			out.WriteByte(text[i])
		} else if i == 0 || !hidden[i-1] {
			out.WriteString("[secret]")
		}
	}
	return out.String()
}

func (f SecretFiles) read(path string) (map[string]string, error) {
	if path = cmp.Or(path, f.Default); path == "" {
		return nil, nil
	}
	read := readSecretFile
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		read = readSecretDir
	}
	secrets, err := read(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the secrets: %w", err)
	}
	return secrets, nil
}

func readSecretFile(path string) (map[string]string, error) {
	data, err := document.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parseSecrets(path, data)
}

func parseSecrets(name string, data []byte) (secrets map[string]string, err error) {
	doc, err := document.ParseOne(name, data)
	if err == nil {
		_, err = doc.Decode(&secrets)
	}
	if place, ok := errors.AsType[*document.Error](err); ok {
		// Leave out the parser's error, which might quote a secret.
		return nil, fmt.Errorf("%s: expected a JSON or YAML mapping from keys to strings", place.Place())
	}
	return secrets, err
}

func readSecretDir(dir string) (map[string]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	secrets := map[string]string{}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if info, err := os.Stat(path); strings.HasPrefix(entry.Name(), ".") || err == nil && !info.Mode().IsRegular() {
			continue
		}
		data, err := document.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if !utf8.Valid(data) {
			return nil, fmt.Errorf("%s is not UTF-8 text, as CSI needs a secret to be", path)
		}
		value := string(data)
		// Drop the newline that an editor adds to a single line. A value of several lines, such as a PEM block, keeps
		// its own.
		if line := strings.TrimRight(value, "\r\n"); !strings.Contains(line, "\n") {
			value = line
		}
		secrets[entry.Name()] = value
	}
	return secrets, nil
}
