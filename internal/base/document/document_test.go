package document

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/mesos"
)

const (
	cleanJSON = `{
  "type": "t/é😀", "name": "1.10",
  "default_reservations": [{"type": "DYNAMIC", "role": "no"}],
  "storage": {"reconciliation_interval_seconds": 2.5, "plugin": {"type": "p", "target_path_exists": true}}
}
`
	cleanYAML = `# a comment
type: t/é😀
name: 1.10
default_reservations:
  - {type: dynamic, role: no}
storage:
  reconciliation_interval_seconds: "2.5"
  plugin:
    type: p
    name: null
    target_path_exists: yes
`
)

func utf16(text string, order unicode.Endianness, mark unicode.BOMPolicy) string {
	encoded, err := unicode.UTF16(order, mark).NewEncoder().String(text)
	if err != nil {
		panic(err)
	}
	return encoded
}

var spellings = map[string]string{
	"JSON":             cleanJSON,
	"YAML":             cleanYAML,
	"BOM":              "\ufeff" + cleanJSON,
	"CRLF":             strings.ReplaceAll(cleanYAML, "\n", "\r\n"),
	"CR":               strings.ReplaceAll(cleanYAML, "\n", "\r"),
	"UTF-16LE":         utf16(cleanJSON, unicode.LittleEndian, unicode.UseBOM),
	"UTF-16BE":         utf16(cleanYAML, unicode.BigEndian, unicode.UseBOM),
	"x- keys":          "x-r: &r {type: dynamic, role: no}\n" + strings.Replace(cleanYAML, "{type: dynamic, role: no}", "*r", 1),
	"one for a list":   strings.Replace(cleanYAML, "- {", "{", 1),
	"!!str":            strings.Replace(cleanYAML, "1.10", "!!str 1.10", 1),
	"JSON with #":      strings.Replace(cleanJSON, "}],", "}], # c", 1),
	"camelCase":        strings.NewReplacer("default_r", "defaultR", "_path_e", "PathE").Replace(cleanJSON),
	"tabs and escapes": strings.NewReplacer("  ", "\t", "/é😀", `\/\u00e9\ud83d\ude00`).Replace(cleanJSON),
	"comments, commas": "// top\n" + strings.NewReplacer("}],", "},], /* a \"b\" */ // c", "true}}", "true,},},").
		Replace(cleanJSON),
	"JSON after a ---": "---\n" + cleanJSON,
	"anchors and merge": strings.Replace(cleanYAML, "{type: dynamic, role: no}",
		"{<<: [&a {type: dynamic, role: x}, *a], role: no}", 1),
}

func decodeInfo(text string) (*mesos.ResourceProviderInfo, []string, error) {
	doc, err := ParseOne("f", []byte(text))
	if err != nil {
		return nil, nil, err
	}
	info := &mesos.ResourceProviderInfo{}
	warnings, err := doc.DecodeProto(info)
	return info, warnings, err
}

func TestEverySpellingReadsTheSame(t *testing.T) {
	want := &mesos.ResourceProviderInfo{}
	if err := mesos.UnmarshalJSON([]byte(cleanJSON), want); err != nil {
		t.Fatal(err)
	}
	for name, text := range spellings {
		if got, warnings, err := decodeInfo(text); err != nil || warnings != nil || !proto.Equal(got, want) {
			t.Errorf("%s: got %v, %q, %v", name, got, warnings, err)
		}
	}
}

