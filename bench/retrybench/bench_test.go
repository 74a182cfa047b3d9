package retrybench

import (
	"context"
	"errors"
	"testing"
	"time"

	avast "github.com/avast/retry-go/v4"
	"github.com/cenkalti/backoff/v7"
	sethvargo "github.com/sethvargo/go-retry"

	"github.com/onceward/onceward/retry"
)

//go:noinline
func work(context.Context) (int, error) { return 42, nil }

func measure(b *testing.B, name string, call func(context.Context) (int, error)) {
	b.Run(name, func(b *testing.B) {
		ctx := b.Context()
		b.ReportAllocs()
		for b.Loop() {
			if n, err := call(ctx); n != 42 || err != nil {
				b.Fatal(n, err)
			}
		}
	})
}

// Three attempts with exponential backoff. Whatever a library lets calls share is built once; the
// backoffs of cenkalti and sethvargo hold a call's state, so each call needs its own.
func BenchmarkFirstTry(b *testing.B) {
	policy := retry.Policy{MaxAttempts: 3, Backoff: retry.Exponential(time.Second, 2)}
	measure(b, "onceward", func(ctx context.Context) (int, error) { return retry.Do(ctx, policy, work) })
	measure(b, "sethvargo", func(ctx context.Context) (int, error) {
		return sethvargo.DoValue(ctx, sethvargo.WithMaxRetries(2, sethvargo.NewExponential(time.Second)), work)
	})
	tries := backoff.WithMaxTries(3)
	measure(b, "cenkalti", func(ctx context.Context) (int, error) {
		return backoff.Retry(ctx, func() (int, error) { return work(ctx) }, tries)
	})
	attempts, delay := avast.Attempts(3), avast.Delay(time.Second)
	measure(b, "avast", func(ctx context.Context) (int, error) {
		return avast.DoWithData(func() (int, error) { return work(ctx) }, attempts, delay, avast.Context(ctx))
	})
}

// The peers' best case: a constant delay with no limit holds no state, so calls can share it.
func BenchmarkFirstTryUnlimited(b *testing.B) {
	policy := retry.Policy{MaxAttempts: retry.Unlimited, Backoff: retry.Constant(time.Second)}
	measure(b, "onceward", func(ctx context.Context) (int, error) { return retry.Do(ctx, policy, work) })
	constant := sethvargo.NewConstant(time.Second)
	measure(b, "sethvargo", func(ctx context.Context) (int, error) { return sethvargo.DoValue(ctx, constant, work) })
}

// Two failures and a success, with the shortest delay that each library allows.
func BenchmarkThirdTry(b *testing.B) {
	failure, calls := errors.New("failed"), 0
	flaky := func(err error) (int, error) {
		if calls++; calls%3 != 0 {
			return 0, err
		}
		return 42, nil
	}
	policy := retry.Policy{Idempotent: true, Backoff: retry.Constant(0)}
	measure(b, "onceward", func(ctx context.Context) (int, error) {
		return retry.Do(ctx, policy, func(context.Context) (int, error) { return flaky(failure) })
	})
	retryable, shortest := sethvargo.RetryableError(failure), sethvargo.NewConstant(1)
	measure(b, "sethvargo", func(ctx context.Context) (int, error) {
		return sethvargo.DoValue(ctx, sethvargo.WithMaxRetries(2, shortest), func(context.Context) (int, error) { return flaky(retryable) })
	})
	tries, zero := backoff.WithMaxTries(3), backoff.WithBackOff(&backoff.ZeroBackOff{})
	measure(b, "cenkalti", func(ctx context.Context) (int, error) {
		return backoff.Retry(ctx, func() (int, error) { return flaky(failure) }, tries, zero)
	})
	attempts, delay, fixed := avast.Attempts(3), avast.Delay(0), avast.DelayType(avast.FixedDelay)
	measure(b, "avast", func(ctx context.Context) (int, error) {
		return avast.DoWithData(func() (int, error) { return flaky(failure) }, attempts, delay, fixed, avast.Context(ctx))
	})
}
