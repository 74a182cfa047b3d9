// Package retrygrpc retries unary gRPC calls when that is known to be safe.
//
// Its interceptor gives each call one idempotency key, keeps it across attempts, and marks the
// call's error for outcome.Of. A call that was never sent, or that the server says it did not
// apply, is retried. One that may have been applied is retried only if the policy says Idempotent,
// or the method's .proto says NO_SIDE_EFFECTS: a key is no proof that the server honours it. In front
// of a server that uses idemgrpc, set Idempotent.
//
// The errors are still gRPC statuses, with the server's code, message and details. Streams are left
// alone.
package retrygrpc

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/onceward/onceward/internal/grpcwire"
	"github.com/onceward/onceward/outcome/outcomehttp"
	"github.com/onceward/onceward/retry"
)

// UnaryClientInterceptor retries calls as policy allows. It takes the place of a service config's
// retry policy, which would resend a delivered request and report only the last attempt. Put it
// after any other interceptor that retries, or better, remove that one.
func UnaryClientInterceptor(policy retry.Policy) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		policy := policy
		for _, opt := range opts {
			if o, ok := opt.(policyOption); ok {
				policy = o.policy
			}
		}
		var key string
		var generated bool
		if grpcwire.NeedsNoKey(method) {
			policy.Idempotent = true
		} else {
			md, _ := metadata.FromOutgoingContext(ctx)
			var err error
			if key, err = grpcwire.KeyOf(md); err != nil {
				return badKey(err)
			}
			if generated = key == ""; generated {
				key = rand.Text()
				ctx = metadata.AppendToOutgoingContext(ctx, grpcwire.Key, key)
			}
		}
		err := retry.Run(ctx, policy, func(ctx context.Context) error {
			a := attempt{keyed: key != ""}
			return a.classify(invoke(ctx, method, req, reply, conn, slices.Concat(opts, a.options())...))
		})
		if err != nil {
			return newCallError(err, key, generated)
		}
		return nil
	}
}

type policyOption struct {
	grpc.EmptyCallOption
	policy retry.Policy
}

// WithPolicy replaces the interceptor's policy for one call.
func WithPolicy(policy retry.Policy) grpc.CallOption { return policyOption{policy: policy} }

// WithKey returns a context whose calls carry key, in place of a random one. Use it for one call,
// with a key that you can produce again after a restart. A key is 1 to 255 printable ASCII characters.
func WithKey(ctx context.Context, key string) context.Context {
	md, ok := metadata.FromOutgoingContext(ctx)
	if !ok {
		md = metadata.MD{}
	}
	md.Delete(grpcwire.AltKey)
	md.Set(grpcwire.Key, onWire(key))
	return metadata.NewOutgoingContext(ctx, md)
}

// onWire quotes a key only if the server would otherwise read it as another.
func onWire(key string) string {
	if strings.HasPrefix(key, `"`) || strings.TrimSpace(key) != key {
		return outcomehttp.QuoteKey(key)
	}
	return key
}
