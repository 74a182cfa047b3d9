package retrymigrate

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	avast "github.com/avast/retry-go/v4"
	"github.com/cenkalti/backoff/v7"
	sethvargo "github.com/sethvargo/go-retry"

	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/retry"
)

var (
	errBusy     = errors.New("busy")
	errNotFound = errors.New("not found")
)

type (
	fetcher func(context.Context) (string, error)
	loop    func(context.Context, fetcher) (string, error)
)

func cenkaltiBefore(ctx context.Context, fetch fetcher) (string, error) {
	return backoff.Retry(ctx, func() (string, error) {
		user, err := fetch(ctx)
		if errors.Is(err, errNotFound) {
			return "", backoff.Permanent(err)
		}
		return user, err
	}, backoff.WithMaxTries(5), backoff.WithMaxElapsedTime(time.Minute))
}

func cenkaltiAfter(ctx context.Context, fetch fetcher) (string, error) {
	policy := retry.Policy{Idempotent: true, MaxAttempts: 5, MaxElapsed: time.Minute}
	return retry.Do(ctx, policy, func(ctx context.Context) (string, error) {
		user, err := fetch(ctx)
		if errors.Is(err, errNotFound) {
			return "", retry.Stop(err)
		}
		return user, err
	})
}

func avastBefore(ctx context.Context, fetch fetcher) (string, error) {
	return avast.DoWithData(func() (string, error) { return fetch(ctx) },
		avast.Context(ctx),
		avast.Attempts(5),
		avast.Delay(100*time.Millisecond),
		avast.DelayType(avast.BackOffDelay),
		avast.MaxDelay(500*time.Millisecond),
		avast.RetryIf(func(err error) bool { return !errors.Is(err, errNotFound) }),
	)
}

func avastAfter(ctx context.Context, fetch fetcher) (string, error) {
	return retry.Do(ctx, retry.Policy{
		Idempotent:  true,
		MaxAttempts: 5,
		Backoff:     retry.Exponential(100*time.Millisecond, 2).WithMax(500 * time.Millisecond),
		RetryIf:     func(err error) bool { return !errors.Is(err, errNotFound) },
	}, fetch)
}

func sethvargoBefore(ctx context.Context, fetch fetcher) (string, error) {
	b := sethvargo.WithMaxRetries(4, sethvargo.WithCappedDuration(4*time.Second, sethvargo.NewFibonacci(time.Second)))
	return sethvargo.DoValue(ctx, b, func(ctx context.Context) (string, error) {
		user, err := fetch(ctx)
		if errors.Is(err, errBusy) {
			return "", sethvargo.RetryableError(err)
		}
		return user, err
	})
}

func sethvargoAfter(ctx context.Context, fetch fetcher) (string, error) {
	policy := retry.Policy{MaxAttempts: 5, Backoff: retry.Fibonacci(time.Second).WithMax(4 * time.Second)}
	return retry.Do(ctx, policy, func(ctx context.Context) (string, error) {
		user, err := fetch(ctx)
		if errors.Is(err, errBusy) {
			return "", outcome.NotApplied(err) // "busy" proves that nothing happened
		}
		return user, err
	})
}

// play returns the waits between attempts that end as scripted, the last repeating.
func play(t *testing.T, run loop, script ...error) (waits []time.Duration) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		calls, last := 0, time.Now()
		user, err := run(t.Context(), func(context.Context) (string, error) {
			if calls++; calls > 1 {
				waits, last = append(waits, time.Since(last)), time.Now()
			}
			return "ada", script[min(calls, len(script))-1]
		})
		if !errors.Is(err, script[len(script)-1]) || err == nil && user != "ada" {
			t.Errorf("%v gave %q, %v", script, user, err)
		}
	})
	return waits
}

func TestLoopsBehaveAlike(t *testing.T) {
	same := func(a, b time.Duration) bool { return a == b }
	sameButForJitter := func(a, b time.Duration) bool { return a <= 3*b && b <= 3*a }
	for name, c := range map[string]struct {
		before, after loop
		alike         func(a, b time.Duration) bool
	}{
		"cenkalti":  {cenkaltiBefore, cenkaltiAfter, sameButForJitter},
		"avast":     {avastBefore, avastAfter, same},
		"sethvargo": {sethvargoBefore, sethvargoAfter, same},
	} {
		for _, script := range [][]error{{nil}, {errBusy, errBusy, nil}, {errBusy}, {errBusy, errNotFound}} {
			if before, after := play(t, c.before, script...), play(t, c.after, script...); !slices.EqualFunc(before, after, c.alike) {
				t.Errorf("%s on %v: waited %v before and %v after", name, script, before, after)
			}
		}
	}
}

func TestALimitForOneError(t *testing.T) {
	before := func(ctx context.Context, fetch fetcher) (string, error) {
		return avast.DoWithData(func() (string, error) { return fetch(ctx) }, avast.AttemptsForError(2, errBusy))
	}
	after := func(ctx context.Context, fetch fetcher) (string, error) {
		policy := retry.Policy{Idempotent: true, MaxAttempts: 10}

		busy := 0 // one counter per call
		policy.RetryIf = func(err error) bool {
			if errors.Is(err, errBusy) {
				busy++
			}
			return busy < 2
		}

		return retry.Do(ctx, policy, fetch)
	}
	script := []error{errNotFound, errBusy, errNotFound, errBusy}
	if b, a := len(play(t, before, script...)), len(play(t, after, script...)); b != 3 || a != 3 {
		t.Errorf("%d retries before and %d after", b, a)
	}
}

func TestALoopOfYourOwn(t *testing.T) {
	ticking := func(ctx context.Context, fetch fetcher) (string, error) {
		schedule := retry.Exponential(time.Second, 2).WithMax(time.Minute)
		var delay time.Duration
		for attempt := 1; ; attempt++ {
			if user, err := fetch(ctx); err == nil {
				return user, nil
			}
			delay = schedule.Delay(attempt, delay)
			select {
			case <-time.After(delay):
			case <-ctx.Done():
				return "", ctx.Err()
			}
		}
	}
	if got := play(t, ticking, errBusy, errBusy, nil); !slices.Equal(got, []time.Duration{time.Second, 2 * time.Second}) {
		t.Error(got)
	}
}
