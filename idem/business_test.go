package idem_test

import (
	"testing"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
)

func business(o op) op {
	o.Business = true
	return o
}

func TestABusinessKeyHasOneWinnerUntilReleased(t *testing.T) {
	inWorld(t, func(w *world) {
		winner := w.begin(business(w.op(w.start(), after(time.Second, "a won", nil))), "a")
		o := business(w.op(w.start()))
		lost, won := w.call(o, "b"), winner()
		if w.wantError(lost.err, idem.ErrTaken, outcome.Failed); lost.Value != "a won" || lost.Generation != won.Generation {
			w.Fatalf("got %+v after %+v", lost, won)
		}
		time.Sleep(30 * day)
		w.wantValue(w.call(o, "a"), "a won", true)

		if err := o.Release(w.Context(), key, won.Generation); err != nil {
			w.Fatal(err)
		}
		w.wantValue(w.call(o, "b"), "b2", false)
		w.wantError(o.Release(w.Context(), key, won.Generation), idem.ErrNotHeld, outcome.Failed)
		w.wantError(w.call(o, "a").err, idem.ErrTaken, outcome.Failed)
	})
}

func TestOnlyAFailureFreesABusinessKey(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start()
		w.wantError(w.call(business(w.op(p, failing(outcome.Rejected(errBoom)))), "a").err, errBoom, outcome.Failed)
		unknown := w.call(business(w.op(p, failing(errBoom))), "b")
		o := rerunning(business(w.op(p)))
		w.wantError(w.call(o, "c").err, idem.ErrUnknown, outcome.Unknown)
		w.wantError(o.Release(w.Context(), key, unknown.Generation), idem.ErrNotHeld, outcome.Failed)
		w.wantRuns(2)
	})
}

func TestAnotherClaimantFinishesAnAbandonedClaimFirst(t *testing.T) {
	for _, c := range []struct {
		recovery idem.Recovery
		value    string
		err      error
	}{
		{answering("a won", true, nil), "a won", idem.ErrTaken},
		{answering("", false, nil), "a2", idem.ErrTaken},
		{answering("", false, outcome.Settled(errBoom)), "b2", nil},
		{answering("", false, errBoom), "", idem.ErrUnknown},
	} {
		inWorld(t, func(w *world) {
			w.leaveUnknown(func(o *op) { o.Business, o.KeepInput = true, true })
			o := business(w.op(w.start()))
			o.Recover, o.KeepInput = c.recovery, true
			got := w.call(o, "b")
			if w.wantError(got.err, c.err, outcome.Of(c.err)); got.Value != c.value {
				w.Fatalf("got %+v, want %q", got, c.value)
			}
		})
	}
}
