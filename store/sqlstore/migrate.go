package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"
	"time"
)

// Schema returns the SQL that [New] would apply for the given [Options.Table] ("" for the default).
// The script is safe to apply again, and over the schema of any earlier release.
func Schema(d Dialect, tableName string) (string, error) {
	spec, name, err := resolve(d, tableName)
	if err != nil {
		return "", err
	}
	var script strings.Builder
	for i, migration := range spec.migrations {
		fmt.Fprintf(&script, "-- Onceward schema, version %d\n", i+1)
		for _, statement := range migration {
			script.WriteString("\n" + spec.expand(statement, name) + ";\n")
		}
	}
	return script.String(), nil
}

// migrate makes sure that the schema is this release's. A current schema is only read, so that the
// store can run without the right to change it.
func (s *Store) migrate(ctx context.Context, apply bool) error {
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	want := len(s.dialect.migrations)
	have, err := s.schemaVersion(ctx, conn)
	if err != nil || have == want {
		return err
	}
	if !apply {
		return fmt.Errorf("the schema of table %s is at version %d and this release needs %d: apply the script from sqlstore.Schema or `onceward schema`, or turn migrations on", s.table, have, want)
	}
	return s.dialect.exclusively(ctx, s, conn, func() error {
		have, err := s.schemaVersion(ctx, conn)
		if err != nil {
			return err
		}
		for ; have < want; have++ {
			for _, statement := range s.dialect.migrations[have] {
				if _, err := conn.ExecContext(ctx, s.expand(statement)); err != nil {
					return fmt.Errorf("migrating table %s to version %d: %w", s.table, have+1, err)
				}
			}
		}
		return nil
	})
}

func (s *Store) schemaVersion(ctx context.Context, conn *sql.Conn) (int, error) {
	var tables, version int
	if err := conn.QueryRowContext(ctx, s.expand(s.dialect.hasSchema)).Scan(&tables); err != nil || tables == 0 {
		return 0, err
	}
	if err := conn.QueryRowContext(ctx, s.expand(`SELECT coalesce(max(version), 0) FROM {name}_schema`)).Scan(&version); err != nil {
		return 0, err
	}
	if known := len(s.dialect.migrations); version > known {
		return 0, fmt.Errorf("the schema of table %s is at version %d, made by a later release; this one knows up to %d and changed nothing: upgrade Onceward", s.table, version, known)
	}
	return version, nil
}

// transactionally runs work in the transaction that the given statements begin.
func transactionally(ctx context.Context, conn *sql.Conn, work func() error, begin ...string) (err error) {
	defer func() {
		if err != nil {
			restore(conn, "ROLLBACK")
		}
	}()
	for _, statement := range begin {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	if err := work(); err != nil {
		return err
	}
	_, err = conn.ExecContext(ctx, "COMMIT")
	return err
}

// restore runs the statement that makes conn fit for others to use, or else has the pool drop it.
func restore(conn *sql.Conn, statement string) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if _, err := conn.ExecContext(ctx, statement); err != nil {
		discard(conn)
	}
}

func discard(conn *sql.Conn) { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }
