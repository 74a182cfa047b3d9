package idem_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
)

func TestAnOperatorsWordIsWhatDuplicatesGet(t *testing.T) {
	for _, to := range []idem.State{idem.Succeeded, idem.Rejected, idem.Absent} {
		inWorld(t, func(w *world) {
			w.leaveUnknown(nil)
			w.resolve(to, "", `"found"`)
			w.wantState(to)
			got := w.call(w.op(w.start()), "a")
			switch to {
			case idem.Succeeded:
				w.wantValue(got, "found", true)
			case idem.Absent:
				w.wantValue(got, "a2", false)
			default:
				if !outcome.IsSettled(got.err) {
					w.Fatal(got)
				}
			}
			history := w.wantState(got.State).History
			if !slices.ContainsFunc(history, func(c idem.Change) bool {
				return c.State == to && c.Note == idem.Note{By: "on-call", Text: "checked"} && time.Since(c.Time).Abs() < time.Second
			}) {
				w.Fatalf("no trace of the operator in %+v", history)
			}
			time.Sleep(day + time.Second)
			w.wantState(idem.Absent)
		})
	}
}

func TestResolveLeavesAChangedRecordAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start()
		w.leaveUnknown(nil)
		r := idem.Resolution{Name: "op", Key: key, Version: w.wantState(idem.Unknown).Version, State: idem.Rejected}
		w.call(rerunning(w.op(p, failing(errBoom))), "a")
		_, err := p.Resolve(w.Context(), r)
		w.wantError(err, idem.ErrChanged, outcome.Failed)

		// This time it changes between the operator's read and write.
		r.Version = w.wantState(idem.Unknown).Version
		p.set(func(_ context.Context, do func() (idem.Snapshot, error)) (idem.Snapshot, error) {
			p.heal()
			defer w.call(rerunning(w.op(w.start())), "a")
			return do()
		})
		_, err = p.Resolve(w.Context(), r)
		w.wantError(err, idem.ErrChanged, outcome.Failed)
		w.wantState(idem.Succeeded)
	})
}

func TestResolveRecognisesItsOwnWriteBehindALaterOne(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start()
		w.leaveUnknown(nil)
		p.set(func(ctx context.Context, do func() (idem.Snapshot, error)) (idem.Snapshot, error) {
			if p.calls.Load() != 2 {
				return do()
			}
			defer w.call(w.op(w.start()), "a")
			return loseReply(ctx, do)
		})
		rec, err := p.Resolve(w.Context(), idem.Resolution{Name: "op", Key: key, Version: w.wantState(idem.Unknown).Version, State: idem.Absent})
		if err != nil || rec.State != idem.Succeeded {
			w.Fatal(rec.State, err)
		}
	})
}

func TestASuccessAfterTheOperatorIsAConflict(t *testing.T) {
	for _, to := range []idem.State{idem.Succeeded, idem.Rejected, idem.Absent} {
		inWorld(t, func(w *world) {
			p := w.start()
			first := w.cutOff(p, w.op(p, after(time.Minute, "late", nil)), "a")
			w.resolve(to, "", `"found"`)
			next := w.begin(w.op(w.start(), after(time.Hour, "next", nil)), "a")
			p.heal()
			w.wantValue(first(), "late", false)
			w.wantEvents(idem.EventConflict, 1)
			if to == idem.Absent {
				w.wantState(idem.Running)
				w.wantValue(next(), "next", false)
			} else {
				w.wantState(to)
			}
		})
	}
}

func TestListSeesALapsedLeaseAsUnknown(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start()
		defer w.cutOff(p, w.op(p, after(time.Minute, "", nil)), "a")()
		other := w.op(w.start(), failing(errBoom))
		other.Name = "op/2"
		w.call(other, "a")
		for filter, want := range map[idem.Filter]int{
			{}: 2, {State: idem.Unknown}: 2, {State: idem.Running}: 0, {Name: "op"}: 1, {Name: "op/2", State: idem.Unknown}: 1,
		} {
			got := 0
			for rec, err := range other.Guard.List(w.Context(), filter) {
				if got++; err != nil || rec.Key != key || rec.State != idem.Unknown || rec.UnknownSince.IsZero() {
					w.Fatal(rec, err)
				}
			}
			if got != want {
				w.Errorf("%+v lists %d, want %d", filter, got, want)
			}
		}
	})
}
