package sqlstore_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/onceward/onceward/idem"
)

// callers runs b.N calls from n goroutines, each with a new random key.
func callers(b *testing.B, n int, call func(ctx context.Context, key string) error) {
	var done atomic.Int64
	var wg sync.WaitGroup
	b.ReportAllocs()
	b.ResetTimer()
	for range n {
		wg.Go(func() {
			for done.Add(1) <= int64(b.N) {
				if err := call(context.Background(), strconv.FormatUint(rand.Uint64(), 36)); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
}

// BenchmarkFirstCall puts a Guard beside the two commits that one would write by hand.
func BenchmarkFirstCall(b *testing.B) {
	reply := make([]byte, 1024)
	for _, f := range dialects {
		b.Run(string(f), func(b *testing.B) {
			d := newDatabase(b, f)
			n := d.open()
			db, blob := n.db, "blob"
			claim, finish := "INSERT INTO plain (id) VALUES (?)", "UPDATE plain SET reply = ? WHERE id = ?"
			switch f {
			case onSQLite:
				db = d.with("_pragma=synchronous(FULL)").pool()
				db.SetMaxOpenConns(1)
			case onPostgres:
				blob, claim, finish = "bytea", "INSERT INTO plain (id) VALUES ($1)", "UPDATE plain SET reply = $1 WHERE id = $2"
			}
			d.exec("CREATE TABLE plain (id varchar(64) PRIMARY KEY, reply " + blob + ")")
			claimStmt, err := db.Prepare(claim)
			check(b, err)
			finishStmt, err := db.Prepare(finish)
			check(b, err)
			for _, width := range []int{1, 64} {
				b.Run(fmt.Sprint("plain/", width), func(b *testing.B) {
					callers(b, width, func(ctx context.Context, key string) error {
						_, err := claimStmt.ExecContext(ctx, key)
						if err == nil {
							_, err = finishStmt.ExecContext(ctx, reply, key)
						}
						return err
					})
				})
				b.Run(fmt.Sprint("guard/", width), func(b *testing.B) {
					callers(b, width, func(ctx context.Context, key string) error {
						_, err := n.guard.Do(ctx, idem.Call{Name: "op", Key: idem.NewKey(key), Fingerprint: reply[:33], Run: func(context.Context, []byte) (idem.Reply, error) {
							return idem.Reply{Data: reply}, nil
						}})
						return err
					})
				})
			}
		})
	}
}

// BenchmarkTxOp puts a TxOp beside the same two writes with no record.
func BenchmarkTxOp(b *testing.B) {
	d := newDatabase(b, onPgx)
	n := d.openBank()
	d.exec("INSERT INTO accounts SELECT generate_series(3, 20000), 0", "ANALYZE accounts")
	move := func(ctx context.Context, x tx, _ int) (string, error) {
		from := 2*rand.N(10000) + 1
		_, err := x.pgx.Exec(ctx, "UPDATE accounts SET balance = balance - 1 WHERE id = $1", from)
		if err == nil {
			_, err = x.pgx.Exec(ctx, "UPDATE accounts SET balance = balance + 1 WHERE id = $1", from+1)
		}
		return "moved", err
	}
	op := &txOp{node: n, run: move}
	for _, width := range []int{1, 64} {
		b.Run(fmt.Sprint("plain/", width), func(b *testing.B) {
			callers(b, width, func(ctx context.Context, _ string) error {
				return pgx.BeginFunc(ctx, n.pool, func(x pgx.Tx) error {
					_, err := move(ctx, tx{pgx: x}, 1)
					return err
				})
			})
		})
		b.Run(fmt.Sprint("txop/", width), func(b *testing.B) {
			callers(b, width, func(ctx context.Context, key string) error {
				_, err := op.do(ctx, key, 1)
				return err
			})
		})
	}
}
