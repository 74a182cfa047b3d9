package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"

	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/store/sqlstore/internal/table"
)

var postgresDialect = dialect{
	quote:      `"`,
	now:        table.PostgresNow,
	param:      func(n int) string { return "$" + strconv.Itoa(n) },
	writers:    2, // one batch runs while the other waits for the disk
	migrations: postgresMigrations,
	hasSchema:  `SELECT count(*) FROM pg_class WHERE relname = '{name}_schema' AND pg_table_is_visible(oid)`,
	exclusively: func(ctx context.Context, s *Store, conn *sql.Conn, migrate func() error) error {
		return transactionally(ctx, conn, migrate, "BEGIN ISOLATION LEVEL READ COMMITTED",
			s.expand(`SELECT pg_advisory_xact_lock(hashtext('onceward migration'), hashtext('{name}'))`))
	},
	check: func(ctx context.Context, s *Store) error {
		var standby, synced bool
		err := s.db.QueryRowContext(ctx, `SELECT pg_is_in_recovery(), current_setting('fsync')::boolean`).Scan(&standby, &synced)
		switch {
		case err != nil:
			return err
		case standby:
			return errors.New("the server is a standby: connect to the primary")
		case !synced:
			s.log.Warn("sqlstore: PostgreSQL runs with fsync off, so a power cut can lose records and an operation can then run twice")
		}
		return nil
	},
	open: func(_ context.Context, s *Store) (engine, error) {
		return &postgresEngine{
			db:      s.db,
			claims:  table.NewPostgres(s.table),
			get:     s.expand(`SELECT coalesce(version, 0), coalesce(state, ''), coalesce(written, 0), expires, data, {now} FROM (SELECT) one LEFT JOIN {table} ON id = $1`),
			writeIn: s.expand(`SELECT * FROM {name}_write($1::text::text[], $2::text::bigint[], $3::text::bigint[], $4::text::text[], $5::text::bigint[], $6::text::int[], $7::text::int[], $8)`),
			purge: s.expand(fmt.Sprintf(`DELETE FROM {table} WHERE ctid = ANY (ARRAY(
SELECT ctid FROM {table} WHERE expires <= (SELECT {now}) ORDER BY expires LIMIT %d FOR UPDATE SKIP LOCKED))`, sweepBatch)),
		}, nil
	},
}

type postgresEngine struct {
	db                  *sql.DB
	claims              table.Postgres
	get, writeIn, purge string
}

func (e *postgresEngine) close() {}

func (e *postgresEngine) read(ctx context.Context, id string) (table.Row, error) {
	var row table.Row
	err := e.db.QueryRowContext(ctx, e.get, id).Scan(row.Fields()...)
	return row, err
}

func (e *postgresEngine) write(ctx context.Context, calls []*call) error {
	// A statement can change a row once, so only the first call on each id is sent.
	first := make(map[string]*call, len(calls))
	var batch postgresBatch
	batch.grow(calls)
	for _, c := range calls {
		if first[c.id] == nil {
			first[c.id] = c
			batch.add(&c.change)
		}
	}

	// On a Conn, database/sql sends nothing again by itself, and failing to connect stands apart.
	conn, err := e.db.Conn(ctx)
	if err != nil {
		return outcome.NotApplied(err)
	}
	defer conn.Close()
	rows, err := conn.QueryContext(ctx, e.writeIn, batch.args()...)
	if err != nil {
		return sent(err)
	}
	defer rows.Close()
	var (
		id, state                      sql.RawBytes
		version, written, expires, now sql.NullInt64
		data                           []byte
		answered                       int
	)
	fields := []any{&id, &version, &state, &written, &expires, &data, &now}
	for rows.Next() {
		if err := rows.Scan(fields...); err != nil {
			return err
		}
		c := first[string(id)]
		switch {
		case c == nil:
			return fmt.Errorf("the database answered for %q, which was not in the batch", id)
		case now.Valid:
			c.found(table.Row{Version: version.Int64, State: string(state), Written: written.Int64, Expires: expires, Data: data, Now: now.Int64})
		default:
			c.wrote(written.Int64)
		}
		answered++
	}
	// The rows come before the commit, whose failure shows only here.
	if err := rows.Err(); err != nil {
		return sent(err)
	}
	if answered != len(first) {
		return fmt.Errorf("the database answered for %d of %d ids", answered, len(first))
	}
	for _, c := range calls {
		if leader := first[c.id]; leader != c {
			c.found(leader.row)
		}
	}
	return nil
}

func (e *postgresEngine) sweep(ctx context.Context) (n int64, err error) {
	err = persist(ctx, func() error {
		n, err = affected(e.db.ExecContext(ctx, e.purge))
		return err
	})
	return n, err
}

// A postgresBatch holds the arguments of the write function. Drivers differ on slices, so arrays
// go as text, and the records as one blob that the function cuts up.
type postgresBatch struct {
	ids, olds, versions, states, ttls, starts, sizes arrayLiteral
	blob                                             []byte
}

func (b *postgresBatch) grow(calls []*call) {
	size := 0
	for _, c := range calls {
		size += len(c.write.Data)
	}
	b.blob = make([]byte, 0, size)
}

func (b *postgresBatch) add(c *change) {
	b.ids.text(c.id)
	b.olds.number(int64(c.old))
	b.versions.number(int64(c.write.Version))
	b.states.text(string(c.write.State))
	if ttl := table.TTL(c.write); ttl.Valid {
		b.ttls.number(ttl.Int64)
	} else {
		b.ttls = append(b.ttls, ",NULL"...)
	}
	b.starts.number(int64(len(b.blob) + 1))
	b.sizes.number(int64(len(c.write.Data)))
	b.blob = append(b.blob, c.write.Data...)
}

func (b *postgresBatch) args() []any {
	return []any{b.ids.end(), b.olds.end(), b.versions.end(), b.states.end(), b.ttls.end(), b.starts.end(), b.sizes.end(), b.blob}
}

// An arrayLiteral is the elements of an array, each after a comma.
type arrayLiteral []byte

func (a *arrayLiteral) number(n int64) { *a = strconv.AppendInt(append(*a, ','), n, 10) }

func (a *arrayLiteral) text(s string) {
	b := append(*a, ',', '"')
	for i := range len(s) {
		if s[i] == '"' || s[i] == '\\' {
			b = append(b, '\\')
		}
		b = append(b, s[i])
	}
	*a = append(b, '"')
}

func (a *arrayLiteral) end() string { return "{" + string((*a)[1:]) + "}" }
