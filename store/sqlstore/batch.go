package sqlstore

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/store/sqlstore/internal/sqlerr"
	"github.com/onceward/onceward/store/sqlstore/internal/table"
)

const (
	maxBatchCalls = 128
	maxBatchBytes = 1 << 20 // a batch closes on reaching this, and a larger record goes alone
	// batchTimeout frees a writer from a dead connection when its callers have no deadline.
	batchTimeout = time.Minute
)

// A change is a conditional write. With no old version it inserts, and with no write it deletes.
type change struct {
	id    string
	old   idem.Version
	write idem.Write
}

// fits reports whether the change's condition holds for row.
func (c *change) fits(row *table.Row) bool {
	if !row.Live() {
		return c.old == 0
	}
	return row.Version == int64(c.old)
}

// A call is one try at a change.
type call struct {
	change
	alone   bool      // it is sent by its caller, and not in a batch
	row     table.Row // what the id holds afterwards
	blocked bool      // the change fits row but was not made: try again

	err   error
	done  chan struct{}
	batch atomic.Pointer[batch] // nil while queued
}

func (c *call) wrote(at int64) { c.row = table.Wrote(c.write, at) }

// found ends a call that wrote nothing.
func (c *call) found(row table.Row) { c.row, c.blocked = row, c.fits(&row) }

// A batch belongs to no caller. It is cancelled only when all of them have left.
type batch struct {
	callers atomic.Int32
	cancel  context.CancelFunc
}

func (b *batch) leave() {
	if b.callers.Add(-1) == 0 {
		b.cancel()
	}
}

// withdrawn stands in for the batch of a call whose caller left before it was sent.
var withdrawn = new(batch)

// errSplit tells a caller that its batch failed, perhaps through another's fault.
var errSplit = errors.New("the batch failed")

// A batcher commits together the calls that arrive while its writers are busy. It never waits for
// a batch to fill.
type batcher struct {
	life   context.Context
	engine engine
	queue  chan *call
}

func newBatcher(life context.Context, e engine) *batcher {
	return &batcher{life: life, engine: e, queue: make(chan *call, 4*maxBatchCalls)}
}

// do sends c with the next batch. The call's result may be read only if the error is nil.
func (b *batcher) do(ctx context.Context, c *call) error {
	c.done = make(chan struct{})
	select {
	case b.queue <- c:
	case <-ctx.Done():
		return outcome.NotApplied(ctx.Err())
	case <-b.life.Done():
		return outcome.NotApplied(errClosed)
	}
	var err error
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
		err = ctx.Err()
	case <-b.life.Done():
		err = errClosed
	}
	if c.batch.CompareAndSwap(nil, withdrawn) {
		return outcome.NotApplied(err)
	}
	c.batch.Load().leave()
	return err
}

func (b *batcher) work() {
	calls := make([]*call, 0, maxBatchCalls)
	for {
		select {
		case first := <-b.queue:
			b.flush(first, calls)
			clear(calls[:cap(calls)])
		case <-b.life.Done():
			return
		}
	}
}

func (b *batcher) flush(next *call, calls []*call) {
	ctx, cancel := context.WithTimeout(b.life, batchTimeout)
	defer cancel()
	this := &batch{cancel: cancel}
	this.callers.Store(1) // so that it outlives an early leaver while it fills
	for size := 0; next != nil; {
		this.callers.Add(1)
		if next.batch.CompareAndSwap(nil, this) {
			calls = append(calls, next)
			size += len(next.write.Data)
		} else {
			this.callers.Add(-1)
		}
		next = nil
		if len(calls) < maxBatchCalls && size < maxBatchBytes {
			select {
			case next = <-b.queue:
			default:
			}
		}
	}
	this.leave()
	if len(calls) == 0 {
		return
	}

	err := b.engine.write(ctx, calls)
	if len(calls) > 1 && outcome.IsNotApplied(err) && sqlerr.Of(err) != sqlerr.Unknown {
		err = errSplit
	}
	for _, c := range calls {
		c.err = err
		close(c.done)
	}
	if len(calls) > 1 {
		runtime.Gosched() // callers that come straight back join the next batch
	}
}
