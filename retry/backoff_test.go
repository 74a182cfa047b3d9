package retry

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestSchedules(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		backoff Backoff
		want    []time.Duration
	}{
		"constant":    {Constant(3), []time.Duration{3, 3, 3}},
		"linear":      {Linear(3), []time.Duration{3, 6, 9}},
		"exponential": {Exponential(3, 2).WithMax(20), []time.Duration{3, 6, 12, 20, 20}},
		"fibonacci":   {Fibonacci(1), []time.Duration{1, 2, 3, 5, 8, 13}},
		"custom":      {Custom(func(n int, _ error) time.Duration { return time.Duration(n * n) }).WithMax(5), []time.Duration{1, 4, 5}},
		"zero":        {Backoff{}.WithJitter(NoJitter), []time.Duration{500 * ms, 750 * ms, 1125 * ms}},
	} {
		var got []time.Duration
		for i := range c.want {
			got = append(got, c.backoff.Delay(i+1, 0))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
	}
}

func TestJitterRanges(t *testing.T) {
	const s = time.Second
	b := Exponential(2*s, 2).WithMax(10 * s)
	for name, c := range map[string]struct {
		backoff        Backoff
		attempt        int
		previous       time.Duration
		low, mid, high time.Duration
	}{
		"zero value":           {Backoff{}, 1, 0, s / 4, s / 2, 3 * s / 4},
		"zero value, capped":   {Backoff{}, 99, 0, 30 * s, 30 * s, 30 * s},
		"proportional":         {b.WithJitter(ProportionalJitter), 2, 0, 2 * s, 4 * s, 6 * s},
		"proportional, capped": {b.WithJitter(ProportionalJitter), 4, 0, 8 * s, 10 * s, 10 * s},
		"equal, capped":        {b.WithJitter(EqualJitter), 9, 0, 5 * s, 7500 * time.Millisecond, 10 * s},
		"full, capped":         {b.WithJitter(FullJitter), 9, 0, 0, 5 * s, 10 * s},
		"decorrelated, first":  {b.WithJitter(DecorrelatedJitter), 1, 0, 2 * s, 4 * s, 6 * s},
		"decorrelated, later":  {b.WithJitter(DecorrelatedJitter), 9, 4 * s, 2 * s, 7 * s, 10 * s},
	} {
		for u, want := range map[float64]time.Duration{0: c.low, 0.5: c.mid, 1: c.high} {
			if got := c.backoff.delay(c.attempt, c.previous, nil, u); got != want {
				t.Errorf("%s at %v: %v, want %v", name, u, got, want)
			}
		}
	}
}

func TestNoOverflow(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	attempts := []int{1, 2, 62, 63, 64, 65, 92, 93, 1023, 1025, 1 << 30, math.MaxInt}
	for _, first := range []time.Duration{0, 1, time.Second, math.MaxInt64 / 2, math.MaxInt64} {
		for _, b := range []Backoff{Constant(first), Linear(first), Fibonacci(first), Exponential(first, 1), Exponential(first, 2), Exponential(first, math.Inf(1))} {
			var before time.Duration
			for _, attempt := range attempts {
				plain := b.Delay(attempt, 0)
				if plain < before {
					t.Fatalf("%+v falls from %v to %v at attempt %d", b, before, plain, attempt)
				}
				before = plain
				for jitter := range DecorrelatedJitter + 1 {
					for _, u := range []float64{0, random.Float64(), math.Nextafter(1, 0)} {
						if d := b.WithJitter(jitter).delay(attempt, plain, nil, u); d < 0 {
							t.Fatalf("%+v with jitter %d gives %v at attempt %d", b, jitter, d, attempt)
						}
						if d := b.WithJitter(jitter).WithMax(time.Hour).delay(attempt, plain, nil, u); d < 0 || d > time.Hour {
							t.Fatalf("%+v with jitter %d and a cap gives %v at attempt %d", b, jitter, d, attempt)
						}
					}
				}
			}
		}
	}
}
