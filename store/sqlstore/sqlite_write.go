package sqlstore

import (
	"context"
	"database/sql"
	"io/fs"
	"time"

	"github.com/onceward/onceward/outcome"
)

// minPoolToKeep is the smallest limit on a pool that leaves room for the store to keep a connection.
const minPoolToKeep = 4

// The store polls for the write lock by itself: SQLite's pauses grow to 100 ms, which would let a busy
// process starve this one. Checkpoints are left at SQLite's default size, and writes wait while one syncs.
const keptWriterSettings = "PRAGMA busy_timeout = 0"

const sqlitePurge = `DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE expires <= ? LIMIT {batch})`

// A sqliteWriter is a connection with its statements prepared. Once it has the write lock they have
// nothing to wait for, so they take no context, which would cost a goroutine each.
type sqliteWriter struct {
	store    *Store
	conn     *sql.Conn
	prepared map[string]*sql.Stmt
	log      fs.FileInfo // the write-ahead log, as of the last commit
	kept     bool        // it must not go back to the pool, since its settings or state have changed
}

func (w *sqliteWriter) stmt(query string) (*sql.Stmt, error) {
	if stmt := w.prepared[query]; stmt != nil {
		return stmt, nil
	}
	stmt, err := w.conn.PrepareContext(context.Background(), w.store.expand(query))
	if err == nil {
		w.prepared[query] = stmt
	}
	return stmt, err
}

func (w *sqliteWriter) exec(query string, args ...any) (int64, error) {
	stmt, err := w.stmt(query)
	if err != nil {
		return 0, err
	}
	return affected(stmt.Exec(args...))
}

func (e *sqliteEngine) poolHasRoom() bool {
	limit := e.store.db.Stats().MaxOpenConnections
	return limit == 0 || limit >= minPoolToKeep
}

// begin makes e.writer a connection that holds the write lock. The caller holds e.mu.
func (e *sqliteEngine) begin(ctx context.Context) error {
	if err := e.store.usable(ctx); err != nil {
		return err
	}
	if e.writer == nil {
		conn, err := durableConn(ctx, e.store.db)
		if err != nil {
			return err
		}
		e.writer = &sqliteWriter{store: e.store, conn: conn, prepared: map[string]*sql.Stmt{}, kept: e.poolHasRoom()}
		if e.writer.kept {
			if _, err := conn.ExecContext(ctx, keptWriterSettings); err != nil {
				e.dropWriter()
				return err
			}
		}
	}
	if e.writer.kept {
		_, err := e.writer.exec("BEGIN IMMEDIATE")
		return err
	}
	_, err := e.writer.conn.ExecContext(ctx, "BEGIN IMMEDIATE")
	if err != nil {
		e.writer.kept = ctx.Err() != nil // it may have begun all the same
		e.dropWriter()
	}
	return err
}

// dropWriter gives up the writer's connection. The caller holds e.mu.
func (e *sqliteEngine) dropWriter() {
	w := e.writer
	if w == nil {
		return
	}
	e.writer = nil
	for _, stmt := range w.prepared {
		_ = stmt.Close()
	}
	if w.kept {
		discard(w.conn)
	}
	_ = w.conn.Close()
}

// spareWriter gives up a kept connection if the pool's limit has since been lowered.
func (e *sqliteEngine) spareWriter() {
	if !e.poolHasRoom() && e.mu.TryLock() {
		defer e.mu.Unlock()
		e.dropWriter()
	}
}

// commit runs work in a transaction.
func (e *sqliteEngine) commit(ctx context.Context, work func(*sqliteWriter) error) error {
	err := e.await(ctx, func() error {
		e.mu.Lock()
		err := e.begin(ctx)
		if err != nil {
			e.mu.Unlock()
		}
		return err
	})
	if err != nil {
		return outcome.NotApplied(err)
	}
	defer func() {
		e.mu.Unlock()
		<-e.turn
	}()
	w := e.writer
	if err = outcome.NotApplied(work(w)); err == nil {
		_, err = w.exec("COMMIT")
		err = sent(err)
		e.checkLog(w)
	}
	if err != nil {
		// Some errors end the transaction and some do not. Closing the connection covers both.
		_, _ = w.exec("ROLLBACK")
		w.kept = true
	}
	if err != nil || !w.kept || !e.poolHasRoom() {
		e.dropWriter()
	}
	return err
}

func (*sqliteEngine) weigh(c *change) (int, bool) { return weighData(c) }

func (e *sqliteEngine) write(ctx context.Context, requests []*request) error {
	return e.commit(ctx, func(w *sqliteWriter) error {
		for _, c := range requests {
			if err := w.apply(c); err != nil {
				return err
			}
		}
		return nil
	})
}

func (w *sqliteWriter) apply(c *request) error {
	now := time.Now().UnixMicro()
	query, args := sqliteInsert, sqliteArgs(c.id, c.write, now)
	if c.old != 0 {
		query, args = sqliteSwap, append(args, int64(c.old))
	}
	if n, err := w.exec(query, args...); err != nil || n == 1 {
		c.wrote(now)
		return err
	}

	// The condition is false, or the row is dead, or the clock has not passed its last write.
	get, err := w.stmt(sqliteGet)
	if err != nil {
		return err
	}
	if c.row, err = sqliteRow(context.Background(), get, c.id); err != nil || !c.fits(&c.row) {
		return err
	}
	at := max(c.row.Now, c.row.Written+1)
	c.wrote(at)
	_, err = w.exec(sqliteReplace, sqliteArgs(c.id, c.write, at)...)
	return err
}

func (e *sqliteEngine) sweep(ctx context.Context) (n int64, err error) {
	e.spareWriter()
	now := time.Now().UnixMicro()
	var due bool
	if err := persist(ctx, func() error { return e.due.QueryRowContext(ctx, now).Scan(&due) }); err != nil || !due {
		return 0, err
	}
	err = e.commit(ctx, func(w *sqliteWriter) (err error) {
		n, err = w.exec(sqlitePurge, now)
		return err
	})
	if err != nil {
		return 0, err
	}
	return n, nil
}
