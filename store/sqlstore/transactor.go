package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/store/sqlstore/internal/table"
	"github.com/onceward/onceward/store/sqlstore/internal/txn"
)

// TxOptions configure the transactions of a [TxOp] or [Store.Transactor]. The zero value works.
type TxOptions struct {
	// Isolation is the level of the transaction. The default is the database's. SQLite ignores it.
	Isolation sql.IsolationLevel
	// Wait is how long a duplicate waits for the transaction that holds its key, before it gets
	// idem.ErrRunning. The default is 10 seconds, and idem.NoWait is as short as the database allows.
	Wait time.Duration
}

// Transactor returns what runs an operation and writes its record in one transaction, for
// idem.Op's Tx field or for HTTP middleware. The work gets the transaction from [Tx]. The rules of
// [TxOp] apply to it.
func (s *Store) Transactor(opts TxOptions) idem.Transactor {
	return txn.Runner{Wait: opts.Wait, Session: func() txn.Session {
		return &session{store: s, isolation: opts.Isolation, work: "onceward"}
	}}
}

// joining returns a Transactor that works in savepoints of tx.
func (s *Store) joining(tx *sql.Tx, opts TxOptions) idem.Transactor {
	return txn.Runner{Wait: opts.Wait, Joined: true, Session: func() txn.Session {
		return &session{store: s, tx: tx, scope: txn.Savepoint(), work: txn.Savepoint()}
	}}
}

type txKey struct{}

// Tx returns the transaction that a [Store.Transactor] put in ctx, or nil if there is none. Do not
// commit it or roll it back.
func Tx(ctx context.Context) *sql.Tx {
	tx, _ := ctx.Value(txKey{}).(*sql.Tx)
	return tx
}

// A txEngine is the part of a transaction that differs by database.
type txEngine interface {
	// beginTx starts a transaction that outlives ctx.
	beginTx(ctx context.Context, level sql.IsolationLevel) (*sql.Tx, ender, error)
	// claim writes w as the row of id, unless that is live or held by another transaction.
	claim(ctx context.Context, tx *sql.Tx, id string, w idem.Write) (table.Claim, error)
	// record replaces the claim, and returns the time of that write.
	record(ctx context.Context, tx *sql.Tx, held table.Claim, c change) (int64, error)
}

// An ender commits or rolls back a transaction, and must be called once. If ctx ends first it drops
// the connection, so that the server lets go of the key.
type ender func(ctx context.Context, commit bool) error

// A session is a [txn.Session] on database/sql.
//
// The work is handed a real *sql.Tx and could commit it. So the claim is always written first: such
// a commit leaves a running record, which turns unknown, and not an effect with no record.
type session struct {
	store     *Store
	isolation sql.IsolationLevel
	scope     string // in the caller's transaction, the savepoint before the claim
	work      string // the savepoint before the work

	tx   *sql.Tx
	end  ender
	open bool // there is something to undo
	ran  bool

	id      string
	version idem.Version
	held    table.Claim
}

func (s *session) exec(ctx context.Context, statement string) error {
	_, err := s.tx.ExecContext(ctx, statement)
	return err
}

func (s *session) Claim(ctx context.Context, id string, w idem.Write) (_ table.Claim, err error) {
	s.id, s.version = id, w.Version
	if err := s.store.usable(ctx); err != nil {
		return table.Claim{}, err
	}
	e := s.store.engine
	if s.scope != "" {
		err = s.exec(ctx, "SAVEPOINT "+s.scope)
	} else {
		if s.store.dialect.claimLocks {
			if row, err := e.read(ctx, id); err != nil || row.Live() {
				return table.Claim{Row: row}, err
			}
		}
		s.tx, s.end, err = e.beginTx(ctx, s.isolation)
	}
	if errors.Is(err, errNoTurn) {
		return table.Claim{}, nil
	}
	if err != nil {
		return table.Claim{}, err
	}
	s.open = true
	if s.held, err = e.claim(ctx, s.tx, id, w); err == nil && s.held.Held {
		err = s.exec(ctx, "SAVEPOINT "+s.work)
	}
	return s.held, err
}

func (s *session) Context(ctx context.Context) context.Context {
	s.ran = true
	return context.WithValue(ctx, txKey{}, s.tx)
}

func (s *session) Finish(ctx context.Context, w idem.Write, undo bool) (at int64, err error) {
	if undo {
		err = s.exec(ctx, "ROLLBACK TO SAVEPOINT "+s.work)
	}
	if err == nil {
		at, err = s.store.engine.record(ctx, s.tx, s.held, change{id: s.id, old: s.version, write: w})
	}
	if err == nil && s.scope != "" {
		err = s.exec(ctx, "RELEASE SAVEPOINT "+s.scope)
	}
	if err != nil || s.scope != "" {
		return at, outcome.NotApplied(err)
	}
	s.open = false
	return at, sent(s.end(ctx, true))
}

func (s *session) Abort(ctx context.Context) error {
	if !s.open {
		return nil
	}
	var err error
	if s.scope == "" {
		err = s.end(ctx, false)
	} else {
		if err = s.exec(ctx, "ROLLBACK TO SAVEPOINT "+s.scope); err == nil {
			_ = s.exec(ctx, "RELEASE SAVEPOINT "+s.scope)
			return nil
		}
		// The caller must not go on to commit half an operation.
		err = bounded(ctx, s.tx.Rollback)
	}
	if !s.ran {
		return nil
	}
	// If the claim outlived the rollback then something committed it: the work itself, or a
	// statement that MySQL cannot run in a transaction.
	row, readErr := s.store.engine.read(ctx, s.id)
	if readErr == nil && row.Version == int64(s.version) || readErr != nil && errors.Is(err, sql.ErrTxDone) {
		return txn.ErrEnded
	}
	return nil
}

// beginDetached calls begin with a context that follows ctx only until begin returns. database/sql
// would otherwise roll back when ctx ends, even during the commit.
func beginDetached(ctx context.Context, level sql.IsolationLevel, begin func(context.Context, *sql.TxOptions) (*sql.Tx, error)) (*sql.Tx, context.CancelFunc, error) {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	detach := context.AfterFunc(ctx, cancel)
	tx, err := begin(life, &sql.TxOptions{Isolation: level})
	if !detach() {
		err = ctx.Err()
	}
	if err != nil {
		cancel()
		return nil, nil, err
	}
	return tx, cancel, nil
}

// bounded returns when ctx ends even if end, a COMMIT or ROLLBACK, has not: those take no context,
// and the MySQL driver waits on a dead connection for as long as TCP does.
func bounded(ctx context.Context, end func() error) error {
	done := make(chan error, 1)
	go func() { done <- end() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
