package txn

import (
	"context"
	"math/rand/v2"
	"time"
)

// Pause sleeps before the given repeat, counted from zero: about half a millisecond at first,
// doubling up to about limit. It returns the context's error if that ends first.
func Pause(ctx context.Context, repeat int, limit time.Duration) error {
	d := min(500*time.Microsecond<<min(repeat, 20), limit)
	timer := time.NewTimer(d/2 + rand.N(d))
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}
