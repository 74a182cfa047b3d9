// Package idemtest lets a test crash a holder, lose replies and move the clock, without sleeping.
//
// A [Rig] is a store with a clock of its own. Each [Process] on it has a Guard, and stands for one
// run of the program under test: crash one, advance the clock past the lease, and let another find
// what it left.
package idemtest

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/store/memstore"
)

// ErrLostReply stands for a reply that never came. Its outcome is Unknown.
var ErrLostReply = errors.New("idemtest: the reply was lost")

var errCutOff = outcome.NotApplied(errors.New("idemtest: the process cannot reach the store"))

// A Rig is a store whose clock moves only when told to.
type Rig struct {
	store   idem.Store
	elapsed atomic.Int64

	mu        sync.Mutex
	processes []*Process
}

// New returns an empty Rig. Close it when the test ends.
func New() *Rig {
	r := &Rig{}
	start := time.Now()
	r.store = memstore.New(memstore.WithClock(func() time.Time { return start.Add(time.Duration(r.elapsed.Load())) }))
	return r
}

// Advance moves the store's clock. Leases lapse and records expire as if every holder had been paused
// for that long.
func (r *Rig) Advance(d time.Duration) { r.elapsed.Add(int64(d)) }

// Close ends the background work of the Rig's processes.
func (r *Rig) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	over, cancel := context.WithCancel(context.Background())
	cancel()
	for _, p := range r.processes {
		_ = p.Guard.Close(over) // unfinished work is what these tests are about
	}
}

// A Process is one run of a program, with its own Guard and its own link to the store.
type Process struct {
	Guard *idem.Guard

	crashed, disconnected atomic.Bool
	repliesToLose         atomic.Int64
	pointsToCrash         atomic.Int64
}

// Start returns a new Process. Unless opts says otherwise, duplicates do not wait and nothing is logged.
func (r *Rig) Start(opts idem.Options) *Process {
	if opts.Wait == 0 {
		opts.Wait = idem.NoWait
	}
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	p := &Process{}
	p.Guard = idem.New(link{r.store, p}, opts)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.processes = append(r.processes, p)
	return p
}

// Run calls fn on a goroutine that a crash may end, waits for it, and reports whether p has crashed.
func (p *Process) Run(fn func()) (crashed bool) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		fn()
	}()
	<-done
	return p.crashed.Load()
}

// Crash cuts p off from the store for good and ends the calling goroutine. Call it from an operation,
// under [Process.Run] or in a server's handler.
func (p *Process) Crash() {
	p.crashed.Store(true)
	runtime.Goexit()
}

// CrashAt makes p crash at the given point from now, counting from 1. There is a point just before
// and just after each write to the store, so a test that tries 1, 2, 3 and so on, until p survives,
// has crashed on both sides of every effect.
func (p *Process) CrashAt(point int) { p.pointsToCrash.Store(int64(point)) }

// Disconnect makes the store refuse p until [Process.Reconnect]. Its work goes on.
func (p *Process) Disconnect() { p.disconnected.Store(true) }

// Reconnect undoes [Process.Disconnect].
func (p *Process) Reconnect() { p.disconnected.Store(false) }

// LoseStoreReplies lets p's next n calls to the store take effect and then fail.
func (p *Process) LoseStoreReplies(n int) { p.repliesToLose.Store(int64(n)) }

// LoseReply wraps run so that the first call takes effect and then returns [ErrLostReply].
func LoseReply[In, Out any](run func(context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	var lost atomic.Bool
	return func(ctx context.Context, in In) (Out, error) {
		out, err := run(ctx, in)
		if lost.Swap(true) {
			return out, err
		}
		var none Out
		return none, ErrLostReply
	}
}
