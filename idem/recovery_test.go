package idem_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
)

type doubt = idem.Doubt[string]

func answering(out string, found bool, err error) idem.Recovery {
	return idem.Resolve(0, func(context.Context, doubt) (string, bool, error) { return out, found, err })
}

// leaveUnknown makes the key unknown, and returns the downstream key that its attempt used.
func (w *world) leaveUnknown(edit func(*op)) (downstream string) {
	o := w.op(w.start(), func(ctx context.Context, _ string) (string, error) {
		downstream = idem.DownstreamKey(ctx)
		return "", errBoom
	})
	if edit != nil {
		edit(&o)
	}
	w.wantError(w.call(o, "a").err, idem.ErrUnknown, outcome.Unknown)
	time.Sleep(time.Millisecond)
	return downstream
}

func TestResolve(t *testing.T) {
	for name, c := range map[string]struct {
		recovery idem.Recovery
		rerun    error
		state    idem.State
		runs     int64
		sameKey  bool
	}{
		"found":                  {answering("v", true, nil), nil, idem.Succeeded, 1, false},
		"not found":              {answering("", false, nil), nil, idem.Succeeded, 2, true},
		"retired":                {answering("", false, idem.ErrRetired), nil, idem.Succeeded, 2, false},
		"not found, not applied": {answering("", false, nil), errDown, idem.Absent, 2, true},
		"not found, rejected":    {answering("", false, nil), outcome.Rejected(errBoom), idem.Rejected, 2, true},
		"error":                  {answering("v", true, errBoom), nil, idem.Unknown, 1, false},
		"lookup not applied":     {answering("", false, errDown), nil, idem.Unknown, 1, false},
		"lookup rejected":        {answering("", false, outcome.Rejected(errBoom)), nil, idem.Unknown, 1, false},
		"lookup settled":         {answering("", false, outcome.Relayed(outcome.Settled(errBoom))), nil, idem.Unknown, 1, false},
		"settled":                {answering("", false, outcome.Settled(errBoom)), nil, idem.Rejected, 1, false},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				before, used := w.leaveUnknown(nil), ""
				o := w.op(w.start(), func(ctx context.Context, _ string) (string, error) {
					if used = idem.DownstreamKey(ctx); w.wantState(idem.Running).DownstreamKey != used {
						w.Error("the downstream key is not the stored one")
					}
					return "v", c.rerun
				})
				o.Recover = c.recovery
				got := w.call(o, "a")
				w.wantState(c.state)
				w.wantRuns(c.runs)
				if c.state == idem.Succeeded {
					w.wantValue(got, "v", c.runs == 1)
				}
				if got.State != c.state || (outcome.Of(got.err) == outcome.Unknown) != (c.state == idem.Unknown) || (used == before) != c.sameKey {
					w.Fatalf("got %+v, under %q after %q", got, used, before)
				}
			})
		})
	}
}

func TestResolveWaitsFromTheAttemptsEndAndAFailedLookupDoesNotRestartThat(t *testing.T) {
	inWorld(t, func(w *world) {
		asked, start := 0, time.Now()
		o := w.op(w.start(), after(time.Hour, "", errBoom))
		o.Recover = idem.Resolve(time.Minute, func(_ context.Context, d doubt) (string, bool, error) {
			if d.Key != key || d.Input != "a" || d.Started.Sub(start).Abs() > time.Millisecond {
				w.Errorf("asked about %+v", d)
			}
			if asked++; asked == 1 {
				return "", false, errBoom
			}
			return "v", true, nil
		})
		w.call(o, "a")
		time.Sleep(59 * time.Second)
		if w.wantError(w.call(o, "a").err, idem.ErrUnknown, outcome.Unknown); asked != 0 {
			w.Fatal("asked too soon")
		}
		time.Sleep(2 * time.Second)
		w.wantError(w.call(o, "a").err, idem.ErrUnknown, outcome.Unknown)
		if since := w.wantState(idem.Unknown).UnknownSince; time.Since(since) < time.Minute {
			w.Fatalf("unknown only since %v", since)
		}
		w.wantValue(w.call(o, "a"), "v", true)
	})
}

