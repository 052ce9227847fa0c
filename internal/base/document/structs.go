package document

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
)

// Decode fills what target points to, by its json tags. Unknown keys are the warnings.
// Fields may be messages, durations, and text or JSON unmarshalers. What the
// document leaves out keeps its value, so target may hold defaults.
func (d *Document) Decode(target any) (warnings []string, err error) {
	decoder := decoder{file: d.file}
	err = decoder.value(d.root, d.path, reflect.ValueOf(target).Elem())
	return decoder.warnings(), err
}

// DecodeStrict is Decode for a format in which an unknown key is an error.
func (d *Document) DecodeStrict(target any) error {
	decoder := decoder{file: d.file}
	err := decoder.value(d.root, d.path, reflect.ValueOf(target).Elem())
	if len(decoder.unknown) > 0 {
		return decoder.unknown[0]
	}
	return err
}

func (d *decoder) value(n *node, path string, v reflect.Value) error {
	if v.Kind() == reflect.Pointer {
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		return d.value(n, path, v.Elem())
	}
	switch target := v.Addr().Interface().(type) {
	case proto.Message:
		return d.message(n, path, target.ProtoReflect())
	case *time.Duration:
		duration, err := time.ParseDuration(strings.ReplaceAll(n.text, " ", ""))
		if err != nil {
			return d.mismatch(n, path, "a duration with a unit, such as 30s or 5m")
		}
		*target = duration
		return nil
	case json.Unmarshaler:
		if _, readsText := target.(encoding.TextUnmarshaler); !readsText || n.kind != scalar {
			return d.placed(n, path, target.UnmarshalJSON(n.appendJSON(nil)))
		}
	}
	if target, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		text, err := d.text(n, path)
		if err != nil {
			return err
		}
		return d.placed(n, path, target.UnmarshalText([]byte(text)))
	}
	return d.plainValue(n, path, v)
}

func (d *decoder) placed(n *node, path string, err error) error {
	if err != nil {
		return d.errorf(n, path, "%w", err)
	}
	return nil
}

func (d *decoder) plainValue(n *node, path string, v reflect.Value) error {
	switch {
	case v.Kind() == reflect.Struct:
		return d.structure(n, path, v)
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		return d.entries(n, path, func(e entry, path string) error {
			value := reflect.New(v.Type().Elem()).Elem()
			err := d.value(e.value, path, value)
			v.SetMapIndex(reflect.ValueOf(e.key).Convert(v.Type().Key()), value)
			return err
		})
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 0, len(n.items)))
		return d.items(n, path, func(item *node, path string) error {
			v.SetLen(v.Len() + 1)
			return d.value(item, path, v.Index(v.Len()-1))
		})
	case v.Kind() == reflect.String:
		text, err := d.text(n, path)
		v.SetString(text)
		return err
	case v.Kind() == reflect.Bool:
		value, err := d.boolean(n, path)
		v.SetBool(value)
		return err
	case v.CanInt():
		value, err := d.signed(n, path, v.Type().Bits())
		v.SetInt(value)
		return err
	case v.CanUint():
		value, err := d.unsigned(n, path, v.Type().Bits())
		v.SetUint(value)
		return err
	case v.CanFloat():
		value, err := d.float(n, path)
		v.SetFloat(value)
		return err
	default:
		return d.placed(n, path, json.Unmarshal(n.appendJSON(nil), v.Addr().Interface()))
	}
}

func (d *decoder) structure(n *node, path string, v reflect.Value) error {
	names, fields := fieldsOf(v)
	return d.fields(n, path, names, func(i int, e entry, path string) error {
		if e.value.kind == null {
			return nil
		}
		return d.value(e.value, path, fields[i])
	})
}

func fieldsOf(v reflect.Value) (names []string, fields []reflect.Value) {
	for i := range v.NumField() {
		field := v.Type().Field(i)
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous && name == "" && field.Type.Kind() == reflect.Struct {
			innerNames, inner := fieldsOf(v.Field(i))
			names, fields = append(names, innerNames...), append(fields, inner...)
		} else if field.IsExported() && name != "-" {
			names, fields = append(names, cmp.Or(name, field.Name)), append(fields, v.Field(i))
		}
	}
	return names, fields
}

func (n *node) appendJSON(out []byte) []byte {
	switch n.kind {
	case null:
		return append(out, "null"...)
	case list:
		out = append(out, '[')
		for i, item := range n.items {
			out = item.appendJSON(appendComma(out, i))
		}
		return append(out, ']')
	case mapping:
		out = append(out, '{')
		for i, e := range n.entries {
			out = e.value.appendJSON(append(appendQuoted(appendComma(out, i), e.key), ':'))
		}
		return append(out, '}')
	}
	if lower := strings.ToLower(n.text); !n.quoted && json.Valid([]byte(lower)) {
		return append(out, lower...)
	}
	return appendQuoted(out, n.text)
}

func appendComma(out []byte, index int) []byte {
	if index == 0 {
		return out
	}
	return append(out, ',')
}

func appendQuoted(out []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // a string always has a JSON form
	return append(out, quoted...)
}
