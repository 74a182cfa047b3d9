package main

import (
	"container/heap"
	"math"
	"math/rand/v2"
	"time"

	"github.com/onceward/onceward/retry"
)

const (
	base    = 5 * time.Millisecond
	ceiling = 2 * time.Second
)

// The published model's first sleep is twice its base, but for decorrelated jitter.
var doubling = retry.Exponential(2*base, 2).WithMax(ceiling)

var strategies = []struct {
	name, colour string
	backoff      retry.Backoff
}{
	{"no backoff", "#777777", retry.Constant(0)},
	{"no jitter", "#d55e00", doubling},
	{"proportional jitter", "#cc79a7", doubling.WithJitter(retry.ProportionalJitter)},
	{"equal jitter", "#e69f00", doubling.WithJitter(retry.EqualJitter)},
	{"full jitter", "#0072b2", doubling.WithJitter(retry.FullJitter)},
	{"decorrelated jitter", "#009e73", retry.Exponential(base, 2).WithMax(ceiling).WithJitter(retry.DecorrelatedJitter)},
}

type result struct{ millis, writes float64 }

func mean(b retry.Backoff, clients, runs int) (m result) {
	network := rand.New(rand.NewPCG(1, uint64(clients)))
	for range runs {
		r := simulate(b, clients, network)
		m.millis += r.millis / float64(runs)
		m.writes += r.writes / float64(runs)
	}
	return m
}

// client updates the row once: it reads the version, and writes if that is still the version.
type client struct {
	at       time.Duration // when its next message reaches the server
	writing  bool
	version  int
	failures int
	slept    time.Duration
}

func simulate(b retry.Backoff, clients int, network *rand.Rand) (r result) {
	hop := func() time.Duration {
		return time.Duration(math.Abs(10+2*network.NormFloat64()) * float64(time.Millisecond))
	}
	var waiting queue
	for range clients {
		heap.Push(&waiting, &client{at: hop()})
	}
	for version := 0; len(waiting) > 0; {
		c := waiting[0]
		c.at += hop() // the reply
		switch {
		case !c.writing:
			c.version = version
		case c.version == version:
			version++
			r.writes++
			r.millis = max(r.millis, c.at.Seconds()*1000)
			heap.Pop(&waiting)
			continue
		default:
			r.writes++
			c.failures++
			c.slept = b.Delay(c.failures, c.slept)
			c.at += c.slept
		}
		c.at += hop() // the next request
		c.writing = !c.writing
		heap.Fix(&waiting, 0)
	}
	return r
}

type queue []*client

func (q queue) Len() int           { return len(q) }
func (q queue) Less(i, j int) bool { return q[i].at < q[j].at }
func (q queue) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *queue) Push(c any)        { *q = append(*q, c.(*client)) }
func (q *queue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
