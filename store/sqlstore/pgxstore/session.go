package pgxstore

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/store/sqlstore/internal/table"
	"github.com/onceward/onceward/store/sqlstore/internal/txn"
)

// An ownSession is a transaction that the store begins and commits. Since the work is refused
// Commit, the key is only locked at first, and its row is written once.
type ownSession struct {
	store     *Store
	isolation pgx.TxIsoLevel

	conn    *pgxpool.Conn
	tx      pgx.Tx
	id      string
	held    table.Claim
	working bool // the work has the transaction, and has been neither undone nor recorded
}

func (s *ownSession) Claim(ctx context.Context, id string, w idem.Write) (_ table.Claim, err error) {
	s.id = id
	if s.conn, err = s.store.pool.Acquire(ctx); err != nil {
		return table.Claim{}, err
	}
	batch := &pgx.Batch{}
	batch.BeginTx(pgx.TxOptions{IsoLevel: s.isolation})
	if (s.isolation == "" || s.isolation == pgx.ReadCommitted) && !s.store.unusual.Load() {
		if done, err := s.claimQuickly(ctx, batch); done || err != nil {
			return s.held, err
		}
		batch = &pgx.Batch{}
	}
	query, args := s.store.sql.Claim(id, w, false)
	batch.Queue(query, args...).QueryRow(func(row pgx.Row) error { return row.Scan(s.held.Fields()...) })
	err = s.send(ctx, batch)
	return s.held, err
}

// claimQuickly reports false if the claim needs more than a lock and a read.
func (s *ownSession) claimQuickly(ctx context.Context, batch *pgx.Batch) (bool, error) {
	c, usual := &s.held, false
	batch.Queue(s.store.sql.Lock, s.id).QueryRow(func(row pgx.Row) error { return row.Scan(&c.Held, &usual, &c.Now) })
	// A statement of its own, so that it sees all that was committed before the lock was granted.
	batch.Queue(s.store.sql.Read, s.id).Query(func(rows pgx.Rows) error {
		if !rows.Next() {
			return nil
		}
		return rows.Scan(&c.Version, &c.State, &c.Written, &c.Expires, &c.Data)
	})
	if err := s.send(ctx, batch); err != nil {
		return false, err
	}
	if !usual {
		s.store.unusual.Store(true)
		return false, nil
	}
	c.At, c.Held = c.Now, c.Held && !c.Live()
	return !c.Held || c.Written == 0, nil
}

// send sends batch, and the savepoint at which the work will start.
func (s *ownSession) send(ctx context.Context, batch *pgx.Batch) error {
	batch.Queue("SAVEPOINT onceward")
	results := s.conn.Conn().SendBatch(ctx, batch)
	if s.tx == nil {
		s.tx = results.Tx()
	}
	return results.Close()
}

func (s *ownSession) Context(ctx context.Context) context.Context {
	s.working = true
	return lend(ctx, s.tx)
}

func (s *ownSession) Finish(ctx context.Context, w idem.Write, undo bool) (at int64, err error) {
	if ended(s.tx) {
		return 0, txn.ErrEnded
	}
	if undo {
		// Not in the batch: nothing can be prepared while the transaction is in error.
		if _, err := s.tx.Exec(ctx, "ROLLBACK TO SAVEPOINT onceward"); err != nil {
			return 0, outcome.NotApplied(err)
		}
	}
	s.working = false
	var batch pgx.Batch
	query, args := s.store.sql.Finish(s.id, s.held, w)
	batch.Queue(query, args...).QueryRow(func(row pgx.Row) error { return row.Scan(&at) })
	batch.Queue("COMMIT") // the server skips it if the record fails
	if err := s.tx.SendBatch(ctx, &batch).Close(); err != nil {
		return 0, txn.CommitFailed(err)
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
	case s.working:
		_, err := s.tx.Exec(ctx, "ROLLBACK TO SAVEPOINT onceward; ROLLBACK")
		if txEnded(err) {
			_ = s.tx.Rollback(ctx) // of any transaction that the work began
			return txn.ErrEnded
		}
		_ = s.tx.Commit(over)
	default:
		_ = s.tx.Rollback(ctx)
	}
	return nil
}

// ended reports whether the connection has left its transaction.
func ended(tx pgx.Tx) bool { return tx.Conn().PgConn().TxStatus() == 'I' }
