// Package lazy has a context with a timeout that costs no timer until somebody waits on it. Most
// calls to a store in memory never do.
package lazy

import (
	"context"
	"sync"
	"time"
)

// A Context behaves as the one from [context.WithTimeout] does.
type Context struct {
	parent   context.Context
	deadline time.Time

	mu       sync.Mutex
	real     context.Context
	cancel   context.CancelFunc
	released bool
}

// WithTimeout returns a context that ends with parent, after d, or on Release.
func WithTimeout(parent context.Context, d time.Duration) *Context {
	return &Context{parent: parent, deadline: time.Now().Add(d)}
}

// OnlyTimesOut reports whether nothing but its deadline can end ctx while its maker waits. Such a
// wait needs no goroutine to watch it: a deadline on the socket will do.
func OnlyTimesOut(ctx context.Context) bool {
	c, ok := ctx.(*Context)
	return ok && c.parent.Done() == nil
}

// Release ends the context and frees its timer.
func (c *Context) Release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.released = true; c.cancel != nil {
		c.cancel()
	}
}

// Deadline implements [context.Context].
func (c *Context) Deadline() (time.Time, bool) {
	if d, ok := c.parent.Deadline(); ok && d.Before(c.deadline) {
		return d, true
	}
	return c.deadline, true
}

// Done implements [context.Context].
func (c *Context) Done() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.start().Done()
}

// Err implements [context.Context].
func (c *Context) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.real == nil && !c.released && c.parent.Err() == nil && time.Until(c.deadline) > 0 {
		return nil
	}
	return c.start().Err()
}

// Value implements [context.Context].
func (c *Context) Value(key any) any {
	c.mu.Lock()
	from := c.real
	c.mu.Unlock()
	if from == nil {
		from = c.parent
	}
	return from.Value(key)
}

func (c *Context) start() context.Context {
	if c.real == nil {
		c.real, c.cancel = context.WithDeadline(c.parent, c.deadline)
		if c.released {
			c.cancel()
		}
	}
	return c.real
}
