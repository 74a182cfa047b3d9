package retry_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/retry"
)

func fetchUser(ctx context.Context, id int) (string, error) {
	if retry.Attempt(ctx) < 3 {
		return "", errors.New("connection reset")
	}
	return fmt.Sprint("user ", id), nil
}

func ExampleDo() {
	ctx := context.Background()

	policy := retry.Policy{
		Idempotent:     true, // a read: safe to repeat after any error
		MaxAttempts:    5,
		AttemptTimeout: 2 * time.Second,
		Backoff:        retry.Exponential(10*time.Millisecond, 2).WithMax(time.Second).WithJitter(retry.FullJitter),
	}
	user, err := retry.Do(ctx, policy, func(ctx context.Context) (string, error) {
		return fetchUser(ctx, 42)
	})

	fmt.Println(user, err)
	// Output: user 42 <nil>
}

// Without Idempotent, only an error that proves that nothing happened is retried.
func ExampleRun() {
	policy := retry.Policy{Backoff: retry.Constant(time.Millisecond)}
	err := retry.Run(context.Background(), policy, func(ctx context.Context) error {
		if retry.Attempt(ctx) == 1 {
			return outcome.NotApplied(errors.New("connection refused"))
		}
		return errors.New("connection reset")
	})
	fmt.Println(outcome.Of(err))
	fmt.Println(err)
	// Output:
	// unknown
	// connection reset (after 2 attempts: not retried, since it may have taken effect; set Policy.Idempotent if a repeat is harmless)
}

// A function with two effects must not pass on the second one's "not applied".
func ExampleRun_twoEffects() {
	ctx, charges := context.Background(), 0
	charge := func(context.Context) error { charges++; return nil }
	sendReceipt := func(context.Context) error { return outcome.NotApplied(errors.New("connection refused")) }

	err := retry.Run(ctx, retry.Policy{}, func(ctx context.Context) error {
		if err := charge(ctx); err != nil {
			return err
		}
		return outcome.Uncertain(sendReceipt(ctx)) // the card is charged, whatever the mailer says
	})

	fmt.Println(outcome.Of(err), charges)
	// Output: unknown 1
}

func ExampleError() {
	policy := retry.Policy{Idempotent: true, Backoff: retry.Constant(time.Millisecond)}
	err := retry.Run(context.Background(), policy, func(ctx context.Context) error {
		if retry.Attempt(ctx) == 1 {
			return errors.New("timeout")
		}
		return outcome.NotApplied(errors.New("refused"))
	})
	if e, ok := errors.AsType[*retry.Error](err); ok {
		fmt.Println(outcome.Of(e), e.Causes, e.Reason)
	}
	// Output: unknown [timeout refused refused] no attempts left
}

func ExampleStop() {
	err := retry.Run(context.Background(), retry.Policy{Idempotent: true}, func(context.Context) error {
		return retry.Stop(errors.New("disk corrupt"))
	})
	fmt.Println(err)
	// Output: disk corrupt (after 1 attempt: told not to retry)
}

func ExampleAfter() {
	policy := retry.Policy{
		MaxAttempts: 2,
		Backoff:     retry.Constant(time.Millisecond),
		OnRetry:     func(_ context.Context, e retry.Event) { fmt.Println(e.Attempt, e.Err, e.Delay) },
	}
	_ = retry.Run(context.Background(), policy, func(context.Context) error {
		return retry.After(outcome.NotApplied(errors.New("rate limited")), 20*time.Millisecond)
	})
	// Output: 1 rate limited 20ms
}

func ExampleBackoff_Delay() {
	backoff := retry.Fibonacci(time.Second).WithMax(6 * time.Second)
	var delay time.Duration
	for attempt := 1; attempt <= 5; attempt++ {
		delay = backoff.Delay(attempt, delay)
		fmt.Print(delay, " ")
	}
	// Output: 1s 2s 3s 5s 6s
}

func ExampleBudget() {
	policy := retry.Policy{Budget: &retry.Budget{}, Backoff: retry.Constant(0)}
	attempts := 0
	for range 1000 {
		_ = retry.Run(context.Background(), policy, func(context.Context) error {
			attempts++
			return outcome.NotApplied(errors.New("overloaded"))
		})
	}
	fmt.Println(attempts, "attempts for 1000 calls")
	// Output: 1109 attempts for 1000 calls
}

func ExampleBreaker() {
	policy := retry.Policy{Breaker: &retry.Breaker{Threshold: 2, Cooldown: time.Minute}}
	for range 3 {
		err := retry.Run(context.Background(), policy, func(context.Context) error { return errors.New("timeout") })
		fmt.Println(outcome.Of(err), errors.Is(err, retry.ErrBreakerOpen))
	}
	// Output:
	// unknown false
	// unknown false
	// failed true
}

func ExampleHedge() {
	ctx := context.Background()
	lookUp := func(ctx context.Context) (string, error) {
		if retry.Attempt(ctx) == 1 {
			<-ctx.Done() // a stalled replica
			return "", ctx.Err()
		}
		return "in stock", nil
	}

	answer, err := retry.Hedge(ctx, retry.Policy{Idempotent: true}, 20*time.Millisecond, lookUp)

	fmt.Println(answer, err)
	// Output: in stock <nil>
}

// Three layers of three attempts make three calls, not 27.
func Example_nested() {
	policy, calls := retry.Policy{Backoff: retry.Constant(time.Millisecond)}, 0
	layer := func(inner func(context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error { return retry.Run(ctx, policy, inner) }
	}
	_ = layer(layer(layer(func(context.Context) error {
		calls++
		return outcome.NotApplied(errors.New("refused"))
	})))(context.Background())
	fmt.Println(calls)
	// Output: 3
}
