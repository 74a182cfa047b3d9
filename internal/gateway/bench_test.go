package gateway_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/onceward/onceward/internal/config"
	"github.com/onceward/onceward/internal/gateway"
	"github.com/onceward/onceward/store/memstore"
)

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Put(b []byte) { p.pool.Put((*[32 << 10]byte)(b)) }
func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*[32 << 10]byte); ok {
		return b[:]
	}
	return make([]byte, 32<<10)
}

// BenchmarkProxy sends 1 KiB each way over 64 connections. Its figures include the client and the upstream.
func BenchmarkProxy(b *testing.B) {
	body := []byte(`{"note":"` + strings.Repeat("x", 1013) + `"}`)
	up := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		w.Write(body)
	}))
	defer up.Close()
	target := must(url.Parse(up.URL))
	peer := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:    func(r *httputil.ProxyRequest) { r.SetURL(target); r.SetXForwarded() },
		Transport:  &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true},
		BufferPool: new(bufferPool),
	})
	defer peer.Close()

	cfg := config.Default()
	cfg.Upstreams = []config.Upstream{{URL: target}}
	g := must(gateway.New(b.Context(), cfg, gateway.Options{Store: memstore.New(), Logger: slog.New(slog.DiscardHandler)}))
	ln := must(net.Listen("tcp", "127.0.0.1:0"))
	ctx, stop := context.WithCancel(b.Context())
	var serving sync.WaitGroup
	serving.Go(func() { _ = g.Serve(ctx, ln, nil) })
	defer serving.Wait()
	defer stop()

	var next atomic.Int64
	for _, c := range []struct {
		name, url string
		key       func() string
	}{
		{"ReverseProxy", peer.URL, func() string { return "" }},
		{"unkeyed", "http://" + ln.Addr().String(), func() string { return "" }},
		{"keyed", "http://" + ln.Addr().String(), func() string { return strconv.FormatInt(next.Add(1), 10) }},
		{"replay", "http://" + ln.Addr().String(), func() string { return "same" }},
	} {
		b.Run(c.name, func(b *testing.B) {
			transport := &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true}
			defer transport.CloseIdleConnections()
			b.ReportAllocs()
			b.SetParallelism(max(1, 64/runtime.GOMAXPROCS(0)))
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					req := must(http.NewRequest(http.MethodPost, c.url, bytes.NewReader(body)))
					req.Header.Set("Content-Type", "application/json")
					if key := c.key(); key != "" {
						req.Header.Set("Idempotency-Key", key)
					}
					resp := must(transport.RoundTrip(req))
					if n, _ := io.Copy(io.Discard, resp.Body); resp.Body.Close() != nil || n != int64(len(body)) {
						b.Errorf("got %d with %d bytes", resp.StatusCode, n)
					}
				}
			})
		})
	}
}
