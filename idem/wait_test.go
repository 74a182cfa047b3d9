package idem_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/retry"
)

func TestADuplicateInTheSameProcessWakesAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		const takes = 1234 * time.Millisecond
		o, start := w.op(w.start(), after(takes, "v", nil)), time.Now()
		first := w.begin(o, "a")
		w.wantValue(w.call(o, "a"), "v", true)
		if got := time.Since(start); got != takes {
			w.Fatalf("woke after %v", got)
		}
		w.wantValue(first(), "v", false)
	})
}

func TestAThousandWaitersCostTheStoreAboutWhatOneDoes(t *testing.T) {
	cost := func(waiters int) (calls int64) {
		inWorld(t, func(w *world) {
			first := w.begin(w.op(w.start(), after(3*time.Second, "v", nil)), "a")
			p := w.start()
			p.set(func(_ context.Context, do func() (idem.Snapshot, error)) (idem.Snapshot, error) {
				time.Sleep(time.Millisecond)
				return do()
			})
			var wg sync.WaitGroup
			for i := range waiters {
				wg.Go(func() {
					time.Sleep(time.Duration(i/2) * 2 * time.Millisecond)
					if got := w.call(w.op(p), "a"); got.err != nil || got.Value != "v" {
						w.Errorf("got %+v", got)
					}
				})
			}
			wg.Wait()
			first()
			w.wantRuns(1)
			calls = p.calls.Load()
		})
		return calls
	}
	if one, many := cost(1), cost(1000); many > one*5/4 {
		t.Fatalf("one waiter made %d calls, and a thousand %d", one, many)
	}
}

func TestTheWaitEndsWithErrRunning(t *testing.T) {
	for setting, want := range map[time.Duration]time.Duration{0: 10 * time.Second, time.Second: time.Second, idem.NoWait: 0} {
		inWorld(t, func(w *world) {
			o := w.op(w.start(idem.Options{Wait: setting}), after(time.Minute, "v", nil))
			defer w.begin(o, "a")()
			start := time.Now()
			w.wantError(w.call(o, "a").err, idem.ErrRunning, outcome.Unknown)
			if got := time.Since(start); got != want {
				w.Fatalf("waited %v, want %v", got, want)
			}
		})
	}
}

func TestRetryAlwaysAsksAgainAboutARunningKey(t *testing.T) {
	inWorld(t, func(w *world) {
		o := w.op(w.start(idem.Options{Wait: idem.NoWait}), after(100*time.Millisecond, "v", nil))
		defer w.begin(o, "a")()
		got, err := retry.Do(w.Context(), retry.Policy{}, func(ctx context.Context) (string, error) { return o.Do(ctx, key, "a") })
		if got != "v" || err != nil {
			w.Fatal(got, err)
		}
	})
}

func TestAWaiterIsNeverToldFailed(t *testing.T) {
	inWorld(t, func(w *world) {
		defer w.begin(w.op(w.start(), after(time.Minute, "v", nil)), "a")()
		p := w.start()
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		_, err := w.op(p).Do(ctx, key, "a")
		w.wantError(err, context.DeadlineExceeded, outcome.Unknown)

		waiter := w.begin(w.op(p), "a")
		p.set(refuse)
		w.wantError(waiter().err, idem.ErrRunning, outcome.Unknown)
	})
}

func TestWaitersCompeteOnceTheKeyIsFreed(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start()
		first := w.begin(w.op(p, after(time.Second, "", errDown)), "a")
		var waiters []func() reply
		for _, p := range []*process{p, p, w.start(), w.start()} {
			waiters = append(waiters, w.begin(w.op(p), "a"))
		}
		w.wantError(first().err, errDown, outcome.Failed)
		for _, wait := range waiters {
			if got := wait(); got.Value != "a2" {
				w.Fatalf("got %+v", got)
			}
		}
		w.wantRuns(2)
	})
}

func TestACallIsNotAnsweredFromBeforeItBegan(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start()
		o, elsewhere := w.op(p), w.op(w.start())
		o.Business, elsewhere.Business = true, true
		won := w.call(o, "a")
		p.set(func(_ context.Context, do func() (idem.Snapshot, error)) (idem.Snapshot, error) {
			defer time.Sleep(time.Second)
			return do()
		})
		early := w.begin(o, "a")
		if err := elsewhere.Release(w.Context(), key, won.Generation); err != nil {
			w.Fatal(err)
		}
		w.wantValue(w.call(o, "b"), "b2", false)
		w.wantValue(early(), "a1", true)
	})
}

func TestWaitersDoNotSeeTheHoldersBufferReused(t *testing.T) {
	inWorld(t, func(w *world) {
		p, buffer := w.start(), []byte("mine")
		call := idem.Call{Name: "op", Key: key, Run: func(context.Context, []byte) (idem.Reply, error) {
			time.Sleep(time.Second)
			return idem.Reply{Data: buffer}, nil
		}}
		var answers [2]idem.Answer
		var wg sync.WaitGroup
		for i := range answers {
			wg.Go(func() { answers[i], _ = p.Do(w.Context(), call) })
		}
		wg.Wait()
		copy(buffer, "next")
		for _, ans := range answers {
			if ans.Replayed == ans.Ran || ans.Replayed && string(ans.Data) != "mine" {
				w.Fatalf("got %+v", ans)
			}
		}
	})
}