func TestErrorsNameThePlaceAndTheCause(t *testing.T) {
	for _, c := range [][2]string{
		{"", "f: the file is empty"},
		{"# nothing\n---\n", "f: the file is empty"},
		{"[1]", "f:1:1: expected a JSON object or YAML mapping, found a list"},
		{"{\"type\": \"t\"\n \"name\": \"n\"}", `f:2:2: bad JSON: invalid character '"' after object key:value pair`},
		{"{\"type\": \"t\"}\n{\"a\" 1}", `f:2:6: bad JSON: invalid character '1' after object key`},
		{"{\"type\": \"t\",\n\"name\": \"n\"\n", "f:2:12: bad JSON: the file ends before"},
		{`{"type": t"}`, `f:1:10: "t\"" has an unmatched quote`},
		{`{"é": “t”}`, "f:1:7: “ (U+201C) is no quote here"},
		{"// é\n{/* é */ \"a\" 1}", "f:2:14: bad JSON"},
		{utf16(cleanJSON, unicode.LittleEndian, unicode.IgnoreBOM), "UTF-16 without a byte order mark"},
		{utf16(cleanYAML, unicode.BigEndian, unicode.IgnoreBOM), "UTF-16 without a byte order mark"},
		{`{"type": /* c */ "t", "name": n}`, "f:1:10: this comment is JSON's"},
		{"type: !secret t", "f:1:7: !secret is a YAML tag"},
		{"type: !!binary dA==", "f:1:7: !!binary is a YAML tag"},
		{"type: ! test -e x", "f:1:7: ! is a YAML tag"},
		{"type: t\nstorage: !include {}", "f:2:10: !include is a YAML tag"},
		{"--- !config\ntype: t", "!config is a YAML tag"},
		{"type: t\nstorage:\n\tplugin: {}", "f:3: bad YAML: found character that cannot start any token (indent with spaces, not tabs)"},
		{"storage:\n\u00a0\u00a0name: n", "f:2:1: bad YAML: this is a no-break space"},
		{"type:\u00a0t", "f:1:6: bad YAML: this is a no-break space"},
		{"```json\n{}\n```", "f:1:1: this is a Markdown fence"},
		{"type: caf\xe9", "f:1:10: the byte 0xE9 is not UTF-8 text"},
		{"type: t\n---\ntype: u", "f:3:1: a second document starts here"},
		{"type: {{ type }}", "f:1:8: expected a key, found a mapping"},
		{"type: t\nnaem: n", `f:2:1: the key "name" is missing; is "naem" a slip for it?`},
		{"type: t\nname: [n]", "f:2:7: name: expected a string, found a list"},
		{"default_reservations: []\ndefaultReservations: []", `f:2:1: the key "defaultReservations" was already given on line 1`},
		{"default_reservations:\n- type: DYNAMIK", `f:2:9: default_reservations[0].type: unknown value "DYNAMIK"; did you mean "DYNAMIC"?`},
		{"default_reservations:\n-\n", "default_reservations[0]: this item is empty"},
		{"storage: {reconciliation_interval_seconds: 10s}", `f:1:44: storage.reconciliation_interval_seconds: expected a number, found "10s"`},
		{"storage: {reconciliation_interval_seconds: NaN}", "expected a number"},
		{`{"storage": {"plugin": {"target_path_exists": "maybe"}}}`, `f:1:47: storage.plugin.target_path_exists: expected true or false`},
	} {
		if _, _, err := decodeInfo(c[0]); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%q:\n got %v\nwant %s", c[0], err, c[1])
		}
	}
}

