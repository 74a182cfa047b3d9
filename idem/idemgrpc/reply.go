package idemgrpc

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"
)

// A reply is what a handler answered, in the form that is stored: a response or a status.
type reply struct {
	typeName        string
	message         []byte
	status          *status.Status // nil with a response
	header, trailer metadata.MD
}

// A stored reply is this byte, then protobuf fields, all length-delimited. A reader skips the
// fields that it does not know, so a new one needs no new version.
const replyVersion = 1

const (
	fieldTypeName = 1 // the response's full name
	fieldMessage  = 2 // the response
	fieldStatus   = 3 // a google.rpc.Status
	fieldHeader   = 4 // repeated: the name with its length before it, then the value
	fieldTrailer  = 5 // likewise
)

func responseReply(m proto.Message) (reply, error) {
	message, err := proto.Marshal(m)
	return reply{typeName: string(proto.MessageName(m)), message: message}, err
}

func (r reply) encode() ([]byte, error) {
	b := append(make([]byte, 0, 16+len(r.typeName)+len(r.message)), replyVersion)
	put := func(n protowire.Number, v []byte) {
		b = protowire.AppendBytes(protowire.AppendTag(b, n, protowire.BytesType), v)
	}
	putAll := func(n protowire.Number, md metadata.MD) {
		for _, name := range slices.Sorted(maps.Keys(md)) {
			for _, value := range md[name] {
				put(n, append(protowire.AppendString(nil, name), value...))
			}
		}
	}
	if r.status == nil {
		put(fieldTypeName, []byte(r.typeName))
		put(fieldMessage, r.message)
	} else {
		encoded, err := proto.Marshal(r.status.Proto())
		if err != nil {
			return nil, err
		}
		put(fieldStatus, encoded)
	}
	putAll(fieldHeader, r.header)
	putAll(fieldTrailer, r.trailer)
	return b, nil
}

var errDamagedReply = errors.New("the stored reply is damaged")

func decodeReply(b []byte) (reply, error) {
	if len(b) == 0 {
		return reply{}, errDamagedReply
	}
	if b[0] != replyVersion {
		return reply{}, fmt.Errorf("the stored reply has format %d, and this release reads format %d", b[0], replyVersion)
	}
	r := reply{header: metadata.MD{}, trailer: metadata.MD{}}
	hasMessage := false
	for b = b[1:]; len(b) > 0; {
		number, typ, n := protowire.ConsumeTag(b)
		if n < 0 || typ != protowire.BytesType {
			return reply{}, errDamagedReply
		}
		v, m := protowire.ConsumeBytes(b[n:])
		if m < 0 {
			return reply{}, errDamagedReply
		}
		b = b[n+m:]
		ok := true
		switch number {
		case fieldTypeName:
			r.typeName = string(v)
		case fieldMessage:
			r.message, hasMessage = v, true
		case fieldStatus:
			var s statuspb.Status
			ok = proto.Unmarshal(v, &s) == nil && codes.Code(s.GetCode()) != codes.OK
			r.status = status.FromProto(&s)
		case fieldHeader:
			ok = decodePair(r.header, v)
		case fieldTrailer:
			ok = decodePair(r.trailer, v)
		}
		if !ok {
			return reply{}, errDamagedReply
		}
	}
	if hasMessage == (r.status != nil) {
		return reply{}, errDamagedReply
	}
	return r, nil
}

func decodePair(md metadata.MD, b []byte) bool {
	name, n := protowire.ConsumeString(b)
	if n < 0 {
		return false
	}
	md[name] = append(md[name], string(b[n:]))
	return true
}

// response rebuilds the message with its own type, which outer interceptors may expect. A type
// that this program has not registered travels as unknown fields, which are the same on the wire.
func (r reply) response() (proto.Message, error) {
	var m proto.Message = new(emptypb.Empty)
	if typ, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName(r.typeName)); err == nil {
		m = typ.New().Interface()
	}
	if err := proto.Unmarshal(r.message, m); err != nil {
		return nil, fmt.Errorf("the stored reply is not a %s: %w", r.typeName, err)
	}
	return m, nil
}
