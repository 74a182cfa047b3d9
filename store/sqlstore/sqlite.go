package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/store/sqlstore/internal/sqlerr"
	"github.com/onceward/onceward/store/sqlstore/internal/table"
)

var sqliteDialect = dialect{
	quote:      `"`,
	now:        "0", // SQLite would read this machine's clock too, but only to the millisecond
	param:      questionMark,
	openIndex:  "INDEXED BY {name}_open",
	writers:    1,
	claimLocks: true,
	migrations: [][]string{{
		`CREATE TABLE IF NOT EXISTS {table} (
  id      TEXT NOT NULL PRIMARY KEY,
  version INTEGER NOT NULL,
  state   TEXT NOT NULL,
  written INTEGER NOT NULL,
  expires INTEGER,
  data    BLOB
)`,
		`CREATE INDEX IF NOT EXISTS {name}_open ON {table} (state, id) WHERE state = 'running' OR state = 'unknown'`,
		`CREATE INDEX IF NOT EXISTS {name}_expires ON {table} (expires) WHERE expires IS NOT NULL`,
		`CREATE TABLE IF NOT EXISTS {name}_schema (version INTEGER PRIMARY KEY)`,
		`INSERT OR IGNORE INTO {name}_schema VALUES (1)`,
	}},
	hasSchema: `SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name = '{name}_schema'`,
	exclusively: func(ctx context.Context, _ *Store, conn *sql.Conn, migrate func() error) error {
		return transactionally(ctx, conn, migrate, "BEGIN IMMEDIATE")
	},
	check: func(ctx context.Context, s *Store) error {
		conn, err := s.db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		return useWAL(ctx, conn)
	},
	open: openSQLite,
}

func useWAL(ctx context.Context, conn *sql.Conn) error {
	var mode string
	if err := conn.QueryRowContext(ctx, "PRAGMA journal_mode = WAL").Scan(&mode); err != nil {
		return err
	}
	if mode != "wal" {
		return fmt.Errorf("the database stays in journal mode %q, so records would not outlive a crash: use a file on a local disk, or package memstore", mode)
	}
	if runtime.GOOS == "darwin" { // where a plain fsync stops at the drive's cache
		_, err := conn.ExecContext(ctx, "PRAGMA fullfsync = ON")
		return err
	}
	return nil
}

type sqliteEngine struct {
	statements
	db *sql.DB
	// turn queues this process's writers. Between processes there is only polling.
	turn chan struct{}
	// inWAL holds the driver connections seen to be in WAL mode, which a DSN can ask each new one
	// to leave. It belongs to whoever has the turn.
	inWAL map[any]bool

	get, lock, insert, swap, replace, due, purge *sql.Stmt
}

func openSQLite(ctx context.Context, s *Store) (engine, error) {
	e := &sqliteEngine{db: s.db, turn: make(chan struct{}, 1), inWAL: map[any]bool{}}
	const set = `UPDATE {table} SET version = ?2, state = ?3, written = ?4, expires = ?5, data = ?6 WHERE id = ?1`
	e.get = e.prepare(ctx, s, `SELECT version, state, written, expires, data, 0 FROM {table} WHERE id = ?`)
	// database/sql cannot ask for BEGIN IMMEDIATE. A first statement that writes does the same.
	e.lock = e.prepare(ctx, s, `DELETE FROM {table} WHERE 0`)
	e.insert = e.prepare(ctx, s, `INSERT INTO {table} (id, version, state, written, expires, data) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`)
	e.swap = e.prepare(ctx, s, set+` AND version = ?7 AND written < ?4 AND (expires IS NULL OR expires > ?4)`)
	e.replace = e.prepare(ctx, s, set)
	e.due = e.prepare(ctx, s, `SELECT EXISTS (SELECT 1 FROM {table} WHERE expires <= ?)`)
	e.purge = e.prepare(ctx, s, fmt.Sprintf(`DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE expires <= ? LIMIT %d)`, sweepBatch))
	if e.err != nil {
		return nil, e.err
	}
	// A read-only file is better found now than by the first request.
	_, release, err := e.begin(ctx)
	if err == nil {
		release()
	} else if sqlerr.Of(err) != sqlerr.Locked {
		e.close()
		return nil, err
	}
	return e, nil
}

func (e *sqliteEngine) read(ctx context.Context, id string) (table.Row, error) {
	return sqliteRow(ctx, e.get, id)
}

func sqliteRow(ctx context.Context, get *sql.Stmt, id string) (table.Row, error) {
	var row table.Row
	err := get.QueryRowContext(ctx, id).Scan(row.Fields()...)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	row.Now = time.Now().UnixMicro()
	return row, err
}

// errNoTurn is the end of a wait for the write lock.
var errNoTurn = errors.New("another transaction is writing to the database")

