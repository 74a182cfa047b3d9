package table

import "github.com/onceward/onceward/idem"

// PostgresNow is the present time. now() will not do: it is when the transaction began.
const PostgresNow = `(date_part('epoch', clock_timestamp()) * 1000000)::bigint`

// PostgresTryLock takes the advisory lock of the id $1, as the schema's functions do.
func PostgresTryLock(name string) string {
	return `pg_try_advisory_xact_lock(hashtextextended($1, '"` + name + `"'::regclass::oid::bigint))`
}

// Postgres holds the statements with which a transaction takes a key and writes its record.
type Postgres struct {
	// Lock and then Read, each given an id, do the work of Claim in the usual case at a third of
	// its cost. Lock yields whether the key is held, whether the session's settings allow this
	// shortcut, and the time. Read yields the version, state, written, expires and data of any row.
	Lock, Read string

	claim, insert, replace string
}

// NewPostgres returns the statements for the named table.
func NewPostgres(name string) Postgres {
	// The key is held already, so the statement's start is late enough, and reads the same twice.
	const at = `greatest((date_part('epoch', statement_timestamp()) * 1000000)::bigint, $6::bigint)`
	insert := `INSERT INTO "` + name + `" (id, version, state, written, expires, data) VALUES ($1, $2, $3, ` + at + `, ` + at + ` + $4::bigint, $5)`
	return Postgres{
		Lock: `SELECT ` + PostgresTryLock(name) + `,
current_setting('transaction_isolation') = 'read committed' AND current_setting('synchronous_commit') <> 'off', ` + PostgresNow,
		Read:   `SELECT version, state, written, expires, data FROM "` + name + `" WHERE id = $1`,
		claim:  `SELECT * FROM ` + name + `_claim($1, $2, $3, $4, $5, $6)`,
		insert: insert + ` RETURNING written`,
		// Unlike UPDATE, this takes no predicate lock, which would make SERIALIZABLE transactions
		// on neighbouring keys fail each other.
		replace: insert + ` ON CONFLICT (id) DO UPDATE SET version = excluded.version, state = excluded.state,
written = excluded.written, expires = excluded.expires, data = excluded.data RETURNING written`,
	}
}

// A Claim is what came of asking for a key.
type Claim struct {
	Row         // as it was before the claim
	Held   bool // the key is this transaction's until it ends
	Stored bool // the claim was written as a row
	At     int64
}

// Fields returns what to scan the result of [Postgres.Claim] into.
func (c *Claim) Fields() []any { return append(c.Row.Fields(), &c.Held, &c.Stored, &c.At) }

// Claim returns the statement that takes id without waiting. Unless store is set it may only lock
// the key, which saves a write but leaves no trace if something else commits the transaction.
func (p Postgres) Claim(id string, w idem.Write, store bool) (string, []any) {
	return p.claim, []any{id, int64(w.Version), string(w.State), TTL(w), w.Data, store}
}

// Finish returns the statement that writes the record of a held key and yields its time.
func (p Postgres) Finish(id string, c Claim, w idem.Write) (string, []any) {
	query := p.insert
	if c.Stored {
		query = p.replace
	}
	return query, []any{id, int64(w.Version), string(w.State), TTL(w), w.Data, c.At + 1}
}
