// Package storeurl opens a store by its URL. The database drivers are linked in here.
//
// No error or log line from this package holds a URL's password.
package storeurl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/store/memstore"
)

// openTimeout bounds reaching a server that does not answer.
const openTimeout = 10 * time.Second

// A Store is an [idem.Store] that owns its connections.
type Store interface {
	idem.Store
	io.Closer
	// Refusal says why the store's state makes it refuse new keys, or is nil. It asks no server.
	Refusal() error
}

type memoryStore struct{ *memstore.Store }

func (memoryStore) Close() error   { return nil }
func (memoryStore) Refusal() error { return nil }

// Open opens the store at url, and creates its file or tables if they are missing.
func Open(ctx context.Context, url string, logger *slog.Logger) (Store, error) {
	return open(ctx, url, opener{logger: logger})
}

// OpenExisting is [Open] for an operator's tools: it creates nothing, so a mistyped URL fails.
func OpenExisting(ctx context.Context, url string, logger *slog.Logger) (Store, error) {
	return open(ctx, url, opener{logger: logger, existing: true})
}

// Local reports whether the store at url is out of reach of other machines.
func Local(url string) bool {
	scheme := split(url).scheme
	return scheme == "memory" || scheme == "sqlite"
}

type opener struct {
	location
	params   *params
	logger   *slog.Logger
	existing bool
}

func open(ctx context.Context, url string, o opener) (Store, error) {
	o.location, o.logger = split(url), cmp.Or(o.logger, slog.Default())
	store, err := o.open(ctx)
	if err == nil {
		return store, nil
	}
	explained := o.explain(fmt.Errorf("cannot open the store %s: %w", Redact(url), err))
	if serverIsDown(err) {
		return nil, downError{explained}
	}
	return nil, explained
}

func (o opener) open(ctx context.Context) (_ Store, err error) {
	if o.params, err = parseParams(o.query); err != nil {
		return nil, err
	}
	switch o.scheme {
	case "memory":
		return o.memory()
	case "sqlite":
		return o.sqlite(ctx)
	case "redis", "rediss":
		return o.redis(ctx)
	case "postgres", "postgresql":
		return o.postgres(ctx)
	case "mysql":
		return o.mysql(ctx)
	}
	return nil, errors.New("a store URL starts with sqlite:, memory:, redis://, rediss://, postgres://, postgresql:// or mysql://")
}

func (o opener) memory() (Store, error) {
	if o.existing {
		return nil, errors.New("a memory store is inside its own process: use that process's admin port")
	}
	if o.rest != "" && o.rest != "//" {
		return nil, errors.New("nothing but parameters may follow memory: (for a file, use sqlite:PATH)")
	}
	var opts []memstore.Option
	if n := o.params.count("max_keys", 0, 1); n > 0 {
		opts = append(opts, memstore.WithMaxKeys(n))
	}
	if err := o.params.finish(); err != nil {
		return nil, err
	}
	return memoryStore{memstore.New(opts...)}, nil
}
