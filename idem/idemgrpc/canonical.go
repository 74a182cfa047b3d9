package idemgrpc

import (
	"cmp"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// An Any inside this many others counts as bytes, since opening each one copies what it holds.
const maxAnyDepth = 8

// canonical encodes m in one fixed way: fields by number, map entries by key, the shortest varints,
// and the content of an Any likewise. Protobuf's own deterministic mode promises none of this
// between releases, and fingerprints outlive releases.
//
// Unknown fields sort in among the known ones. So during a rollout, a server that knows a new field
// and one that does not agree on a request that carries it.
func canonical(m proto.Message) []byte {
	var w backWriter
	w.message(m.ProtoReflect())
	slices.Reverse(w.buf)
	return w.buf
}

// A backWriter writes last byte first. A length is then known when its turn comes, and the work
// stays linear however deep the message nests.
type backWriter struct {
	buf      []byte
	anyDepth int
}

// A field is a known field, or one occurrence of an unknown one.
type field struct {
	number protowire.Number
	desc   protoreflect.FieldDescriptor
	value  protoreflect.Value
	typ    protowire.Type
	raw    []byte
}

func (w *backWriter) message(m protoreflect.Message) {
	var fields []field
	m.Range(func(d protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		fields = append(fields, field{number: d.Number(), desc: d, value: v})
		return true
	})
	rest := m.GetUnknown()
	for len(rest) > 0 {
		number, typ, size := protowire.ConsumeField(rest)
		if size < 0 {
			break
		}
		_, _, tagSize := protowire.ConsumeTag(rest)
		fields = append(fields, field{number: number, typ: typ, raw: rest[tagSize:size]})
		rest = rest[size:]
	}
	w.raw(rest)
	// Stable, because the order of one number's occurrences is the order of a list.
	slices.SortStableFunc(fields, func(a, b field) int { return cmp.Compare(a.number, b.number) })

	content := w.open(m)
	for _, f := range slices.Backward(fields) {
		switch {
		case f.desc == nil:
			w.unknown(f)
		case content != nil && f.number == anyValue:
			w.anyContent(content)
		case f.desc.IsMap():
			w.entries(f.desc, f.value.Map())
		case f.desc.IsList():
			w.list(f.desc, f.value.List())
		default:
			w.single(f.desc, f.value)
		}
	}
}

// The fields of google.protobuf.Any.
const (
	anyTypeURL = 1
	anyValue   = 2
)

// open returns the message inside m, if m is an Any of a type that this program knows.
func (w *backWriter) open(m protoreflect.Message) protoreflect.Message {
	if m.Descriptor().FullName() != "google.protobuf.Any" || w.anyDepth == maxAnyDepth {
		return nil
	}
	fields := m.Descriptor().Fields()
	typ, err := protoregistry.GlobalTypes.FindMessageByURL(m.Get(fields.ByNumber(anyTypeURL)).String())
	if err != nil {
		return nil
	}
	content := typ.New()
	options := proto.UnmarshalOptions{AllowPartial: true}
	if options.Unmarshal(m.Get(fields.ByNumber(anyValue)).Bytes(), content.Interface()) != nil {
		return nil
	}
	return content
}

func (w *backWriter) anyContent(m protoreflect.Message) {
	end := len(w.buf)
	w.anyDepth++
	w.message(m)
	w.anyDepth--
	if len(w.buf) > end {
		w.length(end)
		w.tag(anyValue, protowire.BytesType)
	}
}

func (w *backWriter) unknown(f field) {
	switch f.typ {
	case protowire.VarintType:
		v, _ := protowire.ConsumeVarint(f.raw)
		w.varint(v)
	case protowire.BytesType:
		v, _ := protowire.ConsumeBytes(f.raw)
		w.raw(v)
		w.varint(uint64(len(v)))
	default:
		w.raw(f.raw)
	}
	w.tag(f.number, f.typ)
}

func (w *backWriter) entries(d protoreflect.FieldDescriptor, m protoreflect.Map) {
	keys := make([]protoreflect.MapKey, 0, m.Len())
	m.Range(func(k protoreflect.MapKey, _ protoreflect.Value) bool {
		keys = append(keys, k)
		return true
	})
	slices.SortFunc(keys, func(a, b protoreflect.MapKey) int {
		switch d.MapKey().Kind() {
		case protoreflect.StringKind, protoreflect.BoolKind:
			return cmp.Compare(a.String(), b.String())
		case protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.Fixed32Kind, protoreflect.Fixed64Kind:
			return cmp.Compare(a.Uint(), b.Uint())
		default:
			return cmp.Compare(a.Int(), b.Int())
		}
	})
	for _, k := range slices.Backward(keys) {
		end := len(w.buf)
		w.single(d.MapValue(), m.Get(k))
		w.single(d.MapKey(), k.Value())
		w.length(end)
		w.tag(d.Number(), protowire.BytesType)
	}
}

func (w *backWriter) list(d protoreflect.FieldDescriptor, list protoreflect.List) {
	end := len(w.buf)
	for i := list.Len() - 1; i >= 0; i-- {
		if d.IsPacked() {
			w.value(d, list.Get(i))
		} else {
			w.single(d, list.Get(i))
		}
	}
	if d.IsPacked() {
		w.length(end)
		w.tag(d.Number(), protowire.BytesType)
	}
}

func (w *backWriter) single(d protoreflect.FieldDescriptor, v protoreflect.Value) {
	w.tag(d.Number(), w.value(d, v))
}

// value writes v without a tag, and returns the wire type that the tag needs.
func (w *backWriter) value(d protoreflect.FieldDescriptor, v protoreflect.Value) protowire.Type {
	end := len(w.buf)
	switch d.Kind() {
	case protoreflect.BoolKind:
		return w.varint(protowire.EncodeBool(v.Bool()))
	case protoreflect.EnumKind:
		return w.varint(uint64(v.Enum()))
	case protoreflect.Int32Kind, protoreflect.Int64Kind:
		return w.varint(uint64(v.Int()))
	case protoreflect.Sint32Kind, protoreflect.Sint64Kind:
		return w.varint(protowire.EncodeZigZag(v.Int()))
	case protoreflect.Uint32Kind, protoreflect.Uint64Kind:
		return w.varint(v.Uint())
	case protoreflect.Sfixed32Kind:
		return w.fixed32(uint32(v.Int()))
	case protoreflect.Fixed32Kind:
		return w.fixed32(uint32(v.Uint()))
	case protoreflect.FloatKind:
		return w.fixed32(math.Float32bits(float32(v.Float())))
	case protoreflect.Sfixed64Kind:
		return w.fixed64(uint64(v.Int()))
	case protoreflect.Fixed64Kind:
		return w.fixed64(v.Uint())
	case protoreflect.DoubleKind:
		return w.fixed64(math.Float64bits(v.Float()))
	case protoreflect.GroupKind:
		w.tag(d.Number(), protowire.EndGroupType)
		w.message(v.Message())
		return protowire.StartGroupType
	case protoreflect.StringKind:
		w.flip(append(w.buf, v.String()...))
	case protoreflect.BytesKind:
		w.raw(v.Bytes())
	case protoreflect.MessageKind:
		w.message(v.Message())
	}
	w.length(end)
	return protowire.BytesType
}

// flip takes w.buf with more appended, and reverses the new part.
func (w *backWriter) flip(grown []byte) {
	slices.Reverse(grown[len(w.buf):])
	w.buf = grown
}

func (w *backWriter) raw(b []byte) { w.flip(append(w.buf, b...)) }

// length writes how much has been written since the buffer held end bytes.
func (w *backWriter) length(end int) { w.varint(uint64(len(w.buf) - end)) }

func (w *backWriter) tag(n protowire.Number, t protowire.Type) { w.varint(protowire.EncodeTag(n, t)) }

func (w *backWriter) varint(v uint64) protowire.Type {
	w.flip(protowire.AppendVarint(w.buf, v))
	return protowire.VarintType
}

func (w *backWriter) fixed32(v uint32) protowire.Type {
	w.flip(protowire.AppendFixed32(w.buf, v))
	return protowire.Fixed32Type
}

func (w *backWriter) fixed64(v uint64) protowire.Type {
	w.flip(protowire.AppendFixed64(w.buf, v))
	return protowire.Fixed64Type
}
