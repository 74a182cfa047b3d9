package gateway

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/onceward/onceward/internal/crossorigin"
	"github.com/onceward/onceward/internal/httpproblem"
	"github.com/onceward/onceward/internal/keyed"
)

// exchange is the client's side of one request. Each read of the body and each
// write of the reply must make progress within the stall timeout. Nothing bounds
// the whole, so a transfer may last as long as it keeps moving.
type exchange struct {
	http.ResponseWriter
	gateway *Gateway
	origins *crossorigin.Policy // nil without cors
	request http.Request        // a copy: net/http looks at the original's Body after the handler
	body    clientBody
	control http.ResponseController
	stall   time.Duration
	status  int
	refused bool // before it reached the middleware
	endless bool // closing does not wait for it

	// The transport may read the body from another goroutine, even after the handler returns.
	mu       sync.Mutex
	unread   bool // part of the body has yet to come
	timed    bool // reads of the body get a deadline
	finished bool
}

func newExchange(g *Gateway, gen *generation, w http.ResponseWriter, r *http.Request) *exchange {
	x := &exchange{
		ResponseWriter: w, gateway: g, origins: gen.origins, request: *r,
		control: *http.NewResponseController(w), stall: gen.cfg.Limits.StallTimeout.Std(),
	}
	if r.ContentLength != 0 {
		x.unread, x.timed = true, true
		x.body = clientBody{x, r.Body}
		x.request.Body = &x.body
	}
	return x
}

func (x *exchange) refuse(p keyed.Problem) {
	x.refused = true
	httpproblem.Write(x, &x.request, p, "")
}

func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

// An HTTP/2 deadline ends the stream even when nothing is waiting on it, so it
// is lifted after each use. An HTTP/1 deadline only fails a call in progress.
func (x *exchange) multiplexed() bool { return x.request.ProtoMajor > 1 }

func (x *exchange) WriteHeader(status int) {
	if x.status == 0 && status >= http.StatusOK {
		x.status = status
		if x.origins != nil {
			x.origins.Expose(x.Header(), &x.request)
		}
		x.mu.Lock()
		early := x.unread && !x.multiplexed()
		x.mu.Unlock()
		// Closing after the reply spares net/http a wait for a body that nobody wants,
		// and moves clients off a draining gateway with no request cut in two.
		if early || x.gateway.phase.Load() >= draining {
			x.Header().Set("Connection", "close")
		}
	}
	x.ResponseWriter.WriteHeader(status)
}

func (x *exchange) Write(p []byte) (int, error) {
	x.beforeWrite()
	defer x.afterWrite()
	return x.ResponseWriter.Write(p)
}

func (x *exchange) FlushError() error {
	x.beforeWrite()
	defer x.afterWrite()
	return x.control.Flush()
}

// Deadlines fail only on a connection that is gone, which the next read or write reports.
func (x *exchange) beforeWrite() {
	if x.status == 0 {
		x.WriteHeader(http.StatusOK)
	}
	_ = x.control.SetWriteDeadline(time.Now().Add(x.stall))
}

func (x *exchange) afterWrite() {
	if x.multiplexed() {
		_ = x.control.SetWriteDeadline(time.Time{})
	}
}

func (x *exchange) Duplex() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.unread {
		x.timed = false
		_ = x.control.EnableFullDuplex()
		_ = x.control.SetReadDeadline(time.Time{})
	}
}

func (x *exchange) Detach() {
	x.endless = true
	x.gateway.working.Add(-1)
}

func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := x.control.Hijack()
	if err == nil {
		x.status = http.StatusSwitchingProtocols
		x.Detach()
	}
	return conn, buffered, err
}

// finish bounds what net/http does after the handler: flush the reply and drop the rest of the body.
func (x *exchange) finish() {
	x.mu.Lock()
	x.finished = true
	if x.status != http.StatusSwitchingProtocols {
		_ = x.control.SetWriteDeadline(time.Now().Add(x.stall))
		if x.unread && !x.multiplexed() {
			_ = x.control.SetReadDeadline(time.Now())
			lingerOnClose(x.request.Context())
		}
	}
	x.mu.Unlock()
	if !x.endless {
		x.gateway.working.Add(-1)
	}
}

type clientBody struct {
	x    *exchange
	from io.ReadCloser
}

func (b *clientBody) Read(p []byte) (int, error) {
	x := b.x
	x.mu.Lock()
	if !x.unread {
		// A sender reads once more after the last byte. By then the reply may have begun, at which
		// net/http closes the body, and its error would make the sender hang up on the reply.
		x.mu.Unlock()
		return 0, io.EOF
	}
	if x.finished {
		x.mu.Unlock()
		return 0, http.ErrBodyReadAfterClose
	}
	if x.timed {
		_ = x.control.SetReadDeadline(time.Now().Add(x.stall))
	}
	x.mu.Unlock()

	n, err := b.from.Read(p)

	x.mu.Lock()
	defer x.mu.Unlock()
	if x.timed && x.multiplexed() && !x.finished {
		_ = x.control.SetReadDeadline(time.Time{})
	}
	if err == io.EOF {
		// net/http now watches the connection itself, and would take a deadline for a hang-up.
		x.unread, x.timed = false, false
	}
	return n, err
}

// Close leaves the body to net/http, whose own Close would wait for the rest of it.
func (*clientBody) Close() error { return nil }
