package pgxstore

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/store/sqlstore/internal/sqlerr"
	"github.com/onceward/onceward/store/sqlstore/internal/table"
	"github.com/onceward/onceward/store/sqlstore/internal/txn"
)

// An ownSession is a transaction that the store begins and commits. Since the work cannot commit
// it, the key is only locked at first, and its row is written once.
type ownSession struct {
	store     *Store
	isolation pgx.TxIsoLevel

	conn    *pgxpool.Conn
	tx      pgx.Tx
	id      string
	held    table.Claim
	working bool // the work has the transaction, and nothing of ours has been sent since
}

func (s *ownSession) Claim(ctx context.Context, id string, w idem.Write) (_ table.Claim, err error) {
	s.id = id
	if s.conn, err = s.store.pool.Acquire(ctx); err != nil {
		return table.Claim{}, err
	}
	var batch pgx.Batch
	batch.BeginTx(pgx.TxOptions{IsoLevel: s.isolation})
	query, args := s.store.sql.Claim(id, w, false)
	batch.Queue(query, args...).QueryRow(func(row pgx.Row) error { return row.Scan(s.held.Fields()...) })
	batch.Queue("SAVEPOINT onceward")
	results := s.conn.Conn().SendBatch(ctx, &batch)
	s.tx = results.Tx()
	err = results.Close()
	return s.held, err
}

func (s *ownSession) Context(ctx context.Context) context.Context {
	s.working = true
	return lend(ctx, s.tx)
}

func (s *ownSession) Finish(ctx context.Context, w idem.Write, undo bool) (at int64, err error) {
	if ended(s.tx) {
		return 0, txn.ErrEnded
	}
	s.working = false
	if undo {
		// Not in the batch: nothing can be prepared while the transaction is in error.
		if _, err := s.tx.Exec(ctx, "ROLLBACK TO SAVEPOINT onceward"); err != nil {
			return 0, outcome.NotApplied(err)
		}
	}
	var batch pgx.Batch
	query, args := s.store.sql.Finish(s.id, s.held, w)
	batch.Queue(query, args...).QueryRow(func(row pgx.Row) error { return row.Scan(&at) })
	batch.Queue("COMMIT") // the server skips it if the record fails
	if err := s.tx.SendBatch(ctx, &batch).Close(); err != nil {
		if sqlerr.Of(err) != sqlerr.Unknown {
			err = outcome.NotApplied(err)
		}
		return 0, err
	}
	// Work that kept the transaction must not reach the connection's next user. Closing it under a
	// context that has ended sends nothing, and leaves an idle connection open.
	_ = s.tx.Commit(over)
	s.conn.Release()
	return at, nil
}

var over = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (s *ownSession) Abort(ctx context.Context) error {
	if s.conn == nil {
		return nil
	}
	defer s.conn.Release() // the pool drops a connection that is still in a transaction
	switch {
	case s.tx == nil:
	case s.working && ended(s.tx):
		_ = s.tx.Commit(over)
		return txn.ErrEnded
	default:
		_ = s.tx.Rollback(ctx)
	}
	return nil
}

// ended reports whether the connection has left its transaction.
func ended(tx pgx.Tx) bool { return tx.Conn().PgConn().TxStatus() == 'I' }

// A joinedSession is a savepoint in the caller's transaction.
type joinedSession struct {
	store *Store
	tx    pgx.Tx

	scope, work string // the savepoints before the claim and before the work
	open, ran   bool
	id          string
	held        table.Claim
}

func (s *joinedSession) Claim(ctx context.Context, id string, w idem.Write) (table.Claim, error) {
	s.id, s.scope, s.work = id, txn.Savepoint(), txn.Savepoint()
	if _, err := s.tx.Exec(ctx, "SAVEPOINT "+s.scope); err != nil {
		return table.Claim{}, err
	}
	s.open = true
	query, args := s.store.sql.Claim(id, w, true)
	err := s.tx.QueryRow(ctx, query, args...).Scan(s.held.Fields()...)
	if err == nil && s.held.Held {
		_, err = s.tx.Exec(ctx, "SAVEPOINT "+s.work)
	}
	return s.held, err
}

func (s *joinedSession) Context(ctx context.Context) context.Context {
	s.ran = true
	return lend(ctx, s.tx)
}

func (s *joinedSession) Finish(ctx context.Context, w idem.Write, undo bool) (at int64, err error) {
	// Either fails if the transaction has ended, before a record could commit by itself.
	statement := "RELEASE SAVEPOINT "
	if undo {
		statement = "ROLLBACK TO SAVEPOINT "
	}
	if _, err = s.tx.Exec(ctx, statement+s.work); err == nil {
		query, args := s.store.sql.Finish(s.id, s.held, w)
		err = s.tx.QueryRow(ctx, query, args...).Scan(&at)
	}
	if err == nil {
		_, err = s.tx.Exec(ctx, "RELEASE SAVEPOINT "+s.scope)
	}
	return at, outcome.NotApplied(err)
}

func (s *joinedSession) Abort(ctx context.Context) error {
	if !s.open {
		return nil
	}
	_, err := s.tx.Exec(ctx, "ROLLBACK TO SAVEPOINT "+s.scope+"; RELEASE SAVEPOINT "+s.scope)
	switch {
	case err == nil:
	case s.ran && txEnded(err):
		return txn.ErrEnded
	default:
		_ = s.tx.Rollback(ctx) // the caller must not go on to commit half an operation
	}
	return nil
}

// txEnded reports whether err says that there is no transaction.
func txEnded(err error) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return errors.Is(err, pgx.ErrTxClosed) || ok && pgErr.Code == "25P01"
}
