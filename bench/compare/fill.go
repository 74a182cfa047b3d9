package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onceward/onceward/idem"
)

// insertCopies stores model under n random keys, all of which expire at until.
func insertCopies(store idem.Store, model idem.Entry, n int, until time.Time) error {
	var done atomic.Int64
	var wg sync.WaitGroup
	errs := make([]error, 256)
	for i := range errs {
		wg.Go(func() {
			for errs[i] == nil && done.Add(1) <= int64(n) {
				w := idem.Write{Version: model.Version, State: model.State, Data: model.Data, TTL: max(time.Until(until), time.Millisecond)}
				_, errs[i] = store.Insert(context.Background(), createName+"/"+newKey(), w)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// A bulkLoader is insertCopies in a fraction of the time, for a SQL store.
type bulkLoader struct {
	driver, dsn string
	randomID    string   // an expression
	data        string   // the parameter for a record's bytes
	afterwards  []string // what the database would have done in the time that the calls would take
}

func (b *bulkLoader) fill(model idem.Entry, n int, until time.Time) error {
	db, err := sql.Open(b.driver, b.dsn)
	if err != nil {
		return err
	}
	defer db.Close()
	const digits, chunk = "(SELECT 0 AS d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)", 100_000
	rows := strings.ReplaceAll("D a, D b, D c, D d, D e", "D", digits)
	for ; n > 0; n -= chunk {
		want := min(n, chunk)
		result, err := db.Exec(fmt.Sprintf("INSERT INTO onceward_records (id, version, state, written, expires, data) SELECT %s, %d, '%s', %d, %d, %s FROM %s LIMIT %d",
			b.randomID, model.Version, model.State, model.Written.UnixMicro(), until.UnixMicro(), b.data, rows, want), model.Data)
		if err != nil {
			return err
		}
		if got, err := result.RowsAffected(); err != nil || got != int64(want) {
			return errors.Join(fmt.Errorf("%d of %d rows went in", got, want), err)
		}
	}
	for _, statement := range b.afterwards {
		if _, err := db.Exec(statement); err != nil {
			return err
		}
	}
	return nil
}

func (b *bulkLoader) expiringAt(t time.Time) (n int, err error) {
	db, err := sql.Open(b.driver, b.dsn)
	if err != nil {
		return 0, err
	}
	defer db.Close()
	err = db.QueryRow(fmt.Sprint("SELECT count(*) FROM onceward_records WHERE expires = ", t.UnixMicro())).Scan(&n)
	return n, err
}
