package redisstore

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxSenders    = 2 // batches in flight: Redis works on one while the next is on the wire
	maxBatchCalls = 128
	maxBatchBytes = 1 << 20
	stallAfter    = 10 * time.Millisecond  // how long slow batches may hold up a queue
	senderLinger  = 200 * time.Millisecond // a warm goroutine is cheaper than a new one
)

// A queue holds the calls for one master, so that a failing master delays no other's. Nothing
// waits for a batch to fill: a batch is whatever arrived while the senders were busy.
type queue struct {
	store *Store
	node  *redis.Client
	wake  chan struct{} // one token for each idle sender that has been called on

	mu      sync.Mutex
	calls   []*call
	busy    int
	idle    int
	taken   int // batches so far
	watched bool
}

func (s *Store) queueFor(c *call) (*queue, error) {
	if err := c.ctx.Err(); err != nil {
		return nil, err
	}
	node, ok := s.client.(*redis.Client)
	if !ok {
		// New has loaded the slots, so this reads a cache.
		var err error
		if node, err = s.cluster.MasterForKey(c.ctx, s.keys.index[c.bucket]); err != nil {
			return nil, err
		}
	}
	q, ok := s.queues.Load(node)
	if !ok {
		q, _ = s.queues.LoadOrStore(node, &queue{store: s, node: node, wake: make(chan struct{}, maxSenders)})
	}
	return q.(*queue), nil
}

func (q *queue) add(c *call) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.calls = append(q.calls, c)
	q.callSender()
}

// sendIfIdle sends c from its caller's goroutine if nothing else is under way. That spares a lone
// call two changes of goroutine, each of which may have to wake a thread.
func (q *queue) sendIfIdle(c *call) bool {
	q.mu.Lock()
	if q.busy > 0 {
		q.mu.Unlock()
		return false
	}
	q.busy++
	q.mu.Unlock()
	defer func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.busy--; len(q.calls) > 0 {
			q.callSender()
		}
	}()
	q.store.exec(c.ctx, q.node, []*call{c})
	return true
}

// callSender sees to it that the queued calls are sent. The caller holds mu.
func (q *queue) callSender() {
	switch {
	case q.busy >= maxSenders:
		q.watch()
	case q.idle > 0:
		q.busy, q.idle = q.busy+1, q.idle-1
		q.wake <- struct{}{}
	default:
		q.busy++
		go q.serve()
	}
}

// watch adds a sender if the queue stands still, as it does behind a dead connection.
func (q *queue) watch() {
	if q.watched {
		return
	}
	q.watched = true
	taken := q.taken
	time.AfterFunc(stallAfter, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.watched = false
		if len(q.calls) == 0 {
			return
		}
		if q.taken == taken {
			q.busy++
			go q.serve()
		}
		q.watch()
	})
}

func (q *queue) serve() {
	linger := time.NewTicker(senderLinger)
	defer linger.Stop()
	for {
		calls := q.take()
		if len(calls) > 0 {
			q.send(calls)
		}
		if len(calls) > 1 {
			runtime.Gosched() // the callers just woken may have more to send
		}
		q.mu.Lock()
		if len(q.calls) > 0 && q.busy <= maxSenders {
			q.mu.Unlock()
			continue
		}
		q.busy--
		if q.busy+q.idle >= maxSenders {
			q.mu.Unlock()
			return
		}
		q.idle++
		q.mu.Unlock()

		select {
		case <-q.wake:
		case <-linger.C:
			if q.retire() {
				return
			}
			<-q.wake
		}
	}
}

// retire lets an idle sender go, unless it has just been called on.
func (q *queue) retire() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.idle == 0 {
		return false
	}
	if q.idle--; q.idle+q.busy == 0 {
		q.store.queues.CompareAndDelete(q.node, q) // the master may be gone for good
	}
	return true
}

func (q *queue) take() []*call {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := 0
	for size := 0; n < min(len(q.calls), maxBatchCalls) && size < maxBatchBytes; n++ {
		size += len(q.calls[n].body)
	}
	calls := slices.Clone(q.calls[:n])
	q.calls = slices.Delete(q.calls, 0, n)
	q.taken++
	return calls
}

func (q *queue) send(calls []*call) {
	// A batch belongs to no one caller, but a lone call keeps its context, for the client's hooks.
	ctx, b := calls[0].ctx, &batch{calls: calls[:0], cancel: func() {}}
	if len(calls) > 1 {
		ctx, b.cancel = context.WithCancel(context.Background())
		defer b.cancel()
	}
	b.waiting.Store(int32(len(calls)))
	for _, c := range calls {
		if c.batch.CompareAndSwap(nil, b) {
			b.calls = append(b.calls, c)
		} else {
			b.leave()
		}
	}
	if len(b.calls) > 0 {
		q.store.exec(ctx, q.node, b.calls)
	}
	for _, c := range b.calls {
		close(c.done)
	}
}
