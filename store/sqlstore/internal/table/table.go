// Package table describes the table of records to sqlstore and its pgx adapter.
package table

import (
	"database/sql"
	"fmt"
	"regexp"
	"time"

	"github.com/onceward/onceward/idem"
)

var validName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,47}$`)

// Name returns the table's name, given the user's choice or "".
func Name(choice string) (string, error) {
	if choice == "" {
		return "onceward_records", nil
	}
	if !validName.MatchString(choice) {
		return "", fmt.Errorf("sqlstore: table name %q must be 1 to 48 lower-case letters, digits or underscores, and not start with a digit", choice)
	}
	return choice, nil
}

// A Row is a row as stored, with the database's present time. Times are microseconds since 1970.
//
// A deleted entry stays as a row with version 0 until it is swept. It keeps its time, so that the
// next write to its id is stamped later even if the clock steps back.
type Row struct {
	Version int64
	State   string
	Written int64 // zero if there is no row
	Expires sql.NullInt64
	Data    []byte
	Now     int64
}

// Fields returns what to scan version, state, written, expires, data and the time into.
func (r *Row) Fields() []any {
	return []any{&r.Version, &r.State, &r.Written, &r.Expires, &r.Data, &r.Now}
}

// Live reports whether the row holds an entry that has not expired.
func (r *Row) Live() bool {
	return r.Version != 0 && (!r.Expires.Valid || r.Expires.Int64 > r.Now)
}

// Snapshot returns what the row means to a Guard.
func (r *Row) Snapshot() idem.Snapshot {
	if !r.Live() {
		return idem.Snapshot{Now: time.UnixMicro(r.Now)}
	}
	s := idem.Snapshot{
		Version: idem.Version(r.Version),
		State:   idem.State(r.State),
		Data:    r.Data,
		Written: time.UnixMicro(r.Written),
		Now:     time.UnixMicro(max(r.Now, r.Written)),
	}
	if r.Expires.Valid {
		s.Expires = time.UnixMicro(r.Expires.Int64)
	}
	return s
}

// Wrote returns the row that w made at the given time.
func Wrote(w idem.Write, at int64) Row {
	r := Row{Version: int64(w.Version), State: string(w.State), Written: at, Expires: TTL(w), Data: w.Data, Now: at}
	r.Expires.Int64 += at
	return r
}

// TTL returns how long the row of w lives, in microseconds, or NULL for ever. The zero Write is a
// deletion, whose row is due at once.
func TTL(w idem.Write) sql.NullInt64 {
	if w.TTL == 0 {
		return sql.NullInt64{Valid: w.Version == 0}
	}
	return sql.NullInt64{Int64: max(w.TTL, time.Millisecond).Microseconds(), Valid: true}
}

// Printable reports whether s is all printable ASCII.
func Printable(s string) bool {
	for i := range len(s) {
		if s[i] < ' ' || s[i] > '~' {
			return false
		}
	}
	return true
}

// CheckID refuses an id that some database would change or refuse.
func CheckID(id string) error {
	if id == "" || len(id) > idem.MaxIDLen || !Printable(id) {
		return fmt.Errorf("an id must be 1 to %d bytes of printable ASCII", idem.MaxIDLen)
	}
	return nil
}

const maxStateLen = 32

// Check refuses a write that does not fit the table.
func Check(id string, w idem.Write) error {
	switch {
	case w.Version <= 0:
		return fmt.Errorf("a write needs a positive version, not %d", w.Version)
	case w.TTL < 0:
		return fmt.Errorf("a write cannot have the negative lifetime %v", w.TTL)
	case len(w.Data) > idem.MaxRecordSize:
		return fmt.Errorf("a record of %d bytes is over the limit of %d", len(w.Data), idem.MaxRecordSize)
	case len(w.State) > maxStateLen || !Printable(string(w.State)):
		return fmt.Errorf("a state must be at most %d bytes of printable ASCII", maxStateLen)
	}
	return CheckID(id)
}
