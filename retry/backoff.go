package retry

import (
	"math"
	"math/rand/v2"
	"time"
)

// Backoff is a schedule of delays. It holds no state, so calls may share one, and its delays stop
// growing at the longest [time.Duration] rather than overflow.
//
// The zero value is
//
//	Exponential(500*time.Millisecond, 1.5).WithMax(30*time.Second).WithJitter(ProportionalJitter)
//
// The constructors give schedules with no cap and no jitter.
type Backoff struct {
	shape  shape
	jitter Jitter
	first  time.Duration
	max    time.Duration
	factor float64
	custom func(int, error) time.Duration
}

type shape uint8

const (
	shapeDefault shape = iota
	shapeConstant
	shapeLinear
	shapeExponential
	shapeFibonacci
	shapeCustom
)

// Jitter is a way to spread delays, so that clients that failed together do not retry together.
type Jitter uint8

// The kinds of jitter. None of them exceeds the cap set by [Backoff.WithMax].
const (
	// NoJitter keeps the delay as it is.
	NoJitter Jitter = iota
	// ProportionalJitter picks 0.5 to 1.5 times the delay, before the cap.
	ProportionalJitter
	// EqualJitter picks 50% to 100% of the capped delay.
	EqualJitter
	// FullJitter picks 0% to 100% of the capped delay.
	FullJitter
	// DecorrelatedJitter picks between the schedule's first delay and three times the previous
	// delay. It grows by itself, and ignores the rest of the schedule.
	DecorrelatedJitter
)

// Constant waits d every time.
func Constant(d time.Duration) Backoff { return Backoff{shape: shapeConstant, first: d} }

// Linear waits step, then 2, 3, 4... times step.
func Linear(step time.Duration) Backoff { return Backoff{shape: shapeLinear, first: step} }

// Exponential waits first, and then factor times longer each time.
func Exponential(first time.Duration, factor float64) Backoff {
	return Backoff{shape: shapeExponential, first: first, factor: factor}
}

// Fibonacci waits first, then 2, 3, 5, 8... times first.
func Fibonacci(first time.Duration) Backoff { return Backoff{shape: shapeFibonacci, first: first} }

// Custom waits what delay returns, given the number of the attempt that failed (from 1) and its
// error. A negative delay ends the call with [ErrAttempts].
func Custom(delay func(attempt int, err error) time.Duration) Backoff {
	return Backoff{shape: shapeCustom, custom: delay}
}

// WithMax returns b with every delay capped at d. Zero removes the cap.
func (b Backoff) WithMax(d time.Duration) Backoff {
	b = b.orDefault()
	b.max = d
	return b
}

// WithJitter returns b with its jitter set to j.
func (b Backoff) WithJitter(j Jitter) Backoff {
	b = b.orDefault()
	b.jitter = j
	return b
}

func (b Backoff) orDefault() Backoff {
	if b.shape != shapeDefault {
		return b
	}
	return Backoff{shape: shapeExponential, first: 500 * time.Millisecond, factor: 1.5, max: 30 * time.Second, jitter: ProportionalJitter}
}

// Delay returns the wait after the given attempt (from 1), for a loop of your own. Previous is the
// wait that came before that attempt, or zero. A [Custom] schedule is passed a nil error.
func (b Backoff) Delay(attempt int, previous time.Duration) time.Duration {
	return b.delay(attempt, previous, nil, rand.Float64())
}

// delay is a pure function of u, a random number in [0, 1).
func (b Backoff) delay(attempt int, previous time.Duration, err error, u float64) time.Duration {
	b = b.orDefault()
	if b.jitter == DecorrelatedJitter && b.shape != shapeCustom {
		attempt = 1
	}
	d := b.plain(max(attempt, 1), err)
	if d < 0 {
		return d
	}
	switch b.jitter {
	case ProportionalJitter:
		d = scale(d, 0.5+u)
	case EqualJitter:
		d = scale(b.capped(d), 0.5+u/2)
	case FullJitter:
		d = scale(b.capped(d), u)
	case DecorrelatedJitter:
		span := scale(max(previous, d), 3) - d
		d += min(scale(span, u), span)
	}
	return b.capped(d)
}

func (b Backoff) plain(attempt int, err error) time.Duration {
	switch b.shape {
	case shapeLinear:
		return scale(b.first, float64(attempt))
	case shapeExponential:
		return scale(b.first, math.Pow(b.factor, float64(attempt-1)))
	case shapeFibonacci:
		before, n := 1.0, 1.0
		for i := 1; i < attempt && n < math.MaxInt64; i++ {
			before, n = n, before+n
		}
		return scale(b.first, n)
	case shapeCustom:
		return b.custom(attempt, err)
	default:
		return b.first
	}
}

func (b Backoff) capped(d time.Duration) time.Duration {
	if b.max > 0 {
		return min(d, b.max)
	}
	return d
}

// scale multiplies without overflow.
func scale(d time.Duration, by float64) time.Duration {
	if d == 0 { // 0 * +Inf is NaN
		return 0
	}
	if product := float64(d) * by; product < math.MaxInt64 {
		return time.Duration(product)
	}
	return math.MaxInt64
}

// flaw says what is wrong with b, if anything. It is small enough to be inlined.
func (b *Backoff) flaw() string {
	switch {
	case b.first < 0:
		return "a negative delay"
	case b.max != 0 && b.max < b.first:
		return "a maximum that is negative or below its first delay"
	case b.shape == shapeExponential && !(b.factor >= 1): // NaN too
		return "a factor below 1"
	case b.shape == shapeCustom && b.custom == nil:
		return "a nil function"
	case b.jitter > DecorrelatedJitter:
		return "an unknown Jitter"
	}
	return ""
}
