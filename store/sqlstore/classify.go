package sqlstore

import (
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/store/sqlstore/internal/sqlerr"
)

// Classify marks the error of one SQL statement, or of a COMMIT, with what it proves:
//
//   - outcome.Rejected: a broken constraint, a bad value, or an error raised by a trigger.
//   - outcome.NotApplied: a serialization failure, deadlock, lock timeout, full or read-only
//     database, refused login or bad statement, or one that the driver says it never sent.
//   - Unknown: all else. That includes a lost connection, a timeout, a server shutting down, and
//     TiDB's undetermined commit, which it reports by closing the connection.
//
// It knows the errors of pgx, go-sql-driver/mysql and modernc.org/sqlite. It trusts
// driver.ErrBadConn to mean "not sent", as database/sql requires of every driver.
//
// The mark is outcome.Relayed: it describes that statement and nothing done before it. Do not use it
// on a script or procedure that commits along the way, or for tables without transactions.
//
// An error that already carries a mark is returned as it is.
func Classify(err error) error {
	if outcome.IsMarked(err) {
		return err
	}
	switch sqlerr.Of(err) {
	case sqlerr.Unknown:
		return outcome.Relayed(err)
	case sqlerr.Invalid, sqlerr.Duplicate:
		return outcome.Relayed(outcome.Rejected(err))
	default:
		return outcome.Relayed(outcome.NotApplied(err))
	}
}
