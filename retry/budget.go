package retry

import (
	"cmp"
	"math"
	"sync/atomic"
)

// Budget keeps retries to a share of the calls made, so that a failing server does not get a
// multiple of its usual load. It is a bucket of tokens that starts full: each call adds a fraction
// of a token and each retry takes a whole one.
//
// Share one among all the calls to a server. The zero value works. Do not copy a Budget, or change
// its fields, after its first use.
type Budget struct {
	// Ratio is the retries earned by each call. Zero means 0.1.
	Ratio float64
	// Burst is the most retries that can be saved up. Zero means 10.
	Burst int

	owed atomic.Int64 // what the bucket lacks, in millionths of a token
}

const (
	token    = 1_000_000
	maxBurst = math.MaxInt32
)

// Deposit records a new call. [Do] calls it for a Policy's Budget.
func (b *Budget) Deposit() {
	for {
		owed := b.owed.Load()
		if owed == 0 {
			return
		}
		earned := int64(math.Round(min(cmp.Or(b.Ratio, 0.1), maxBurst) * token))
		if b.owed.CompareAndSwap(owed, max(owed-earned, 0)) {
			return
		}
	}
}

// Withdraw reports whether a retry may be made, and if so charges for it.
func (b *Budget) Withdraw() bool {
	size := int64(min(cmp.Or(b.Burst, 10), maxBurst)) * token
	for {
		owed := b.owed.Load()
		if owed+token > size {
			return false
		}
		if b.owed.CompareAndSwap(owed, owed+token) {
			return true
		}
	}
}

func (b *Budget) validate() error {
	switch {
	case b.Ratio < 0 || math.IsNaN(b.Ratio):
		return invalid("Budget.Ratio is %v; it must be zero or more", b.Ratio)
	case b.Burst < 0:
		return invalid("Budget.Burst is negative (%d)", b.Burst)
	}
	return nil
}
