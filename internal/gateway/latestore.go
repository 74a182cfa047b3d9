package gateway

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/internal/storeurl"
	"github.com/onceward/onceward/outcome"
)

const (
	// openWait is how long an observer's start waits for its store.
	openWait    = 2 * time.Second
	reopenEvery = time.Second
)

var errNotOpen = outcome.NotApplied(errors.New("the store has not been opened yet"))

// A lateStore refuses every call until it has been opened in the background.
type lateStore struct {
	store atomic.Pointer[storeurl.Store]
	stop  context.CancelFunc
	done  chan struct{}
}

// OpenForObserving opens the store of a gateway that enforces nothing, and so must start even if the store's
// server is down. A mistake that shows at once, in the URL or the password, is still an error.
func OpenForObserving(ctx context.Context, url string, log *slog.Logger) (storeurl.Store, error) {
	if storeurl.Local(url) {
		return storeurl.Open(ctx, url, log)
	}
	s, first := &lateStore{done: make(chan struct{})}, make(chan error, 1)
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	go s.open(ctx, url, log, first)
	const without = "observing starts without its store, and goes on trying to open it"
	select {
	case err := <-first:
		if storeurl.Down(err) {
			log.Warn(without, "error", err)
		} else if err != nil {
			return nil, errors.Join(err, s.Close())
		}
	case <-time.After(openWait):
		log.Warn(without, "error", context.DeadlineExceeded)
	}
	return s, nil
}

// open tries until it succeeds or ctx ends. first gets the result of the first try.
func (s *lateStore) open(ctx context.Context, url string, log *slog.Logger, first chan<- error) {
	defer close(s.done)
	var logged time.Time
	for began := time.Now(); ctx.Err() == nil; first = nil {
		store, err := storeurl.Open(ctx, url, log)
		if err == nil {
			s.store.Store(&store)
		}
		if first != nil {
			first <- err
		}
		switch late := first == nil || time.Since(began) >= openWait; {
		case err == nil:
			if late {
				log.Info("the store is open")
			}
			return
		case late && ctx.Err() == nil && time.Since(logged) > time.Minute:
			logged = time.Now()
			log.Error("the store is still not open", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(reopenEvery):
		}
	}
}

func (s *lateStore) Close() error {
	s.stop()
	<-s.done
	if store := s.store.Load(); store != nil {
		return (*store).Close()
	}
	return nil
}

func whenOpen[T any](s *lateStore, call func(storeurl.Store) (T, error)) (none T, _ error) {
	if store := s.store.Load(); store != nil {
		return call(*store)
	}
	return none, errNotOpen
}

func (s *lateStore) Refusal() error {
	if store := s.store.Load(); store != nil {
		return (*store).Refusal()
	}
	return errNotOpen
}

func (s *lateStore) Insert(ctx context.Context, id string, w idem.Write) (idem.Snapshot, error) {
	return whenOpen(s, func(store storeurl.Store) (idem.Snapshot, error) { return store.Insert(ctx, id, w) })
}

func (s *lateStore) Get(ctx context.Context, id string) (idem.Snapshot, error) {
	return whenOpen(s, func(store storeurl.Store) (idem.Snapshot, error) { return store.Get(ctx, id) })
}

func (s *lateStore) Swap(ctx context.Context, id string, old idem.Version, w idem.Write) (idem.Snapshot, error) {
	return whenOpen(s, func(store storeurl.Store) (idem.Snapshot, error) { return store.Swap(ctx, id, old, w) })
}

func (s *lateStore) Delete(ctx context.Context, id string, old idem.Version) (idem.Snapshot, error) {
	return whenOpen(s, func(store storeurl.Store) (idem.Snapshot, error) { return store.Delete(ctx, id, old) })
}

func (s *lateStore) List(ctx context.Context, q idem.Query) (idem.Page, error) {
	return whenOpen(s, func(store storeurl.Store) (idem.Page, error) { return store.List(ctx, q) })
}

// Shards gives a store that turns out to have none the one id that a Guard would use for it.
func (s *lateStore) Shards(ctx context.Context, prefix string) ([]string, func(string) int, error) {
	store := s.store.Load()
	if store == nil {
		return nil, nil, errNotOpen
	}
	if sharded, ok := (*store).(idem.Sharded); ok {
		return sharded.Shards(ctx, prefix)
	}
	return []string{prefix + "0"}, func(string) int { return 0 }, nil
}
