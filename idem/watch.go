package idem

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"time"
)

// A watch lets the calls on one key in this process share their trips to the store, and wakes them
// when a holder here finishes. It never decides who runs: only the store does.
//
// Trips are numbered as they begin. A call acts only on a trip that began after it arrived, so
// sharing shows it nothing that a trip of its own could not have.
type watch struct {
	shard   *shard // whose mutex guards the rest
	id      string
	users   int
	begun   uint64
	reading bool
	last    sighting
	due     time.Time     // when to look again at a running record
	news    chan struct{} // closed on a change; made only when somebody waits
	holders []*holder
	room    [1]*holder
}

// A sighting is the result of one trip.
type sighting struct {
	view
	err  error
	trip uint64
}

type watches [64]shard

type shard struct {
	mu   sync.Mutex
	byID map[string]*watch
}

var shardSeed = maphash.MakeSeed()

// join returns the key's watch, and the number of the last trip that began too early for this call.
func (ws *watches) join(id string) (*watch, uint64) {
	s := &ws[maphash.String(shardSeed, id)%uint64(len(ws))]
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.byID[id]
	if w == nil {
		if s.byID == nil {
			s.byID = make(map[string]*watch)
		}
		w = &watch{shard: s, id: id}
		w.holders = w.room[:0]
		s.byID[id] = w
	}
	w.users++
	return w, w.begun
}

func (ws *watches) holders() (all []*holder) {
	for i := range ws {
		ws[i].mu.Lock()
		for _, w := range ws[i].byID {
			all = append(all, w.holders...)
		}
		ws[i].mu.Unlock()
	}
	return all
}

func (w *watch) leave() {
	w.shard.mu.Lock()
	defer w.shard.mu.Unlock()
	if w.users--; w.users == 0 {
		delete(w.shard.byID, w.id)
	}
}

func (w *watch) addHolder(h *holder) {
	w.shard.mu.Lock()
	defer w.shard.mu.Unlock()
	w.holders = append(w.holders, h)
}

func (w *watch) removeHolder(h *holder) {
	w.shard.mu.Lock()
	defer w.shard.mu.Unlock()
	w.holders = slices.DeleteFunc(w.holders, func(other *holder) bool { return other == h })
}

// next returns a sighting from a trip later than after. If there is none and nobody is fetching one,
// it returns mine, and the caller must make the numbered trip and call endTurn.
func (w *watch) next(ctx context.Context, after uint64) (s sighting, mine bool, err error) {
	for waited := false; ; waited = true {
		w.shard.mu.Lock()
		// The failure of a trip that we waited for is news enough, whenever it began.
		if w.last.trip > after || waited && !w.reading && w.last.err != nil && w.last.trip == after {
			defer w.shard.mu.Unlock()
			return w.last, false, nil
		}
		if !w.reading {
			defer w.shard.mu.Unlock()
			w.reading = true
			w.begun++
			return sighting{trip: w.begun}, true, nil
		}
		news := w.subscribe()
		w.shard.mu.Unlock()
		select {
		case <-news:
		case <-ctx.Done():
			return sighting{}, false, ctx.Err()
		}
	}
}

// endTurn shares the result of a turn. The zero sighting shares nothing.
func (w *watch) endTurn(s sighting) {
	w.shard.mu.Lock()
	defer w.shard.mu.Unlock()
	w.reading = false
	w.post(s)
}

// begin numbers a trip made out of turn, by a holder.
func (w *watch) begin() uint64 {
	w.shard.mu.Lock()
	defer w.shard.mu.Unlock()
	w.begun++
	return w.begun
}

func (w *watch) share(s sighting) {
	w.shard.mu.Lock()
	defer w.shard.mu.Unlock()
	w.post(s)
}

func (w *watch) post(s sighting) {
	if s.trip > w.last.trip {
		w.last, w.due = s, time.Time{}
	}
	if w.news != nil {
		close(w.news)
		w.news = nil
	}
}

func (w *watch) subscribe() <-chan struct{} {
	if w.news == nil {
		w.news = make(chan struct{})
	}
	return w.news
}

// latest returns the last sighting, however old.
func (w *watch) latest() sighting {
	w.shard.mu.Lock()
	defer w.shard.mu.Unlock()
	return w.last
}

// Waiters look at a running record less often as it ages, and seldom if its holder will wake them.
const (
	minPoll = 5 * time.Millisecond
	maxPoll = 250 * time.Millisecond
)

// pause returns when there is a trip later than after, when one is due, at the deadline, or with ctx.
func (w *watch) pause(ctx context.Context, after uint64, deadline time.Time) {
	w.shard.mu.Lock()
	if w.last.trip > after {
		w.shard.mu.Unlock()
		return
	}
	if w.due.IsZero() {
		poll := maxPoll
		if w.last.err == nil && len(w.holders) == 0 {
			age := time.Duration(w.last.now-w.last.started) * time.Microsecond
			poll = min(max(age/4, minPoll), maxPoll)
		}
		w.due = time.Now().Add(poll)
	}
	if !w.reading && w.due.Before(deadline) {
		deadline = w.due
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	news := w.subscribe()
	w.shard.mu.Unlock()
	select {
	case <-news:
	case <-timer.C:
	case <-ctx.Done():
	}
}
