package grpcwire

import (
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// StatusError is an error that carries a gRPC status.
type StatusError interface {
	error
	GRPCStatus() *status.Status
}

// StatusOf returns the status for err, which is not nil, and never one with the code OK. Unlike
// status.Convert it keeps the message of a status that only marks wrap. An error with no status
// gets the fallback code; if that is Unknown, a context's error gets its own.
func StatusOf(err error, fallback codes.Code) *status.Status {
	if inner, ok := errors.AsType[StatusError](err); ok && inner.GRPCStatus().Code() != codes.OK {
		if inner.Error() == err.Error() {
			return inner.GRPCStatus()
		}
		return status.Convert(err)
	}
	if fallback == codes.Unknown {
		return status.FromContextError(err)
	}
	return status.New(fallback, err.Error())
}
