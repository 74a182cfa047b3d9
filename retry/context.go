package retry

import (
	"context"
	"sync/atomic"
)

type scopeKey struct{}

// scope is a context in which loops run: an attempt of an outer loop, or a server's request. A
// first attempt usually has none, which is what spares it an allocation.
type scope struct {
	context.Context
	attempt int
	spent   atomic.Int64 // by the most costly loop that gave up in this scope
}

func (s *scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

func (s *scope) charge(spent int) {
	for s != nil {
		old := s.spent.Load()
		if old >= int64(spent) || s.spent.CompareAndSwap(old, int64(spent)) {
			return
		}
	}
}

// Attempt returns the number, from 1, of the attempt that ctx was given to. Outside a loop it is 1.
func Attempt(ctx context.Context) int {
	if s := scopeOf(ctx); s != nil {
		return s.attempt
	}
	return 1
}

// Track lets a server learn what its handler spent on retries, to tell its client (see [Spent]).
// The function returns the most attempts used by a loop that gave up under the returned context,
// or zero. retryhttp.Handler does this for HTTP.
func Track(ctx context.Context) (context.Context, func() int) {
	s := &scope{Context: ctx, attempt: Attempt(ctx)}
	return s, func() int { return int(s.spent.Load()) }
}
