package idemhttp_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/idem/idemhttp"
	"github.com/onceward/onceward/store/memstore"
)

var kibibyte = []byte(`{"customer":"cus_4QFJOjw2pOmAGJ","amount":4.50,"items":[` +
	strings.Repeat(`{"sku":"A-1042","name":"Widget, large","quantity":2,"price":19.99},`, 14) + `null],"currency":"eur"}`)

func bare(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "application/json")
	w.Write(kibibyte)
}

func wrapped(tb testing.TB, opts idemhttp.Options) http.Handler {
	once, err := idemhttp.New(idem.New(memstore.New(), idem.Options{Retention: 5 * time.Second}), opts)
	if err != nil {
		tb.Fatal(err)
	}
	return once.Wrap(http.HandlerFunc(bare))
}

type discard http.Header

func (d discard) Header() http.Header       { return http.Header(d) }
func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) WriteHeader(int)             {}

// caller sends requests with no socket between. It allocates only a new key's text.
func caller(tb testing.TB, h http.Handler, newKeys bool) func() {
	body, w := bytes.NewReader(nil), discard{}
	r := httptest.NewRequest(http.MethodPost, "/payments", body)
	r.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer token"}, "Idempotency-Key": {"k"}, "Accept-Encoding": {"gzip"}}
	return func() {
		if newKeys {
			r.Header["Idempotency-Key"][0] = strconv.FormatInt(1000+serial.Add(1), 10)
		}
		body.Reset(kibibyte)
		clear(w)
		if h.ServeHTTP(w, r); w["X-Should-Retry"] != nil {
			tb.Fatal("refused")
		}
	}
}

func eachCase(b *testing.B, run func(b *testing.B, h http.Handler, newKeys bool)) {
	b.Run("bare", func(b *testing.B) { run(b, http.HandlerFunc(bare), true) })
	b.Run("first", func(b *testing.B) { run(b, wrapped(b, idemhttp.Options{}), true) })
	b.Run("replay", func(b *testing.B) { run(b, wrapped(b, idemhttp.Options{}), false) })
}

func BenchmarkDirect(b *testing.B) {
	eachCase(b, func(b *testing.B, h http.Handler, newKeys bool) {
		b.ReportAllocs()
		for call := caller(b, h, newKeys); b.Loop(); {
			call()
		}
	})
}

func BenchmarkSockets(b *testing.B) {
	const connections = 64
	eachCase(b, func(b *testing.B, h http.Handler, newKeys bool) {
		server := httptest.NewServer(h)
		defer server.Close()
		server.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = connections
		b.ReportAllocs()
		b.SetParallelism(max(1, connections/runtime.GOMAXPROCS(0)))
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				r, _ := http.NewRequest(http.MethodPost, server.URL, bytes.NewReader(kibibyte))
				r.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer token"}, "Idempotency-Key": {"k"}}
				if newKeys {
					r.Header.Set("Idempotency-Key", strconv.FormatInt(serial.Add(1), 10))
				}
				resp, err := server.Client().Do(r)
				if err != nil || resp.StatusCode != http.StatusOK {
					b.Error(resp, err)
					return
				}
				_, _ = io.Copy(io.Discard, resp.Body)
				resp.Body.Close()
			}
		})
	})
}

// BenchmarkUploads reports the most memory that the process held for 100 concurrent keyed uploads
// of 30 MiB. Every upload is spooled before any handler returns, so it needs 3 GiB of disk.
func BenchmarkUploads(b *testing.B) {
	const uploads, pieces = 100, 480
	piece := []byte(strings.Repeat(`{"sku":"A-1042","name":"`+strings.Repeat("x", 229)+`"},`, 256))
	for _, contentType := range []string{"application/json", "application/octet-stream"} {
		b.Run(contentType, func(b *testing.B) {
			var peak atomic.Uint64
			for b.Loop() {
				debug.FreeOSMemory()
				var arrived, done sync.WaitGroup
				arrived.Add(uploads)
				once, _ := idemhttp.New(idem.New(memstore.New(), idem.Options{}), idemhttp.Options{Timeout: -1, Credentials: []string{"none"}})
				server := httptest.NewServer(once.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					var m runtime.MemStats
					runtime.ReadMemStats(&m)
					for held := m.Sys - m.HeapReleased; held > peak.Load(); {
						peak.Store(held)
					}
					arrived.Done()
					arrived.Wait()
					bare(w, r)
				})))
				for i := range uploads {
					done.Go(func() {
						body := []io.Reader{strings.NewReader("[")}
						for range pieces {
							body = append(body, bytes.NewReader(piece))
						}
						r, _ := http.NewRequest(http.MethodPost, server.URL, io.MultiReader(append(body, strings.NewReader("0]"))...))
						r.Header = http.Header{"Content-Type": {contentType}, "Idempotency-Key": {fmt.Sprint(i)}}
						resp, err := server.Client().Do(r)
						if err != nil || resp.StatusCode != http.StatusOK {
							panic(fmt.Sprint(resp, err)) // the others would wait for ever
						}
						resp.Body.Close()
					})
				}
				done.Wait()
				server.Close()
			}
			b.ReportMetric(float64(peak.Load()>>20), "peak-MiB")
		})
	}
}
