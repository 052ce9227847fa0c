package mesos

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// UnmarshalJSON reads Mesos' JSON. Like Mesos it skips unknown keys and enum
// names, and refuses a message that lacks a required field.
func UnmarshalJSON(data []byte, m proto.Message) error {
	return protojson.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: 100}.Unmarshal(data, m)
}

// MarshalJSON writes Mesos' JSON. protojson cannot: it quotes 64-bit integers.
func MarshalJSON(m proto.Message) ([]byte, error) {
	var w jsonWriter
	w.message(m.ProtoReflect())
	return w.out, w.err
}

type jsonWriter struct {
	out []byte
	err error
}

func (w *jsonWriter) message(m protoreflect.Message) {
	w.out = append(w.out, '{')
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if !m.Has(field) {
			continue
		}
		w.key(string(field.Name()))
		switch value := m.Get(field); {
		case field.IsMap():
			w.entries(field.MapValue(), value.Map())
		case field.IsList():
			w.list(field, value.List())
		default:
			w.value(field, value)
		}
	}
	w.out = append(w.out, '}')
}

func (w *jsonWriter) key(name string) {
	if w.out[len(w.out)-1] != '{' {
		w.out = append(w.out, ',')
	}
	w.text(name)
	w.out = append(w.out, ':')
}

func (w *jsonWriter) list(field protoreflect.FieldDescriptor, list protoreflect.List) {
	w.out = append(w.out, '[')
	for i := range list.Len() {
		if i > 0 {
			w.out = append(w.out, ',')
		}
		w.value(field, list.Get(i))
	}
	w.out = append(w.out, ']')
}

func (w *jsonWriter) entries(field protoreflect.FieldDescriptor, entries protoreflect.Map) {
	var keys []protoreflect.MapKey
	for key := range entries.Range {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return strings.Compare(a.String(), b.String()) })
	w.out = append(w.out, '{')
	for _, key := range keys {
		w.key(key.String())
		w.value(field, entries.Get(key))
	}
	w.out = append(w.out, '}')
}

func (w *jsonWriter) value(field protoreflect.FieldDescriptor, v protoreflect.Value) {
	switch field.Kind() {
	case protoreflect.MessageKind:
		w.message(v.Message())
	case protoreflect.StringKind:
		w.text(v.String())
	case protoreflect.BytesKind:
		w.text(base64.StdEncoding.EncodeToString(v.Bytes()))
	case protoreflect.EnumKind:
		if known := field.Enum().Values().ByNumber(v.Enum()); known != nil {
			w.text(string(known.Name()))
		} else {
			w.out = strconv.AppendInt(w.out, int64(v.Enum()), 10)
		}
	case protoreflect.DoubleKind, protoreflect.FloatKind:
		if math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0) {
			w.err = fmt.Errorf("%s is %v, which JSON cannot hold", field.FullName(), v.Float())
		}
		w.out = strconv.AppendFloat(w.out, v.Float(), 'f', -1, 64)
	default:
		w.out = append(w.out, v.String()...)
	}
}

func (w *jsonWriter) text(s string) {
	if !strings.ContainsFunc(s, func(c rune) bool { return c < ' ' || c > '~' || c == '"' || c == '\\' }) {
		w.out = append(append(append(w.out, '"'), s...), '"')
		return
	}
	quoted, err := json.Marshal(s)
	if err != nil {
		w.err = err
	}
	w.out = append(w.out, quoted...)
}
