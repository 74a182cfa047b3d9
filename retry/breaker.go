package retry

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/onceward/onceward/outcome"
)

// Breaker stops attempts on a server that keeps failing. It opens after Threshold failures in a
// row, and then lets one probe through per Cooldown until one succeeds.
//
// NotApplied and Unknown errors are failures. A Rejected or Pending one shows a server that works,
// and a cancelled attempt shows nothing.
//
// Share one among all the calls to a server. The zero value works. Do not copy a Breaker, or change
// its fields, after its first use.
type Breaker struct {
	// Threshold is the number of failures in a row that opens the breaker. Zero means 5.
	Threshold int
	// Cooldown is the time between probes while it is open. Zero means 5 seconds.
	Cooldown time.Duration
	// OnChange, if set, is called when the breaker opens or closes, by the attempt that caused it.
	OnChange func(open bool)

	mu        sync.Mutex
	open      bool
	failures  int
	nextProbe time.Time
	era       uint64 // rises at each change, so that a slow attempt cannot report on a later state
}

// Permit is a [Breaker]'s leave to make one attempt. The zero Permit reports to nobody.
type Permit struct {
	breaker *Breaker
	era     uint64
}

// Allow asks to make an attempt, whose result then goes to [Permit.Done]. A refusal is
// [ErrBreakerOpen], marked NotApplied, with the time until the next probe as its [RequestedDelay].
// [Do] calls Allow for a Policy's Breaker. A nil Breaker allows everything.
func (b *Breaker) Allow() (Permit, error) {
	if b == nil {
		return Permit{}, nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open {
		if wait := time.Until(b.nextProbe); wait > 0 {
			return Permit{}, outcome.Relayed(outcome.NotApplied(After(ErrBreakerOpen, wait)))
		}
		// Scheduled now, so that a probe that never reports cannot hold the breaker open.
		b.coolDown()
	}
	return Permit{b, b.era}, nil
}

// Open reports whether the breaker has opened and no probe has succeeded since.
func (b *Breaker) Open() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.open
}

// Done reports how the attempt ended. Call it at most once.
func (p Permit) Done(err error) {
	if p.breaker == nil {
		return
	}
	if changed, open := p.breaker.record(p.era, err); changed && p.breaker.OnChange != nil {
		p.breaker.OnChange(open)
	}
}

func (b *Breaker) record(era uint64, err error) (changed, open bool) {
	healthy := err == nil || outcome.IsRejected(err) || outcome.IsPending(err)
	cancelled := !healthy && errors.Is(err, context.Canceled)

	b.mu.Lock()
	defer b.mu.Unlock()
	was := b.open
	switch {
	case era != b.era:
	case healthy:
		b.open, b.failures = false, 0
	case cancelled:
		b.nextProbe = time.Time{}
	default:
		b.failures++
		if b.open || b.failures >= cmp.Or(b.Threshold, 5) {
			b.open = true
			b.coolDown()
		}
	}
	if b.open != was {
		b.era++
	}
	return b.open != was, b.open
}

func (b *Breaker) coolDown() { b.nextProbe = time.Now().Add(cmp.Or(b.Cooldown, 5*time.Second)) }

func (b *Breaker) validate() error {
	switch {
	case b.Threshold < 0:
		return invalid("Breaker.Threshold is negative (%d)", b.Threshold)
	case b.Cooldown < 0:
		return invalid("Breaker.Cooldown is negative (%v)", b.Cooldown)
	}
	return nil
}
