package document

import (
	"encoding/base64"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// DecodeProto fills a message. Unknown keys are the warnings, which come with an error too.
func (d *Document) DecodeProto(m proto.Message) (warnings []string, err error) {
	decoder := decoder{Document: d}
	err = decoder.message(d.root, d.path, m.ProtoReflect())
	return decoder.warnings(), err
}

func (d *decoder) message(n *yaml.Node, path string, m protoreflect.Message) error {
	fields := m.Descriptor().Fields()
	names := make([]string, fields.Len())
	for i := range names {
		names[i] = string(fields.Get(i).Name())
	}
	err := d.fields(n, path, names, func(i int, key, value *yaml.Node, fieldPath string) error {
		field := fields.Get(i)
		choice := field.ContainingOneof()
		// A bare "block:" in YAML makes the choice, as "block: {}" does.
		if choice != nil && field.Message() != nil && isNull(value) && value.Value == "" {
			value = &yaml.Node{Kind: yaml.MappingNode, Line: key.Line, Column: key.Column}
		}
		if isNull(value) {
			return nil
		}
		if choice != nil && m.WhichOneof(choice) != nil {
			return d.errorf(key, path, "give %s or %s, not both", m.WhichOneof(choice).Name(), field.Name())
		}
		return d.field(value, fieldPath, m, field)
	})
	if err != nil {
		return err
	}
	for i, name := range names {
		if field := fields.Get(i); field.Cardinality() == protoreflect.Required && !m.Has(field) {
			return d.missing(n, path, name, names)
		}
	}
	return nil
}

func (d *decoder) missing(n *yaml.Node, path, name string, known []string) error {
	for key := range pairs(n) {
		if indexOfKey(known, key.Value) < 0 && Nearest(key.Value, known) == name {
			return d.errorf(key, path, "the key %q is missing; is %q a slip for it?", name, key.Value)
		}
	}
	return d.errorf(n, path, "the key %q is missing", name)
}

func (d *decoder) field(n *yaml.Node, path string, m protoreflect.Message, field protoreflect.FieldDescriptor) error {
	switch {
	case field.IsMap():
		entries := m.Mutable(field).Map()
		return d.entries(n, path, func(key, written *yaml.Node) error {
			value, err := d.protoValue(written, join(path, key.Value), field.MapValue(), entries.NewValue())
			if err == nil {
				entries.Set(protoreflect.ValueOfString(key.Value).MapKey(), value)
			}
			return err
		})
	case field.IsList():
		items := m.Mutable(field).List()
		return d.items(n, path, func(item *yaml.Node, path string) error {
			value, err := d.protoValue(item, path, field, items.NewElement())
			if err == nil {
				items.Append(value)
			}
			return err
		})
	default:
		value, err := d.protoValue(n, path, field, m.NewField(field))
		if err == nil {
			m.Set(field, value)
		}
		return err
	}
}

func (d *decoder) protoValue(
	n *yaml.Node,
	path string,
	field protoreflect.FieldDescriptor,
	blank protoreflect.Value,
) (protoreflect.Value, error) {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return blank, d.message(n, path, blank.Message())
	case protoreflect.EnumKind:
		number, err := d.enum(n, path, field.Enum().Values())
		return protoreflect.ValueOfEnum(number), err
	case protoreflect.BytesKind:
		data, err := base64.StdEncoding.DecodeString(n.Value)
		if err != nil || !isScalar(n) {
			return blank, d.errorf(n, path, "expected a string in base64")
		}
		return protoreflect.ValueOfBytes(data), nil
	default:
		value := reflect.New(reflect.TypeOf(blank.Interface())).Elem()
		err := d.scalar(n, path, value)
		return protoreflect.ValueOf(value.Interface()), err
	}
}

func (d *decoder) enum(
	n *yaml.Node,
	path string,
	values protoreflect.EnumValueDescriptors,
) (protoreflect.EnumNumber, error) {
	names := make([]string, values.Len())
	for i := range names {
		names[i] = string(values.Get(i).Name())
	}
	if i := indexOfKey(names, n.Value); i >= 0 {
		return values.Get(i).Number(), nil
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == "UNKNOWN" })
	if !isScalar(n) {
		return 0, d.mismatch(n, path, "one of "+strings.Join(names, ", "))
	}
	return 0, d.errorf(n, path, "unknown value %s%s", describe(n), Suggest(n.Value, names))
}
