package sqlstore

import (
	"context"
	"database/sql"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/store/sqlstore/internal/table"
)

func (e *postgresEngine) beginTx(ctx context.Context, level sql.IsolationLevel) (*sql.Tx, ender, error) {
	tx, cancel, err := beginDetached(ctx, level, e.db.BeginTx)
	return tx, func(ctx context.Context, commit bool) error {
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		if commit {
			return tx.Commit()
		}
		return tx.Rollback()
	}, err
}

func (e *postgresEngine) claim(ctx context.Context, tx *sql.Tx, id string, w idem.Write) (table.Claim, error) {
	var c table.Claim
	query, args := e.claims.Claim(id, w, true)
	err := tx.QueryRowContext(ctx, query, args...).Scan(c.Fields()...)
	return c, err
}

func (e *postgresEngine) record(ctx context.Context, tx *sql.Tx, held table.Claim, c change) (at int64, err error) {
	query, args := e.claims.Finish(c.id, held, c.write)
	err = tx.QueryRowContext(ctx, query, args...).Scan(&at)
	return at, err
}
