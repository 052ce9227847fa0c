package spec

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/stowage/stowage/internal/base/size"
)

// MaxFileBytes bounds all of a set's files together, since each listing of the services carries them.
const MaxFileBytes = 1 << 20

// File is a file that each member finds at its start. It has one of Content, Base64, From and Empty.
type File struct {
	Path    string `json:"path"`
	Content string `json:"content,omitempty"`
	Base64  string `json:"base64,omitempty"`
	// From is a path beside the spec. LoadFiles replaces it with the contents.
	From       string `json:"from,omitempty"`
	Empty      bool   `json:"empty,omitempty"`
	Executable bool   `json:"executable,omitempty"`
}

func (f File) data() []byte {
	if f.Base64 == "" {
		return []byte(f.Content)
	}
	data, _ := base64.StdEncoding.DecodeString(f.Base64) // It has been validated.
	return data
}

func (f File) mode() fs.FileMode {
	if f.Executable {
		return 0o755
	}
	return 0o644
}

func (s *StatefulSet) validateFiles() error {
	if len(s.Files) > maxListed {
		return Faultf("files", "has more than %d entries", maxListed)
	}
	total := 0
	for i, file := range s.Files {
		field, sources := fmt.Sprintf("files[%d]", i), 0
		for _, given := range []bool{file.Content != "", file.Base64 != "", file.From != "", file.Empty} {
			if given {
				sources++
			}
		}
		_, undecodable := base64.StdEncoding.DecodeString(file.Base64)
		switch total += len(file.data()); {
		case sources != 1:
			return Faultf(field, "needs exactly one of content, from, base64 and empty: true")
		case file.Path == "":
			return Faultf(field, "needs a path")
		case file.From != "" && !filepath.IsLocal(file.From):
			return Faultf(field+".from", "%.80q must be in the spec's directory, or below it", file.From)
		case undecodable != nil:
			return Faultf(field+".base64", "is not base64: %v", undecodable)
		case file.Content == hiddenValue:
			return Faultf(field+".content", "was hidden from a read-only token: export the spec with the admin token")
		case total > MaxFileBytes:
			return Faultf(field, "takes the set's files past the limit of %s: put larger ones in a volume, with stowage cp", size.Format(MaxFileBytes))
		}
	}
	return nil
}

// LoadFiles puts into the spec the files that it names with from. Its error is a *Fault.
func (s Service) LoadFiles(read func(name string) (data []byte, executable bool, err error)) error {
	if s.StatefulSet == nil {
		return nil
	}
	for i, file := range s.StatefulSet.Files {
		if file.From == "" {
			continue
		}
		data, executable, err := read(file.From)
		if err != nil {
			return Faultf(fmt.Sprintf("files[%d].from", i), "%v", err)
		}
		loaded := File{Path: file.Path, Empty: len(data) == 0, Executable: file.Executable || executable}
		if isPlainText(string(data)) {
			loaded.Content = string(data)
		} else {
			loaded.Base64 = base64.StdEncoding.EncodeToString(data)
		}
		s.StatefulSet.Files[i] = loaded
	}
	return s.StatefulSet.validateFiles()
}

// isPlainText reports whether text comes back unchanged from an exported spec.
func isPlainText(text string) bool {
	return utf8.ValidString(text) && strings.TrimSpace(text) != "" && text != hiddenValue &&
		!strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) && r != '\n' && r != '\t' })
}
