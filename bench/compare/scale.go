package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/store/memstore"
)

// A study is a measurement of Onceward alone. It adds lines to one table.
type study struct {
	name, table string
	run         func(settings) ([][]string, error)
}

var studyHeads = map[string][]string{
	"keys":   {"store", "calls/s, few keys", "calls/s, many keys", "ratio", "calls/s in expiry", "rows swept", "worst ms, few", "worst ms, many", "worst ms in expiry"},
	"memory": {"measure", "value"},
	"redis":  {"Redis", "calls/s", "Redis CPU µs a call", "Redis bytes a key", "client CPU µs a call"},
}

func (l *lab) studies() []study {
	stores := []backend{{name: "memory", title: "memory", open: func() (*database, error) {
		return &database{store: memstore.New(), guarded: takingTurns, close: func() error { return nil }}, nil
	}}}
	var studies []study
	for _, b := range append(stores, l.backends()...) {
		if b.name != "redis" { // syncing changes nothing about finding a key
			studies = append(studies, study{"keys-" + b.name, "keys", func(s settings) ([][]string, error) {
				defer l.stopDatabases()
				line, err := manyKeys(b, s)
				return [][]string{line}, err
			}})
		}
	}
	return append(studies, study{"bytes", "memory", bytesPerKey}, study{"release", "memory", gatewayMemory}, study{"redis-cost", "redis", redisCosts})
}

// takingTurns yields between calls. Callers that never block would each keep a processor for whole
// time slices, and the worst latency would be the scheduler's.
func takingTurns(g *idem.Guard) operation {
	do := guardedCreate(g)
	return func(ctx context.Context, key string, o order) (order, error) {
		runtime.Gosched()
		return do(ctx, key, o)
	}
}

func runStudies(studies []study, s settings, stdout, progress io.Writer) error {
	var tables []table
	var lines [][]string
	for i, st := range studies {
		began := time.Now()
		more, err := st.run(s)
		if err != nil {
			return fmt.Errorf("%s: %w", st.name, err)
		}
		debug.FreeOSMemory()
		fmt.Fprintf(progress, "%s, in %.0f s: %q\n", st.name, time.Since(began).Seconds(), more)
		if lines = append(lines, more...); i == len(studies)-1 || studies[i+1].table != st.table {
			tables, lines = append(tables, table{st.table, markdown(append([][]string{studyHeads[st.table]}, lines...))}), nil
		}
	}
	return publish(tables, s.out, stdout)
}

// manyKeys measures first calls beside a tenth of s.keys, beside all of them, and then while
// another tenth expires at one instant.
func manyKeys(b backend, s settings) (_ []string, err error) {
	db, err := b.open()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, db.close()) }()
	model, err := db.modelRecord()
	if err != nil {
		return nil, err
	}
	fill := func(n int, until time.Time) error {
		defer syscall.Sync() // or the measurement would pay for it
		if db.bulk != nil {
			return db.bulk.fill(model, n, until)
		}
		return insertCopies(db.store, model, n, until)
	}
	// The calls' own keys are kept only briefly, so that the number of live keys stays put.
	r := db.rig(useGuard, time.Millisecond)
	defer func() { err = errors.Join(err, r.close()) }()
	var few, many []sample
	measure := func(samples *[]sample) error {
		for range s.rounds {
			m, err := r.measure(manyCallers, s.duration)
			if err != nil {
				return err
			}
			*samples = append(*samples, m)
		}
		return nil
	}

	tenth, tomorrow := s.keys/10, time.Now().Add(retention)
	if err := fill(tenth, tomorrow); err != nil {
		return nil, err
	}
	if err := measure(&few); err != nil {
		return nil, err
	}
	if err := fill(s.keys-2*tenth, tomorrow); err != nil {
		return nil, err
	}
	began := time.Now()
	if err := fill(tenth, tomorrow); err != nil {
		return nil, err
	}
	fillTime := time.Since(began)
	if err := measure(&many); err != nil {
		return nil, err
	}

	// The instant must come after the keys are in, and after the warm-up.
	length := time.Duration(s.rounds) * s.duration
	due := time.Now().Add(fillTime*3/2 + length/2)
	if err := fill(tenth, due); err != nil {
		return nil, err
	}
	time.Sleep(time.Until(due) - length/3)
	expiring, err := r.measure(manyCallers, length)
	if err != nil {
		return nil, err
	}
	swept := ""
	if db.bulk != nil {
		left, err := db.bulk.expiringAt(due)
		if err != nil {
			return nil, err
		}
		swept = figure(float64(tenth - left))
	}

	rate, worst := func(m sample) float64 { return m.rate }, func(m sample) float64 { return m.worst / 1000 }
	fewRates, manyRates := column(few, rate), column(many, rate)
	return []string{
		b.title, withRange(fewRates), withRange(manyRates), fmt.Sprintf("%.2fx", median(manyRates)/median(fewRates)), figure(expiring.rate), swept,
		greatest(column(few, worst)), greatest(column(many, worst)), figure(worst(expiring)),
	}, nil
}

// modelRecord makes one call on the empty store, and returns the record that it left.
func (db *database) modelRecord() (idem.Entry, error) {
	ctx, key := context.Background(), newKey()
	if err := place(ctx, db.guarded(idem.New(db.store, idem.Options{})), key); err != nil {
		return idem.Entry{}, err
	}
	id := createName + "/" + key
	snap, err := db.store.Get(ctx, id)
	if err == nil && snap.State != idem.Succeeded {
		err = fmt.Errorf("the store has no record %s", id)
	}
	return idem.Entry{ID: id, Snapshot: snap}, err
}
