package idem_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
)

func TestNoClaimNoRun(t *testing.T) {
	silence := func(ctx context.Context, _ func() (idem.Snapshot, error)) (idem.Snapshot, error) {
		<-ctx.Done()
		return idem.Snapshot{}, ctx.Err()
	}
	for _, f := range []fault{refuse, loseReply, silence} {
		inWorld(t, func(w *world) {
			p, start := w.start(), time.Now()
			p.set(f)
			for _, wait := range []func() reply{w.begin(w.op(p), "a"), w.begin(w.op(p), "a")} {
				w.wantError(wait().err, idem.ErrStore, outcome.Failed)
			}
			if took := time.Since(start); took > 5*time.Second {
				w.Fatalf("took %v", took)
			}
			w.wantRuns(0)
			time.Sleep(time.Minute)
			p.heal()
			time.Sleep(10 * time.Second)
			w.wantValue(w.call(w.op(p), "a"), "a1", false)
		})
	}
}

func TestALostReplyAtEachStepChangesNothing(t *testing.T) {
	for _, end := range []error{nil, errDown, outcome.Rejected(errBoom)} {
		for nth := range int64(4) { // the claim, two renewals, the result
			inWorld(t, func(w *world) {
				p := w.start()
				p.set(func(ctx context.Context, do func() (idem.Snapshot, error)) (idem.Snapshot, error) {
					if p.calls.Load() == nth+1 {
						return loseReply(ctx, do)
					}
					return do()
				})
				got := w.call(w.op(p, after(lease*3/4, "v", end)), "a")
				if !errors.Is(got.err, end) || outcome.Of(got.err) != outcome.Of(end) || p.calls.Load() != 5 {
					w.Fatalf("losing reply %d of %d: got %+v", nth+1, p.calls.Load(), got)
				}
				w.wantState(got.State)
				w.wantRuns(1)
			})
		}
	}
}

func TestAClaimThatLandsAfterItsCallerGaveUpIsWithdrawn(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start()
		p.set(func(ctx context.Context, do func() (idem.Snapshot, error)) (idem.Snapshot, error) {
			p.heal()
			time.AfterFunc(8*time.Second, func() { _, _ = do() })
			<-ctx.Done()
			return idem.Snapshot{}, ctx.Err()
		})
		w.wantError(w.call(w.op(p), "a").err, idem.ErrStore, outcome.Failed)
		time.Sleep(4 * time.Second)
		w.wantState(idem.Running)
		w.wantValue(w.call(w.op(w.start()), "a"), "a1", false)
	})
}

func TestAClaimThatComesBackAfterATakeoverDoesNotRun(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start()
		p.set(func(_ context.Context, do func() (idem.Snapshot, error)) (idem.Snapshot, error) {
			p.heal()
			defer time.Sleep(2 * lease) // the process is paused with the reply in hand
			return do()
		})
		first := w.begin(rerunning(w.op(p)), "a")
		time.Sleep(lease + time.Second)
		w.wantValue(w.call(rerunning(w.op(w.start())), "a"), "a1", false)
		w.wantValue(first(), "a1", true)
		w.wantRuns(1)
	})
}

func TestAResultThatCannotBeStoredIsReturnedAndWrittenLater(t *testing.T) {
	for state, end := range map[idem.State]error{idem.Succeeded: nil, idem.Rejected: outcome.Settled(errBoom), idem.Absent: errDown} {
		inWorld(t, func(w *world) {
			p := w.start()
			first := w.begin(w.op(p, after(time.Second, "v", end)), "a")
			p.set(refuse)
			got := first()
			if end == nil {
				w.wantValue(got, "v", false)
			} else if w.wantError(got.err, end, outcome.Failed); outcome.IsSettled(got.err) || got.State != idem.Absent {
				w.Fatalf("%+v is called final, though it is not stored", got)
			}
			time.Sleep(time.Hour)
			p.heal()
			if err := p.Close(w.Context()); err != nil {
				w.Fatal(err)
			}
			w.wantState(state)
		})
	}
}

func TestAnUnreadableRecordIsNeverAbsent(t *testing.T) {
	for _, data := range []string{"", "\x00", "\x01garbage", "\x02from the future"} {
		inWorld(t, func(w *world) {
			if _, err := w.store.Insert(w.Context(), "op/k", idem.Write{Version: 1, State: idem.Unknown, Data: []byte(data)}); err != nil {
				w.Fatal(err)
			}
			o := rerunning(w.op(w.start()))
			w.wantError(w.call(o, "a").err, idem.ErrUnreadable, outcome.Unknown)
			_, err := o.Void(w.Context(), key)
			w.wantError(err, idem.ErrUnreadable, outcome.Unknown)
			w.wantRuns(0)

			if _, err := w.op(w.start(), failing(errBoom)).Do(w.Context(), idem.NewKey("other"), "a"); err == nil {
				w.Fatal("no error")
			}
			var good, bad int
			for rec, err := range o.Guard.List(w.Context(), idem.Filter{State: idem.Unknown}) {
				if err == nil {
					good++
				} else if w.wantError(err, idem.ErrUnreadable, outcome.Unknown); rec.Key == key {
					bad++
				}
			}
			if good != 1 || bad != 1 {
				w.Fatalf("listed %d good and %d bad", good, bad)
			}
		})
	}
}
