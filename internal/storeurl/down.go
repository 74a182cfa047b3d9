package storeurl

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"os"
	"slices"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/redis/go-redis/v9"
)

// Down reports whether an error from [Open] means that the store's server cannot serve at present: it is
// out of reach, starting, stopping or out of connections. Any other is taken for a mistake, as in the password.
func Down(err error) bool { return has[downError](err) }

// A downError keeps that finding, since masking a password cuts an error off from its causes.
type downError struct{ error }

func (e downError) Unwrap() error { return e.error }

func serverIsDown(err error) bool {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		// Too many connections; shut down; crashed; starting or stopping.
		return slices.Contains([]string{"53300", "57P01", "57P02", "57P03"}, e.Code)
	}
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		// Shutting down; too many connections, in all or for the account.
		return slices.Contains([]uint16{1053, 1040, 1203, 1226}, e.Number)
	}
	// Redis's client strips the *net.OpError from a failure of its greeting, and MySQL's driver drops the cause.
	broken := []error{context.DeadlineExceeded, os.ErrDeadlineExceeded, io.EOF, io.ErrUnexpectedEOF, mysql.ErrInvalidConn, driver.ErrBadConn}
	return has[*net.OpError](err) || has[*os.SyscallError](err) ||
		slices.ContainsFunc(broken, func(cause error) bool { return errors.Is(err, cause) }) ||
		redis.IsLoadingError(err) || redis.IsMaxClientsError(err) || redis.IsClusterDownError(err) || redis.IsMasterDownError(err)
}

func has[E error](err error) bool {
	_, found := errors.AsType[E](err)
	return found
}
