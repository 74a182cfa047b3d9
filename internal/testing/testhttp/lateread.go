package testhttp

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// CheckLateRead checks that a proxy relays a whole reply when its sender is slow to finish. A sender reads
// once more after a body's last byte, and net/http closes the body as the reply begins. Here that read
// comes second. proxyTo returns the proxy, before an upstream that runs the given handler.
func CheckLateRead(t *testing.T, method string, proxyTo func(http.HandlerFunc) http.Handler) {
	t.Helper()
	replyBegan := make(chan struct{})
	proxy := proxyTo(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, "first, ")
		_ = http.NewResponseController(w).Flush()
		<-replyBegan
		time.Sleep(100 * time.Millisecond) // for the proxy to hang up, if it is going to
		_, _ = io.WriteString(w, "second")
	})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r = new(*r)
		r.Body = &lateBody{ReadCloser: r.Body, until: replyBegan}
		proxy.ServeHTTP(w, r)
	}))
	defer front.Close()

	// The size is a whole number of buffers, so the sender keeps none of it back.
	req, err := http.NewRequestWithContext(t.Context(), method, front.URL, strings.NewReader(strings.Repeat("x", 128<<10)))
	if err != nil {
		t.Fatal(err)
	}
	front.Client().Timeout = time.Minute
	resp, err := front.Client().Do(req)
	close(replyBegan)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if body, err := io.ReadAll(resp.Body); string(body) != "first, second" || err != nil {
		t.Errorf("the reply to %s is %q, %v", method, body, err)
	}
}

// A lateBody holds up any read after its end.
type lateBody struct {
	io.ReadCloser
	until <-chan struct{}
	ended bool
}

func (b *lateBody) Read(p []byte) (int, error) {
	if b.ended {
		<-b.until
	}
	n, err := b.ReadCloser.Read(p)
	b.ended = err != nil
	return n, err
}
