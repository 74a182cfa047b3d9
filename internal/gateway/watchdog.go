package gateway

import (
	"context"
	"errors"
	"sync"
	"time"
)

var errSilent = errors.New("the upstream was silent for longer than the timeout")

// watchdog cancels an attempt on which the upstream makes no progress.
type watchdog struct {
	cancel context.CancelCauseFunc
	timer  *time.Timer

	mu      sync.Mutex
	limit   time.Duration
	replied bool // the upload no longer moves the timer
}

func (w *watchdog) start(ctx context.Context, limit time.Duration) context.Context {
	ctx, w.cancel = context.WithCancelCause(ctx)
	w.limit = limit
	w.timer = time.AfterFunc(limit, func() { w.cancel(errSilent) })
	return ctx
}

// pause stops the clock while the upload waits for the client.
func (w *watchdog) pause() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.replied {
		w.timer.Stop()
	}
}

// resume gives the upstream its full time again.
func (w *watchdog) resume() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.replied {
		w.timer.Reset(w.limit)
	}
}

// rest stops the clock once there is a reply, or no hope of one.
func (w *watchdog) rest() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.replied = true
	w.timer.Stop()
}

// within runs read, a read of the reply, with the clock set to limit.
func (w *watchdog) within(limit time.Duration, read func() (int, error)) (int, error) {
	w.timer.Reset(limit)
	defer w.timer.Stop()
	return read()
}
