package idem_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
)

func rerunning(o op) op {
	o.Recover = idem.Rerun(time.Hour)
	return o
}

func TestALiveHolderIsNotTakenOver(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.begin(rerunning(w.op(w.start(), func(ctx context.Context, _ string) (string, error) {
			time.Sleep(5 * lease)
			return "v", ctx.Err()
		})), "a")
		w.wantValue(w.call(rerunning(w.op(w.start(idem.Options{Wait: time.Hour}))), "a"), "v", true)
		w.wantValue(first(), "v", false)
		w.wantEvents(idem.EventLeaseLost, 0)
	})
}

func TestALostLeaseCancelsOnlyWhereSomeoneMayTakeOver(t *testing.T) {
	for _, c := range []struct {
		recovery idem.Recovery
		want     error
	}{{idem.Recovery{}, nil}, {idem.Rerun(time.Hour), idem.ErrLeaseLost}} {
		inWorld(t, func(w *world) {
			var running context.Context
			p := w.start()
			o := w.op(p, func(ctx context.Context, _ string) (string, error) {
				running = ctx
				time.Sleep(time.Minute)
				return "late", nil
			})
			o.Recover = c.recovery
			first := w.cutOff(p, o, "a")
			if got := context.Cause(running); !errors.Is(got, c.want) {
				w.Fatalf("cause %v, want %v", got, c.want)
			}
			w.wantEvents(idem.EventLeaseLost, 1)
			w.wantError(w.call(w.op(w.start()), "a").err, idem.ErrUnknown, outcome.Unknown)
			p.heal()
			w.wantValue(first(), "late", false)
			w.wantState(idem.Succeeded)
			w.wantRuns(1)
		})
	}
}

func TestAPausedHolderCannotOverwriteItsSuccessor(t *testing.T) {
	for _, late := range []error{nil, errBoom, errDown, outcome.Settled(errBoom)} {
		inWorld(t, func(w *world) {
			p := w.start()
			first := w.cutOff(p, rerunning(w.op(p, after(time.Minute, "late", late))), "a")
			w.wantValue(w.call(rerunning(w.op(w.start())), "a"), "a2", false)
			p.heal()
			w.wantValue(first(), "a2", true)
			w.wantValue(w.call(w.op(p), "a"), "a2", true)
			w.wantEvents(idem.EventConflict, 0)
		})
	}
}

func TestALateSuccessIsNotLost(t *testing.T) {
	for _, successorTakes := range []time.Duration{0, 2 * time.Minute} {
		inWorld(t, func(w *world) {
			p := w.start()
			first := w.cutOff(p, rerunning(w.op(p, after(time.Minute, "late", nil))), "a")
			second := w.begin(rerunning(w.op(w.start(), after(successorTakes, "", errBoom))), "a")
			p.heal()
			w.wantValue(first(), "late", false)
			if got := second(); successorTakes > 0 {
				w.wantValue(got, "late", true)
			}
			w.wantValue(w.call(w.op(p), "a"), "late", true)
		})
	}
}

func TestASupersededFailureChangesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start()
		first := w.cutOff(p, rerunning(w.op(p, after(time.Minute, "", outcome.Settled(errBoom)))), "a")
		second := w.begin(rerunning(w.op(w.start(), after(2*time.Minute, "v", nil))), "a")
		p.heal()
		w.wantError(first().err, idem.ErrUnknown, outcome.Unknown)
		w.wantState(idem.Running)
		w.wantValue(second(), "v", false)
	})
}

func TestALateFailureOfTheOnlyAttemptSettlesTheKey(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start()
		first := w.cutOff(p, w.op(p, after(time.Minute, "", errDown)), "a")
		w.wantError(first().err, errDown, outcome.Failed)
		w.wantState(idem.Unknown)
		p.heal()
		time.Sleep(2 * time.Second)
		w.wantState(idem.Absent)
	})
}

func TestFencesRiseThroughTakeoversAndDeletion(t *testing.T) {
	inWorld(t, func(w *world) {
		var fences []int64
		ends := []error{errDown, errDown, errBoom, errBoom, nil, nil}
		o := rerunning(w.op(w.start(), func(ctx context.Context, _ string) (string, error) {
			fences = append(fences, idem.Fence(ctx))
			return "", ends[len(fences)-1]
		}))
		for range 5 {
			w.call(o, "a")
		}
		time.Sleep(2 * day)
		w.call(o, "a")
		w.wantRuns(6)
		for i := 1; i < len(fences); i++ {
			if fences[i] <= fences[i-1] {
				w.Fatal(fences)
			}
		}
	})
}

func TestClose(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start()
		o := w.op(p, after(5*time.Second, "v", nil))
		first, waiter := w.begin(o, "a"), w.begin(o, "a")
		closed := make(chan error)
		go func() { closed <- p.Close(w.Context()) }()
		time.Sleep(time.Second)
		_, err := o.Do(w.Context(), idem.NewKey("new"), "a")
		w.wantError(err, idem.ErrClosed, outcome.Failed)
		if err := <-closed; err != nil {
			w.Fatal(err)
		}
		w.wantState(idem.Succeeded)
		w.wantValue(first(), "v", false)
		w.wantValue(waiter(), "v", true)
	})
	inWorld(t, func(w *world) {
		p := w.start()
		first := w.begin(w.op(p, func(ctx context.Context, _ string) (string, error) {
			<-ctx.Done()
			time.Sleep(time.Second)
			return "late", nil
		}), "a")
		grace, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		w.wantError(p.Close(grace), context.DeadlineExceeded, outcome.Unknown)
		w.wantState(idem.Unknown)
		w.wantValue(first(), "late", false)
		w.wantState(idem.Succeeded)
	})
}

func TestLock(t *testing.T) {
	inWorld(t, func(w *world) {
		var mu sync.Mutex // a holder that has lost the lock overlaps the next
		var fences []int64
		hold := func(p *process, d time.Duration, err error) error {
			return p.Lock(w.Context(), "op", key, func(_ context.Context, fence int64) error {
				mu.Lock()
				fences = append(fences, fence)
				mu.Unlock()
				time.Sleep(d)
				return err
			})
		}
		p, q, done := w.start(), w.start(), make(chan error)
		go func() { done <- hold(p, 10*lease, nil) }()
		time.Sleep(3 * lease)
		w.wantError(hold(q, 0, nil), idem.ErrLocked, outcome.Failed)

		p.set(refuse)
		time.Sleep(lease)
		w.wantState(idem.Absent)
		w.wantError(hold(q, 0, errBoom), errBoom, outcome.Unknown)
		p.heal()
		if err := hold(q, 0, nil); err != nil {
			w.Fatal(err)
		}
		go func() { done <- hold(q, 20*lease, nil) }()
		w.wantError(<-done, idem.ErrLeaseLost, outcome.Unknown)
		w.wantState(idem.Running) // the old holder did not release the new one's lock
		if err := <-done; err != nil {
			w.Fatal(err)
		}
		w.wantState(idem.Absent)
		if len(fences) != 4 || fences[0] >= fences[1] || fences[1] >= fences[2] || fences[2] >= fences[3] {
			w.Fatal(fences)
		}
	})
}

func TestALockInsideAnOperationKeepsItsDownstreamKey(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start()
		got := w.call(w.op(p, func(ctx context.Context, _ string) (string, error) {
			return "", p.Lock(ctx, "lock", key, func(locked context.Context, _ int64) error {
				if idem.DownstreamKey(locked) != idem.DownstreamKey(ctx) {
					return errors.New("a rerun would send another key")
				}
				return nil
			})
		}), "a")
		w.wantValue(got, "", false)
	})
}
