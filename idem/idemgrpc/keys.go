package idemgrpc

import (
	"context"
	"crypto/subtle"
	"errors"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/internal/grpcwire"
	"github.com/onceward/onceward/outcome/outcomehttp"
)

// RegisterKeys adds the service onceward.v1.Keys, through which clients learn a key's state and
// void it. retrygrpc.Settle needs it. Its calls pass through the server's interceptors, and a key
// answers only to its own credentials or scope.
func (i *Interceptor) RegisterKeys(server grpc.ServiceRegistrar) {
	describeKeys()
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: grpcwire.KeysService,
		HandlerType: (*any)(nil),
		Metadata:    keysFile,
		Methods: []grpc.MethodDesc{
			{MethodName: "Status", Handler: i.keysHandler(grpcwire.StatusMethod)},
			{MethodName: "Void", Handler: i.keysHandler(grpcwire.VoidMethod)},
		},
	}, i)
}

func (i *Interceptor) keysHandler(method string) grpc.MethodHandler {
	handle := func(ctx context.Context, req any) (any, error) {
		state, p := i.keyState(ctx, req.(*wrapperspb.StringValue).GetValue(), method == grpcwire.VoidMethod)
		if p != nil {
			return p.answer().send(ctx)
		}
		return wrapperspb.String(string(state)), nil
	}
	return func(srv any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		key := new(wrapperspb.StringValue)
		if err := decode(key); err != nil {
			return nil, err
		}
		if intercept == nil {
			return handle(ctx, key)
		}
		return intercept(ctx, key, &grpc.UnaryServerInfo{Server: srv, FullMethod: method}, handle)
	}
}

// keyState takes the key itself, which is not quoted as it may be in metadata.
func (i *Interceptor) keyState(ctx context.Context, key string, void bool) (idem.State, *problem) {
	if _, err := outcomehttp.ParseKey(outcomehttp.QuoteKey(key)); err != nil {
		return "", new(keyMalformed.with(err))
	}
	md, _ := metadata.FromIncomingContext(ctx)
	who, err := i.identity.callerOf(ctx, md, key)
	if err != nil {
		return "", new(scopeProblem(err))
	}
	var record idem.Record
	if void {
		record, err = i.guard.Void(ctx, Name, who.key, i.longest, idem.Note{By: "client"})
	} else {
		record, err = i.guard.Status(ctx, Name, who.key)
	}
	switch {
	case errors.Is(err, idem.ErrUnreadable):
		return "", &recordUnreadable
	case err != nil:
		return "", &stateUnavailable
	case record.State != idem.Absent && record.State != idem.Void && subtle.ConstantTimeCompare(record.Owner, who.owner) != 1:
		return "", &otherCredentials
	}
	return record.State, nil
}

const keysFile = "onceward/v1/keys.proto"

// describeKeys makes the service known to server reflection, and so to tools such as grpcurl.
var describeKeys = sync.OnceFunc(func() {
	if _, err := protoregistry.GlobalFiles.FindDescriptorByName(grpcwire.KeysService); err == nil {
		return // the program has generated code for it
	}
	const value = ".google.protobuf.StringValue"
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: new(keysFile), Package: new("onceward.v1"), Syntax: new("proto3"),
		Dependency: []string{"google/protobuf/wrappers.proto"},
		Service: []*descriptorpb.ServiceDescriptorProto{{
			Name: new("Keys"),
			Method: []*descriptorpb.MethodDescriptorProto{
				{Name: new("Status"), InputType: new(value), OutputType: new(value)},
				{Name: new("Void"), InputType: new(value), OutputType: new(value)},
			},
		}},
	}, protoregistry.GlobalFiles)
	if err == nil {
		err = protoregistry.GlobalFiles.RegisterFile(file)
	}
	if err != nil {
		panic("idemgrpc: describing the keys service: " + err.Error())
	}
})
