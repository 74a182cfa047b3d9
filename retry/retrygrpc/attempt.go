package retrygrpc

import (
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/onceward/onceward/internal/grpcwire"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/outcome/outcomehttp"
	"github.com/onceward/onceward/retry"
)

// attempt gathers the evidence of what became of one attempt.
type attempt struct {
	keyed           bool
	peer            peer.Peer
	header, trailer metadata.MD
	calls           atomic.Int32 // that reached grpc-go: 1, unless a later interceptor interferes
}

func (a *attempt) options() []grpc.CallOption {
	return []grpc.CallOption{
		grpc.Peer(&a.peer),
		grpc.Header(&a.header),
		grpc.Trailer(&a.trailer),
		grpc.OnFinish(func(error) { a.calls.Add(1) }),
		// With no copy of the request, grpc-go cannot resend it once it is written.
		grpc.MaxRetryRPCBufferSize(0),
	}
}

// classify marks the attempt's error with its outcome and the server's advice.
func (a *attempt) classify(err error) error {
	if err == nil {
		return nil
	}
	s := status.Convert(err)
	calls := a.calls.Load()
	switch {
	case calls == 0:
		// A later interceptor answered, or dropped our options. Only its own mark can prove anything.
		return err
	case a.peer.Addr == nil:
		return unsent(err, s.Code())
	}

	said, declared := grpcwire.Declared(a.trailer)
	if !declared {
		said = a.infer(s)
	}
	switch {
	case said == outcomehttp.Succeeded:
		// It took effect, and the response is too large or was not kept. A repeat gets the same.
		err = retry.Stop(outcome.Uncertain(err))
	case said == outcomehttp.Running && a.keyed:
		err = outcome.Pending(err)
	case (said == outcomehttp.Rejected || said == outcomehttp.Void) && declared && a.keyed:
		err = outcome.Settled(err)
	case said == outcomehttp.Unknown, said == outcomehttp.Running, calls > 1:
		err = outcome.Uncertain(err)
	case said != outcomehttp.NotApplied:
		err = outcome.Rejected(err)
	case s.Code() == codes.Unimplemented, s.Code() == codes.Unauthenticated, s.Code() == codes.PermissionDenied:
		// These take a new release or new credentials, not another attempt.
		err = retry.Stop(outcome.NotApplied(err))
	default:
		err = outcome.NotApplied(err)
	}
	return withPushback(err, s, a.trailer)
}

// unsent marks a call for which no stream was ever opened.
func unsent(err error, code codes.Code) error {
	err = outcome.NotApplied(err)
	if code == codes.Internal || code == codes.Canceled { // illegal metadata, or a closed connection
		return retry.Stop(err)
	}
	return err
}

// infer reads a status that came with no word on its outcome.
func (a *attempt) infer(s *status.Status) outcomehttp.Status {
	switch s.Code() {
	case codes.Unavailable:
		// A handler can pass on the same text from a call of its own, but never without metadata.
		if len(a.header) == 0 && len(a.trailer) == 0 && unprocessed[s.Message()] {
			return outcomehttp.NotApplied
		}
	case codes.Aborted, codes.AlreadyExists:
		// As with HTTP's 409, other servers say this of a key that is in flight or done.
		if a.keyed {
			return outcomehttp.Unknown
		}
	case codes.Unauthenticated, codes.PermissionDenied, codes.Unimplemented:
		// grpc-go makes these too, from a reset or from a reply that is not gRPC.
		if len(a.trailer) == 0 {
			return outcomehttp.Unknown
		}
	}
	return grpcwire.ForCode(s.Code())
}

// unprocessed holds grpc-go's messages for a stream that the server refused unread, by GOAWAY or
// REFUSED_STREAM. It shows this in no other way. If the wording changes, such a call reads as Unknown.
var unprocessed = map[string]bool{
	"the connection is draining":                                       true,
	"the stream is rejected because server is draining the connection": true,
	"stream terminated by RST_STREAM with error code: REFUSED_STREAM":  true,
}

// withPushback adds the server's advice. As in gRPC's own retries, a pushback that is negative,
// malformed or repeated means "do not retry".
func withPushback(err error, s *status.Status, trailer metadata.MD) error {
	if values := trailer[grpcwire.Pushback]; len(values) > 0 {
		ms, bad := strconv.ParseInt(values[0], 10, 32)
		if bad != nil || ms < 0 || len(values) > 1 {
			return retry.Stop(err)
		}
		err = retry.After(err, time.Duration(ms)*time.Millisecond)
	}
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			err = retry.After(err, info.GetRetryDelay().AsDuration())
		}
	}
	return err
}