func TestLimits(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
	}
	for want, text := range map[string]string{
		"limit of 4 MiB":          strings.Repeat(" ", MaxBytes+1),
		"deeper than the limit":   `{"a":` + strings.Repeat("[", 100) + strings.Repeat("]", 100) + "}",
		"nested deeper":           "a: &a [*a]",
		"limit of 500000 values":  bomb,
		"aliases make the file l": "a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a, ", 300) + "]",
	} {
		if _, err := Parse("f", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
	if _, err := Read("f", endless{}); err == nil || !strings.Contains(err.Error(), "limit of 4 MiB") {
		t.Errorf("reading without end: %v", err)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestUnknownKeysSuggestTheNearest(t *testing.T) {
	_, warnings, err := decodeInfo(
		"type: t\nname: n\nreservations: []\nstorage:\n  plugin: {type: p, containrs: []}\n  zzz: 1")
	want := []string{
		`f:3:1: unknown key "reservations"; did you mean "default_reservations"?`,
		`f:5:21: storage.plugin: unknown key "containrs"; did you mean "containers"?`,
		`f:6:3: storage: unknown key "zzz"; expected one of plugin, reconciliation_interval_seconds`,
	}
	if diff := cmp.Diff(want, warnings); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func TestSeveralDocuments(t *testing.T) {
	for _, text := range []string{"kind: A\n---\n---\nKind: B\n", `{"kind": "A"} {"kind": "B"}`, `[{"kind": "A"}, {"kind": "B"}]`, "- kind: A\n- kind: B"} {
		docs, err := Parse("f", []byte(text))
		if err != nil || len(docs) != 2 || docs[0].Kind() != "A" || docs[1].Kind() != "B" {
			t.Errorf("%q: %v, %v", text, docs, err)
		}
	}
}

func TestErrorfFindsTheKey(t *testing.T) {
	doc, err := ParseOne("f", []byte("profileMatrix:\n  a: {}\n  a.b:\n    flags:\n      - x\n      - y\n"))
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		"profile_matrix.a.b.flags[1]": "f:6:9", "profile_matrix.a.b.absent": "f:3:3", "profile_matrix.a": "f:2:3", "absent": "f:1:1",
	} {
		if got, _ := errors.AsType[*Error](doc.Errorf(path, "bad")); got.Place() != want {
			t.Errorf("%s is at %s; want %s", path, got.Place(), want)
		}
	}
}

type Common struct {
	Name string `json:"name"`
}

type sample struct {
	Common
	Count   int8              `json:"count"`
	Port    uint16            `json:"port"`
	Enabled *bool             `json:"enabled,omitempty"`
	Size    size.Bytes        `json:"size"`
	Grace   time.Duration     `json:"gracePeriod"`
	Env     map[string]string `json:"env"`
	Args    []string          `json:"args"`
	Raw     json.RawMessage   `json:"raw"`
	Default string            `json:"default"`
}

func decodeSample(text string) (sample, error) {
	s := sample{Default: "kept", Args: []string{"replaced"}}
	doc, err := ParseOne("f", []byte(text))
	if err == nil {
		err = doc.DecodeStrict(&s)
	}
	return s, err
}

func TestDecodeStruct(t *testing.T) {
	got, err := decodeSample(
		"name: 007\ncount: 3.0\nport: '80'\nenabled: off\nsize: 1g\ngrace_period: 90s\nenv: {a_b: 1.10, aB: on}\nargs: [-v, 2]\nraw: {k: [1, '1', True, ~]}\ndefault:")
	want := sample{
		Common{"007"}, 3, 80, new(false), 1 << 30, 90 * time.Second, map[string]string{"a_b": "1.10", "aB": "on"},
		[]string{"-v", "2"}, json.RawMessage(`{"k":[1,"1",true,null]}`), "kept",
	}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
	for text, want := range map[string]string{
		"count: 300": "at most 127", "count: 1.5": "a whole number", "count: 010": "octal or decimal", "port: -1": "from 0 to 65535",
		"size: 100": `f:1:7: size: the size "100" is ambiguous`, "gracePeriod: 30": "a duration with a unit", "env: {a: 1, a: 2}": "already given",
		"env: {a: }": "env.a: expected a string, found nothing", "args: ''": "expected a list", "cuont: 1\nprot: 2": "2 errors", "cuont: 1": `unknown key "cuont"; did you mean "count"?`,
	} {
		if _, err := decodeSample(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v; want %q", text, err, want)
		}
	}
}

func FuzzPrintedYAMLReadsBack(f *testing.F) {
	for _, text := range []string{"", "no", "1.10", "null", "a\nb\n", " a\n b", "\na", "\ta\nb", "! x", "“q”", "<<", "a: b # c", "\x7f\u2028😀", "a\n\u00a0b"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ToValidUTF8(text, "")
		printed, err := YAML(
			map[string]any{"args": []string{text}, "env": map[string]string{text: text}, "size": size.Bytes(1 << 30)})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := decodeSample(string(printed)); err != nil || got.Args[0] != text || got.Env[text] != text {
			t.Errorf("%q is printed as\n%s\nand read as %+v, %v", text, printed, got, err)
		}
	})
}

// FuzzParse also holds the JSON reader to the standard library's reading.
func FuzzParse(f *testing.F) {
	for _, text := range spellings {
		f.Add(text)
	}
	f.Add(`{"a": "// x, }", "b": [1e3, -0.5, null, {"\"": "\\"}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		_, _, protoErr := decodeInfo(text)
		_, structErr := decodeSample(text)
		for _, err := range []error{protoErr, structErr} {
			if _, placed := errors.AsType[*Error](err); err != nil && !placed {
				t.Fatalf("an error without a place: %v", err)
			}
		}
		var want, got map[string]any
		doc, err := ParseOne("f", []byte(text))
		if err != nil || json.Unmarshal([]byte(text), &want) != nil {
			return
		}
		if err := json.Unmarshal(asJSON(doc.root), &got); err != nil || !cmp.Equal(got, want) {
			t.Errorf("read %v, %v; want %v", got, err, want)
		}
	})
}
