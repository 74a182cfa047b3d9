package retry

import "time"

// Stop makes err end the retrying, in every loop that it passes through. The outcome of err and its
// text are unchanged. Stop(nil) is nil.
func Stop(err error) error { return advise(err, advice{stop: true}) }

// After asks for at least d before the next attempt, as a server's Retry-After does. It does not
// make err retryable: the outcome still decides that. After(nil, d) is nil.
func After(err error, d time.Duration) error { return advise(err, advice{after: d}) }

// Spent says that err is the end of n attempts made elsewhere, such as by the server that answered.
// A loop counts it as n of its own. Spent(nil, n) is nil.
func Spent(err error, n int) error { return advise(err, advice{spent: n}) }

// RequestedDelay returns the delay that err asks for through [After], or zero.
func RequestedDelay(err error) time.Duration { return adviceOf(err).after }

// advice is what an error says about the next attempt, apart from its outcome.
type advice struct {
	stop  bool
	after time.Duration
	spent int
}

func (a advice) and(b advice) advice {
	return advice{a.stop || b.stop, max(a.after, b.after), max(a.spent, b.spent)}
}

type advised struct {
	error
	advice
}

func (a *advised) Unwrap() error { return a.error }

func advise(err error, a advice) error {
	if err == nil {
		return nil
	}
	return &advised{err, a}
}

// adviceOf gathers the most cautious advice in err. An inner loop's error speaks for that loop's
// attempts, whose own advice may be stale.
func adviceOf(err error) advice {
	var all advice
	for {
		switch e := err.(type) { //nolint:errorlint // this is the walk over wrapped errors
		case *advised:
			all, err = all.and(e.advice), e.error
		case *Error:
			return all.and(e.advice)
		case interface{ Unwrap() error }:
			err = e.Unwrap()
		case interface{ Unwrap() []error }:
			for _, part := range e.Unwrap() {
				all = all.and(adviceOf(part))
			}
			return all
		default:
			return all
		}
	}
}
