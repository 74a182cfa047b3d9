package idemhttp

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

type writerFunc struct {
	http.ResponseWriter
	write func([]byte)
}

func (w writerFunc) Write(p []byte) (int, error) { w.write(p); return len(p), nil }

func TestOutboxKeepsOrder(t *testing.T) {
	t.Parallel()
	source := rand.NewChaCha8([32]byte{1})
	rng, sent := rand.New(source), make([]byte, 6<<20)
	_, _ = source.Read(sent)
	for _, limit := range []int64{0, 500_000, maxBacklog} {
		var got []byte
		o := newOutbox(t.TempDir(), limit)
		o.start(writerFunc{httptest.NewRecorder(), func(p []byte) { runtime.Gosched(); got = append(got, p...) }})
		for rest := sent; len(rest) > 0; {
			n := min(len(rest), rng.IntN(1<<rng.IntN(20)))
			if err := o.write(rest[:n]); err != nil {
				t.Fatal(err)
			}
			if rest = rest[n:]; rng.IntN(4) == 0 {
				o.requestFlush()
				runtime.Gosched()
			}
		}
		if !o.finish() || !bytes.Equal(got, sent) {
			t.Errorf("limit %d: %d bytes arrived of %d, or out of order", limit, len(got), len(sent))
		}
	}
}

func TestFullOutboxDropsAStalledClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, stalled, start := newOutbox(t.TempDir(), 1<<20), make(chan struct{}), time.Now()
		o.start(writerFunc{write: func([]byte) { <-stalled }})
		for range 100 {
			if err := o.write(make([]byte, 100_000)); err != nil {
				t.Fatal(err)
			}
		}
		if close(stalled); o.finish() || time.Since(start) != stallLimit {
			t.Errorf("the work was held for %v, or the reply passes for whole", time.Since(start))
		}
	})
}

func TestHeldOutboxHasALimit(t *testing.T) {
	t.Parallel()
	o := newOutbox(t.TempDir(), 1<<20)
	defer o.finish()
	if err := o.write(make([]byte, 2<<20)); !errors.Is(err, errBacklog) {
		t.Errorf("got %v", err)
	}
}

func TestOutboxSurvivesItsWritersPanic(t *testing.T) {
	t.Parallel()
	o := newOutbox("", maxBacklog)
	o.start(writerFunc{write: func([]byte) { panic("outer middleware") }})
	if err := o.write([]byte("x")); err != nil || o.finish() {
		t.Errorf("write gave %v, or the reply passes for whole", err)
	}
}
