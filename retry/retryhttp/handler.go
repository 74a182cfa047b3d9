package retryhttp

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strconv"

	"github.com/onceward/onceward/outcome/outcomehttp"
	"github.com/onceward/onceward/retry"
)

// Handler keeps retries from multiplying across a hop. If a retry loop under the request's context
// gave up after several attempts, and next then answers 408, 429 or 5xx, the response states their
// number in [outcomehttp.AttemptsHeader]. A client's [Transport] counts them as its own.
func Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, spent := retry.Track(r.Context())
		next.ServeHTTP(&reporter{w, spent}, r.WithContext(ctx))
	})
}

type reporter struct {
	http.ResponseWriter
	spent func() int
}

func (w *reporter) WriteHeader(code int) {
	if code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout {
		relayed, _ := strconv.Atoi(w.Header().Get(outcomehttp.AttemptsHeader))
		if n := w.spent(); n > max(relayed, 1) {
			w.Header().Set(outcomehttp.AttemptsHeader, strconv.Itoa(n))
		}
	}
	w.ResponseWriter.WriteHeader(code)
}

// Handlers still assert these interfaces, rather than use a ResponseController.

func (w *reporter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *reporter) Flush() { _ = w.FlushError() }

func (w *reporter) FlushError() error { return http.NewResponseController(w.ResponseWriter).Flush() }

func (w *reporter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w *reporter) ReadFrom(r io.Reader) (int64, error) { return io.Copy(w.ResponseWriter, r) }
