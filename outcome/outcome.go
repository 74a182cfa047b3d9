// Package outcome says what happened to a call: it succeeded, it failed, or nobody knows.
//
// An error is [Unknown] until something proves otherwise, because a timeout or a reset can follow
// a request that was applied. Code that does know marks its error:
//
//	return outcome.NotApplied(err) // no effect, and the same request may work later
//	return outcome.Rejected(err)   // no effect, and the request itself is refused
//
// The callee reports and the caller decides: [Of] reads the marks, and package retry acts on them.
// The outermost mark wins. A joined error is [Failed] only if every part is. Marks change neither
// an error's text nor what [errors.Is] and [errors.As] find. Marking nil gives nil.
//
// A mark describes one call. A function that charges a card and then fails to reach the mail server
// has had an effect, whatever the mail client says. So adapters flag their marks with [Relayed],
// and code that answers for a whole function reads its error through [Own].
package outcome

import "errors"

// Outcome is what happened to a call.
type Outcome uint8

// The three ways in which a call ends.
const (
	Unknown   Outcome = iota // it may have taken effect
	Succeeded                // it took effect
	Failed                   // it had no effect
)

// String returns "unknown", "succeeded" or "failed".
func (o Outcome) String() string {
	switch o {
	case Succeeded:
		return "succeeded"
	case Failed:
		return "failed"
	default:
		return "unknown"
	}
}

// Of reports what happened to the call that returned err.
func Of(err error) Outcome {
	switch {
	case err == nil:
		return Succeeded
	case read(err).kind.failed():
		return Failed
	default:
		return Unknown
	}
}

// NotApplied marks err as [Failed]: this attempt had no effect, and the same request may work later.
func NotApplied(err error) error { return mark(err, verdict{kind: notApplied}) }

// Rejected marks err as [Failed]: this attempt had no effect, and the request itself is refused.
func Rejected(err error) error { return mark(err, verdict{kind: rejected}) }

// Settled marks err as [Rejected] and final for its key: no earlier attempt had an effect either.
// It is the only failure that ends the doubt left by an [Unknown] attempt.
func Settled(err error) error { return mark(err, verdict{kind: settled}) }

// Uncertain marks err as [Unknown], whatever marks lie beneath.
func Uncertain(err error) error { return mark(err, verdict{kind: uncertain}) }

// Pending marks err as [Unknown] with one thing known: the callee is still working under the
// request's key and will not start the work twice, so it is safe to ask again.
func Pending(err error) error { return mark(err, verdict{kind: pending}) }

// IsNotApplied reports whether err is [Failed] and the same request may work later.
func IsNotApplied(err error) bool { return read(err).kind == notApplied }

// IsRejected reports whether err is marked [Rejected] or [Settled].
func IsRejected(err error) bool {
	k := read(err).kind
	return k == rejected || k == settled
}

// IsSettled reports whether err is marked [Settled].
func IsSettled(err error) bool { return read(err).kind == settled }

// IsPending reports whether err is marked [Pending].
func IsPending(err error) bool { return read(err).kind == pending }

// IsMarked reports whether err, or any error that it wraps, has a mark. It tells a deliberate
// [Uncertain] from an error that nobody has judged, which an adapter is free to mark.
func IsMarked(err error) bool {
	_, ok := errors.AsType[*marked](err)
	return ok
}

// Relayed keeps the outcome of err and flags it as a report on one inner call, which says nothing
// of what else the calling function did. Adapters, retry loops and idem.Op flag what they return.
func Relayed(err error) error {
	v := read(err)
	if v.relayed || v.kind == uncertain {
		return err
	}
	return mark(err, verdict{kind: v.kind, relayed: true})
}

// Own reads err as the outcome of the whole function that returned it. A mark that the function set
// itself stands. A [Relayed] one becomes [Uncertain].
func Own(err error) error {
	if read(err).relayed {
		return Uncertain(err)
	}
	return err
}

// Adopt makes the outcome of an inner call the function's own. Use it only where that call is the
// function's one effect. [Settled] becomes [Rejected], since the inner call's key may not be the
// one that the function's earlier attempts used.
func Adopt(err error) error {
	switch read(err).kind {
	case notApplied:
		return NotApplied(err)
	case rejected, settled:
		return Rejected(err)
	default:
		return err
	}
}
