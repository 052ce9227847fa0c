package document

import (
	"encoding/base64"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// DecodeProto fills a message. Unknown keys are the warnings, which come with an error too.
func (d *Document) DecodeProto(m proto.Message) (warnings []string, err error) {
	decoder := decoder{file: d.file}
	err = decoder.message(d.root, d.path, m.ProtoReflect())
	return decoder.warnings(), err
}

func (d *decoder) message(n *node, path string, m protoreflect.Message) error {
	fields := m.Descriptor().Fields()
	names := make([]string, fields.Len())
	for i := range names {
		names[i] = string(fields.Get(i).Name())
	}
	err := d.fields(n, path, names, func(i int, e entry, fieldPath string) error {
		field, value := fields.Get(i), e.value
		choice := field.ContainingOneof()
		// A bare "block:" in YAML makes the choice, as "block: {}" does.
		if choice != nil && field.Message() != nil && value.kind == null && value.text == "" {
			value = &node{position: e.position, kind: mapping}
		}
		if value.kind == null {
			return nil
		}
		if choice != nil && m.WhichOneof(choice) != nil {
			return errorAt(d.file, e.position, path, "give %s or %s, not both", m.WhichOneof(choice).Name(), field.Name())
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

func (d *decoder) missing(n *node, path, name string, known []string) error {
	for _, e := range n.entries {
		if indexOfKey(known, e.key) < 0 && Nearest(e.key, known) == name {
			return errorAt(d.file, e.position, path, "the key %q is missing; is %q a slip for it?", name, e.key)
		}
	}
	return d.errorf(n, path, "the key %q is missing", name)
}

func (d *decoder) field(n *node, path string, m protoreflect.Message, field protoreflect.FieldDescriptor) error {
	switch {
	case field.IsMap():
		entries := m.Mutable(field).Map()
		return d.entries(n, path, func(e entry, path string) error {
			value, err := d.protoValue(e.value, path, field.MapValue(), entries.NewValue())
			if err == nil {
				entries.Set(protoreflect.ValueOfString(e.key).MapKey(), value)
			}
			return err
		})
	case field.IsList():
		items := m.Mutable(field).List()
		return d.items(n, path, func(item *node, path string) error {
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

func (d *decoder) protoValue(n *node, path string, field protoreflect.FieldDescriptor, blank protoreflect.Value) (protoreflect.Value, error) {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return blank, d.message(n, path, blank.Message())
	case protoreflect.EnumKind:
		number, err := d.enum(n, path, field.Enum().Values())
		return protoreflect.ValueOfEnum(number), err
	case protoreflect.StringKind:
		text, err := d.text(n, path)
		return protoreflect.ValueOfString(text), err
	case protoreflect.BytesKind:
		data, err := base64.StdEncoding.DecodeString(n.text)
		if err != nil || n.kind != scalar {
			return blank, d.errorf(n, path, "expected a string in base64")
		}
		return protoreflect.ValueOfBytes(data), nil
	case protoreflect.BoolKind:
		value, err := d.boolean(n, path)
		return protoreflect.ValueOfBool(value), err
	case protoreflect.DoubleKind:
		value, err := d.float(n, path)
		return protoreflect.ValueOfFloat64(value), err
	case protoreflect.Int32Kind:
		value, err := d.signed(n, path, 32)
		return protoreflect.ValueOfInt32(int32(value)), err
	case protoreflect.Int64Kind:
		value, err := d.signed(n, path, 64)
		return protoreflect.ValueOfInt64(value), err
	case protoreflect.Uint32Kind:
		value, err := d.unsigned(n, path, 32)
		return protoreflect.ValueOfUint32(uint32(value)), err
	case protoreflect.Uint64Kind:
		value, err := d.unsigned(n, path, 64)
		return protoreflect.ValueOfUint64(value), err
	default:
		return blank, d.errorf(n, path, "a field of the kind %s cannot be read from a file", field.Kind())
	}
}

func (d *decoder) enum(n *node, path string, values protoreflect.EnumValueDescriptors) (protoreflect.EnumNumber, error) {
	names := make([]string, values.Len())
	for i := range names {
		names[i] = string(values.Get(i).Name())
	}
	if i := indexOfKey(names, n.text); i >= 0 {
		return values.Get(i).Number(), nil
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == "UNKNOWN" })
	if n.kind != scalar {
		return 0, d.mismatch(n, path, "one of "+strings.Join(names, ", "))
	}
	return 0, d.errorf(n, path, "unknown value %s%s", n.describe(), Suggest(n.text, names))
}