// begin starts a transaction that holds the write lock and will sync its commit. It fails at once if
// another process is writing, unless the DSN sets a busy timeout. The caller must call release, which
// rolls back whatever was not committed.
func (e *sqliteEngine) begin(ctx context.Context) (tx *sql.Tx, release func(), err error) {
	select {
	case e.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, fmt.Errorf("%w: %w", errNoTurn, ctx.Err())
	}
	// No connection is kept between transactions: the pool may have only one.
	conn, err := e.db.Conn(ctx)
	if err != nil {
		<-e.turn
		return nil, nil, err
	}
	var begun *sql.Tx
	release = func() {
		if begun != nil {
			_ = begun.Rollback()
		}
		_ = conn.Close()
		<-e.turn
	}
	if err = e.makeDurable(ctx, conn); err == nil {
		begun, err = conn.BeginTx(context.Background(), nil)
	}
	if err == nil {
		_, err = begun.StmtContext(ctx, e.lock).ExecContext(ctx)
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	return begun, release, nil
}

func (e *sqliteEngine) makeDurable(ctx context.Context, conn *sql.Conn) error {
	var identity any
	if err := conn.Raw(func(c any) error { identity = c; return nil }); err != nil {
		return err
	}
	if !e.inWAL[identity] {
		if err := useWAL(ctx, conn); err != nil {
			return err
		}
		if len(e.inWAL) >= 64 {
			clear(e.inWAL) // most have been closed
		}
		e.inWAL[identity] = true
	}
	// Every time, because the pool's other users may lower it.
	_, err := conn.ExecContext(context.Background(), "PRAGMA synchronous = FULL")
	return err
}

// await is begin, waiting for other processes.
func (e *sqliteEngine) await(ctx context.Context) (tx *sql.Tx, release func(), err error) {
	locked := false
	err = persist(ctx, func() (err error) {
		tx, release, err = e.begin(ctx)
		locked = locked || sqlerr.Of(err) == sqlerr.Locked
		return err
	})
	if err != nil && locked && ctx.Err() != nil {
		err = fmt.Errorf("%w: %w", errNoTurn, err)
	}
	return tx, release, err
}

func (e *sqliteEngine) commit(ctx context.Context, work func(*sql.Tx) error) error {
	tx, release, err := e.await(ctx)
	if err != nil {
		return outcome.NotApplied(err)
	}
	defer release()
	if err := work(tx); err != nil {
		return outcome.NotApplied(err)
	}
	return sent(tx.Commit())
}

func (e *sqliteEngine) write(ctx context.Context, calls []*call) error {
	return e.commit(ctx, func(tx *sql.Tx) error {
		w := sqliteWriter{e: e, tx: tx}
		for _, c := range calls {
			if err := w.apply(c); err != nil {
				return err
			}
		}
		return nil
	})
}

// A sqliteWriter makes changes in a transaction that holds the write lock. Its statements have
// nothing to wait for, so they take no context, which would cost a goroutine each.
type sqliteWriter struct {
	e            *sqliteEngine
	tx           *sql.Tx
	insert, swap *sql.Stmt
}

func (w *sqliteWriter) apply(c *call) error {
	now := time.Now().UnixMicro()
	args := sqliteArgs(c.id, c.write, now)
	stmt, prepared := &w.insert, w.e.insert
	if c.old != 0 {
		stmt, prepared, args = &w.swap, w.e.swap, append(args, int64(c.old))
	}
	if *stmt == nil {
		*stmt = w.tx.Stmt(prepared)
	}
	n, err := affected((*stmt).Exec(args...))
	if err != nil || n == 1 {
		c.wrote(now)
		return err
	}

	// The condition is false, or the row is dead, or the clock has not passed its last write.
	if c.row, err = sqliteRow(context.Background(), w.tx.Stmt(w.e.get), c.id); err != nil || !c.fits(&c.row) {
		return err
	}
	at := max(c.row.Now, c.row.Written+1)
	c.wrote(at)
	_, err = w.tx.Stmt(w.e.replace).Exec(sqliteArgs(c.id, c.write, at)...)
	return err
}

func sqliteArgs(id string, w idem.Write, at int64) []any {
	var expires any
	if ttl := table.TTL(w); ttl.Valid {
		expires = at + ttl.Int64
	}
	return append(make([]any, 0, 7), id, int64(w.Version), string(w.State), at, expires, w.Data)
}

func (e *sqliteEngine) sweep(ctx context.Context) (n int64, err error) {
	now := time.Now().UnixMicro()
	var due bool
	if err := persist(ctx, func() error { return e.due.QueryRowContext(ctx, now).Scan(&due) }); err != nil || !due {
		return 0, err
	}
	err = e.commit(ctx, func(tx *sql.Tx) error {
		n, err = affected(tx.Stmt(e.purge).Exec(now))
		return err
	})
	if err != nil {
		return 0, err
	}
	return n, nil
}

func affected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
