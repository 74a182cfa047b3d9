package memstore_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/store/memstore"
)

// BenchmarkScaleOfRecords measures the memory of a Guard's own records, with 36-character keys and
// a one-byte result.
func BenchmarkScaleOfRecords(b *testing.B) {
	const keys = 100_000
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	for b.Loop() {
		before := heap()
		op := idem.Op[int, int]{
			Guard: idem.New(memstore.New(), idem.Options{}),
			Name:  "charge",
			Run:   func(context.Context, int) (int, error) { return 0, nil },
		}
		for n := range keys {
			if _, err := op.Do(context.Background(), idem.NewKey(fmt.Sprintf("%036d", n)), n); err != nil {
				b.Fatal(err)
			}
		}
		b.ReportMetric((heap()-before)/keys, "B/key")
		runtime.KeepAlive(op)
	}
}
