package redisstore

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/internal/lazy"
	"github.com/onceward/onceward/outcome"
)

// An op names a branch of the script. It is an interface so that passing it allocates nothing.
type op any

var (
	opInsert op = "insert"
	opGet    op = "get"
	opSwap   op = "swap"
	opDelete op = "delete"
	opPrune  op = "prune" // get, and drop an absent key from the index
	opRange  op = "range" // up to ttl keys of the index, from old to body
)

// A call is one operation on its way through a batch.
type call struct {
	ctx       context.Context
	op        op
	bucket    int
	key       string
	old, body []byte
	ttl       int64

	batch atomic.Pointer[batch] // nil while queued; then its batch, or withdrawn
	done  chan struct{}         // closed once the rest is set
	now   int64
	reply any
	err   error
}

// A batch is the calls that one round trip carries. It is cancelled when all their callers have left.
type batch struct {
	calls   []*call
	waiting atomic.Int32
	cancel  context.CancelFunc
}

var withdrawn = new(batch)

func (b *batch) leave() {
	if b.waiting.Add(-1) == 0 {
		b.cancel()
	}
}

func (s *Store) newCall(ctx context.Context, op op, id string) *call {
	b := bucketOf(id)
	return &call{ctx: ctx, op: op, bucket: b, key: s.keys.record[b] + id, done: make(chan struct{})}
}

// run queues calls and waits for them all.
func (s *Store) run(calls ...*call) error {
	for _, c := range calls {
		q, err := s.queueFor(c)
		if err != nil {
			return outcome.NotApplied(err)
		}
		if len(calls) == 1 && s.obeysDeadlines && lazy.OnlyTimesOut(c.ctx) && q.sendIfIdle(c) {
			return c.err
		}
		q.add(c)
	}
	var first error
	for _, c := range calls {
		if err := c.wait(); first == nil {
			first = err
		}
	}
	return first
}

// wait marks an error NotApplied only if the call never left its queue. Once the client has it, even
// "connection refused" can come from a resend of something that was applied.
func (c *call) wait() error {
	select {
	case <-c.done:
		return c.err
	case <-c.ctx.Done():
	}
	if c.batch.CompareAndSwap(nil, withdrawn) {
		return outcome.NotApplied(c.ctx.Err())
	}
	c.batch.Load().leave()
	return c.ctx.Err()
}

// snapshot reads the reply to a call that may have written w.
func (c *call) snapshot(w idem.Write) idem.Snapshot {
	if written, ok := c.reply.(int64); ok {
		if written == 0 {
			return idem.Snapshot{Now: time.UnixMicro(c.now)}
		}
		return snapshotOf(w, written, c.now)
	}
	value, _ := c.reply.(string)
	return decode([]byte(value), c.now)
}
