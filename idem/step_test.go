package idem_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/idem/idemtest"
	"github.com/onceward/onceward/outcome"
)

type step = idem.Step[string, string]

// inTurn returns an operation that feeds each step's value to the next.
func inTurn(g *idem.Guard, steps ...step) op {
	return op{Guard: g, Name: "op", Recover: idem.Resume(), Run: func(ctx context.Context, v string) (_ string, err error) {
		for _, s := range steps {
			if v, err = s.Do(ctx, v); err != nil {
				return "", err
			}
		}
		return v, nil
	}}
}

func (w *world) step(name string, run runner) step {
	return step{Name: name, Run: func(ctx context.Context, in string) (string, error) {
		w.runs.Add(1)
		return run(ctx, in)
	}}
}

func TestEachStepHappensOnceWhereverTheProcessCrashes(t *testing.T) {
	attempt := func(points ...int) (crashed bool) {
		rig := idemtest.New()
		defer rig.Close()
		var effects []string
		done := map[string]string{}
		var steps []step
		for _, name := range []string{"x", "y", "z"} {
			steps = append(steps, step{
				Name: name,
				Run: func(ctx context.Context, in string) (string, error) {
					effects, done[idem.DownstreamKey(ctx)] = append(effects, name), in+name
					return in + name, nil
				},
				Recover: idem.Resolve(time.Minute, func(ctx context.Context, _ doubt) (string, bool, error) {
					out, found := done[idem.DownstreamKey(ctx)]
					return out, found, nil
				}),
			})
		}
		for _, point := range points {
			p := rig.Start(idem.Options{})
			p.CrashAt(point)
			crashed = p.Run(func() { _, _ = inTurn(p.Guard, steps...).Do(t.Context(), key, "-") })
			rig.Advance(time.Hour)
		}
		got, err := inTurn(rig.Start(idem.Options{}).Guard, steps...).Do(t.Context(), key, "-")
		if got != "-xyz" || err != nil || !slices.Equal(effects, []string{"x", "y", "z"}) {
			t.Fatalf("crashing at %v: got %q, %v after %v", points, got, err, effects)
		}
		return crashed
	}
	first := 1
	for ; attempt(first); first++ {
		for second := 1; attempt(first, second); {
			second++
		}
	}
	if first != 17 {
		t.Fatalf("%d crash points, want two for each of eight writes", first-1)
	}
}

func TestOnceAStepHasSucceededTheWholeIsNeverFailed(t *testing.T) {
	for _, end := range []error{errDown, outcome.Rejected(errBoom), outcome.Settled(errBoom)} {
		inWorld(t, func(w *world) {
			o := business(inTurn(w.start().Guard, w.step("x", after(0, "v", nil)), step{Name: "y", Run: failing(end)}))
			for range 2 {
				got := w.call(o, "a")
				if w.wantError(got.err, idem.ErrUnknown, outcome.Unknown); errors.Is(got.err, end) {
					w.Fatal("the step's failure passes for the whole's")
				}
			}
			w.wantRuns(1)
		})
	}
}

func TestAFirstStepsFailureIsTheWholes(t *testing.T) {
	for state, end := range map[idem.State]error{idem.Absent: errDown, idem.Rejected: outcome.Rejected(errBoom)} {
		inWorld(t, func(w *world) {
			w.wantError(w.call(inTurn(w.start().Guard, w.step("x", failing(end))), "a").err, end, outcome.Failed)
			w.wantState(state)
		})
	}
}

func TestAnUnknownStepHoldsUntilAnOperatorSettlesIt(t *testing.T) {
	inWorld(t, func(w *world) {
		echo := func(_ context.Context, in string) (string, error) { return in, nil }
		o := inTurn(w.start().Guard, w.step("x", failing(errBoom)), w.step("y", echo))
		for range 2 {
			w.wantError(w.call(o, "a").err, idem.ErrUnknown, outcome.Unknown)
		}
		w.wantRuns(1)
		w.resolve(idem.Absent, "x", "")
		w.call(o, "a")
		w.wantRuns(2)
		w.resolve(idem.Succeeded, "x", `"found"`)
		w.wantValue(w.call(o, "a"), "found", false)
		w.wantRuns(3)
	})
}

func TestASupersededHolderStartsNoStepButItsLateStepCounts(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start()
		x, y := w.step("x", after(time.Minute, "late", nil)), w.step("y", after(0, "v", nil))
		first := w.cutOff(p, inTurn(p.Guard, x, y), "a")
		successor := inTurn(w.start().Guard, x, y)
		w.wantError(w.call(successor, "a").err, idem.ErrUnknown, outcome.Unknown)
		p.heal()
		w.wantError(first().err, idem.ErrUnknown, outcome.Unknown)
		w.wantRuns(1)
		w.wantValue(w.call(successor, "a"), "v", false)
		w.wantRuns(2)
	})
}

func TestAStepWhoseStartWasNotConfirmedIsNotLeftInDoubt(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start()
		p.set(func(ctx context.Context, do func() (idem.Snapshot, error)) (idem.Snapshot, error) {
			if n := p.calls.Load(); n >= 2 && n <= 5 {
				return loseReply(ctx, do)
			}
			return do()
		})
		o := inTurn(p.Guard, w.step("x", after(0, "v", nil)))
		w.wantError(w.call(o, "a").err, idem.ErrStore, outcome.Failed)
		w.wantValue(w.call(o, "a"), "v", false)
		w.wantRuns(1)
	})
}

func TestStepsRunConcurrentlyUpToTheLimit(t *testing.T) {
	inWorld(t, func(w *world) {
		o := w.op(w.start(), func(ctx context.Context, _ string) (string, error) {
			keys := make([]string, idem.MaxSteps)
			var wg sync.WaitGroup
			for i := range keys {
				wg.Go(func() {
					keys[i], _ = w.step(fmt.Sprint(i), func(ctx context.Context, _ string) (string, error) {
						time.Sleep(time.Second)
						return idem.DownstreamKey(ctx), nil
					}).Do(ctx, "a")
				})
			}
			wg.Wait()
			_, err := w.step("one more", failing(nil)).Do(ctx, "a")
			w.wantError(err, idem.ErrInvalid, outcome.Failed)
			_, err = w.step("0", failing(nil)).Do(ctx, "another input")
			w.wantError(err, idem.ErrInvalid, outcome.Failed)
			slices.Sort(keys)
			return fmt.Sprint(len(slices.Compact(keys))), nil
		})
		w.wantValue(w.call(o, "a"), "256", false)
		w.wantRuns(1 + idem.MaxSteps)
	})
}
