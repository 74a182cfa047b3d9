package retry

import (
	"errors"
	"fmt"
	"strings"
)

// The reasons for which retrying ends, besides the end of the context. Test for them with
// [errors.Is], or read [Error.Reason].
var (
	ErrUnsafe      = errors.New("not retried, since it may have taken effect; set Policy.Idempotent if a repeat is harmless")
	ErrRejected    = errors.New("the request was rejected")
	ErrStopped     = errors.New("told not to retry") // by [Stop] or [Policy.RetryIf]
	ErrAttempts    = errors.New("no attempts left")
	ErrNoTime      = errors.New("no time for another attempt") // by the deadline, MaxElapsed or MaxRetryAfter
	ErrBudget      = errors.New("the retry budget is spent")
	ErrBreakerOpen = errors.New("the circuit breaker is open")
)

// maxCauses bounds an Error under unlimited attempts.
const maxCauses = 16

// Error is the error of a call that did not succeed. Pass it to outcome.Of for the outcome of the
// whole call, which may be Unknown though the last attempt failed.
//
// [errors.Is] and [errors.As] search the causes, newest first, and then the reason.
type Error struct {
	// Reason says why retrying ended. It is, or wraps, one of this package's errors or the context's.
	Reason error
	// Attempts is how many times the function was called.
	Attempts int
	// Causes holds the attempts' errors in the order in which they ended. Beyond 16 it keeps the
	// first 8 and the last 8.
	Causes []error

	doubt  error // the attempt that makes the call Unknown, unless that is the last
	marked error
	advice advice
}

// Last returns the error of the last attempt, or nil if there was none.
func (e *Error) Last() error {
	if len(e.Causes) == 0 {
		return nil
	}
	return e.Causes[len(e.Causes)-1]
}

func (e *Error) Error() string {
	if len(e.Causes) == 0 {
		return fmt.Sprintf("not attempted: %v", e.Reason)
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%v (after %d attempt", e.Last(), e.Attempts)
	if e.Attempts != 1 {
		b.WriteByte('s')
	}
	fmt.Fprintf(&b, ": %v", e.Reason)
	if e.doubt != nil {
		fmt.Fprintf(&b, "; an earlier attempt may have taken effect: %v", e.doubt)
	}
	b.WriteByte(')')
	return b.String()
}

// Unwrap returns the causes and the reason, under the mark of the whole call.
func (e *Error) Unwrap() error { return e.marked }

// Timeout reports whether the call or its last attempt timed out. It keeps url.Error's method of
// that name working, which does not unwrap.
func (e *Error) Timeout() bool { return timedOut(e.Reason) || timedOut(e.Last()) }

func timedOut(err error) bool {
	var t interface{ Timeout() bool }
	return errors.As(err, &t) && t.Timeout()
}
