package document

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/base/errlist"
)

// Decode fills what target points to, by its json tags. Unknown keys are the warnings.
// Fields may be messages, durations, and text or JSON unmarshalers. What the
// document leaves out keeps its value, so target may hold defaults.
func (d *Document) Decode(target any) (warnings []string, err error) {
	decoder := decoder{Document: d}
	err = decoder.value(d.root, d.path, reflect.ValueOf(target).Elem())
	return decoder.warnings(), err
}

// DecodeStrict is Decode for a format in which an unknown key is an error.
func (d *Document) DecodeStrict(target any) error {
	decoder := decoder{Document: d}
	err := decoder.value(d.root, d.path, reflect.ValueOf(target).Elem())
	if len(decoder.unknown) > 0 {
		return errlist.Of(decoder.unknown...)
	}
	return err
}

func (d *decoder) value(n *yaml.Node, path string, v reflect.Value) error {
	if v.Kind() == reflect.Pointer {
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		return d.value(n, path, v.Elem())
	}
	switch target := v.Addr().Interface().(type) {
	case proto.Message:
		return d.message(n, path, target.ProtoReflect())
	case json.Unmarshaler:
		if _, readsText := target.(encoding.TextUnmarshaler); !readsText || !isScalar(n) {
			return d.placed(n, path, target.UnmarshalJSON(asJSON(n)))
		}
	}
	if target, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		if !isScalar(n) {
			return d.mismatch(n, path, "a string")
		}
		return d.placed(n, path, target.UnmarshalText([]byte(n.Value)))
	}
	return d.plainValue(n, path, v)
}

func (d *decoder) placed(n *yaml.Node, path string, err error) error {
	if err != nil {
		return d.errorf(n, path, "%w", err)
	}
	return nil
}

func (d *decoder) plainValue(n *yaml.Node, path string, v reflect.Value) error {
	switch {
	case v.Kind() == reflect.Struct:
		return d.structure(n, path, v)
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		return d.entries(n, path, func(key, written *yaml.Node) error {
			value := reflect.New(v.Type().Elem()).Elem()
			err := d.value(written, join(path, key.Value), value)
			v.SetMapIndex(reflect.ValueOf(key.Value).Convert(v.Type().Key()), value)
			return err
		})
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 0, len(itemsOf(n))))
		return d.items(n, path, func(item *yaml.Node, path string) error {
			v.SetLen(v.Len() + 1)
			return d.value(item, path, v.Index(v.Len()-1))
		})
	case v.Kind() == reflect.Interface:
		return d.placed(n, path, json.Unmarshal(asJSON(n), v.Addr().Interface()))
	default:
		return d.scalar(n, path, v)
	}
}

func (d *decoder) structure(n *yaml.Node, path string, v reflect.Value) error {
	names, fields := fieldsOf(v)
	return d.fields(n, path, names, func(i int, _, value *yaml.Node, path string) error {
		if isNull(value) {
			return nil
		}
		return d.value(value, path, fields[i])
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

func asJSON(n *yaml.Node) []byte {
	encoded, _ := json.Marshal(plainData(n)) // plain data always has a JSON form
	return encoded
}