func TestWaitersDoNotEachRepeatAFailedRecovery(t *testing.T) {
	inWorld(t, func(w *world) {
		w.leaveUnknown(nil)
		o := rerunning(w.op(w.start(), after(time.Second, "", errBoom)))
		for _, wait := range []func() reply{w.begin(o, "a"), w.begin(o, "a"), w.begin(o, "a")} {
			w.wantError(wait().err, idem.ErrUnknown, outcome.Unknown)
		}
		w.wantRuns(2)
	})
}

func TestDoubtOutlastsAFailedRerun(t *testing.T) {
	inWorld(t, func(w *world) {
		before := w.leaveUnknown(nil)
		declined := errors.New("declined")
		for _, end := range []error{outcome.NotApplied(declined), outcome.Rejected(declined)} {
			got := w.call(rerunning(w.op(w.start(), failing(end))), "a")
			if w.wantError(got.err, idem.ErrUnknown, outcome.Unknown); errors.Is(got.err, declined) {
				w.Fatal("the caller can mistake the rerun's error for the answer")
			}
			if w.wantState(idem.Unknown).DownstreamKey != before {
				w.Fatal("the downstream key changed")
			}
		}
		w.wantError(w.call(rerunning(w.op(w.start(), failing(outcome.Settled(declined)))), "a").err, declined, outcome.Failed)
		w.wantState(idem.Rejected)
	})
}

func TestRerunStopsWhenTheDownstreamWouldHaveForgotten(t *testing.T) {
	inWorld(t, func(w *world) {
		o := rerunning(w.op(w.start(), failing(errBoom)))
		for range 3 { // at 0, 40 and 80 minutes
			w.wantError(w.call(o, "a").err, idem.ErrUnknown, outcome.Unknown)
			time.Sleep(40 * time.Minute)
		}
		w.wantRuns(2)
		o.Recover = idem.Rerun(idem.Forever)
		for range 100 {
			w.call(o, "a")
		}
		w.wantRuns(102)
		if n := len(w.wantState(idem.Unknown).History); n > 33 {
			w.Fatalf("%d lines of history", n)
		}
	})
}

func TestTheDownstreamKeyIsNewAfterADefiniteFailure(t *testing.T) {
	inWorld(t, func(w *world) {
		keys := map[string]bool{}
		o := w.op(w.start(), func(ctx context.Context, _ string) (string, error) {
			keys[idem.DownstreamKey(ctx)] = true
			return "", errDown
		})
		w.call(o, "a")
		w.call(o, "a")
		if len(keys) != 2 || idem.DownstreamKey(w.Context()) != "" {
			w.Fatal(keys)
		}
	})
}

func TestSweepAndFinishUseTheStoredInput(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start()
		doomed := w.op(p, after(time.Hour, "", errBoom))
		doomed.KeepInput = true
		defer w.cutOff(p, doomed, "a")()

		o := rerunning(w.op(w.start()))
		o.KeepInput = true
		_, err := o.Finish(w.Context(), idem.NewKey("other"))
		w.wantError(err, idem.ErrAbsent, outcome.Failed)
		for _, want := range []int{1, 0} {
			if n, err := o.Sweep(w.Context()); n != want || err != nil {
				w.Fatal(n, err)
			}
		}
		res, err := o.Finish(w.Context(), key)
		w.wantValue(reply{res, err}, "a2", true)
	})
	inWorld(t, func(w *world) {
		w.leaveUnknown(nil)
		_, err := rerunning(w.op(w.start())).Finish(w.Context(), key)
		w.wantError(err, idem.ErrUnknown, outcome.Unknown)
		w.wantRuns(1)
	})
}
