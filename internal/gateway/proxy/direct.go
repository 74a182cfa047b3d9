package proxy

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/outcome/outcomehttp"
)

const (
	maxIdleConns   = 4096
	maxReplyHeader = 10 << 20 // as in http.Transport, and for any 1xx replies with it
)

// direct sends writes over HTTP/1. net/http still formats the request and parses the reply, but its
// Transport would pass each through two more goroutines, cut an upload short after an early reply,
// and lose an early reply to the failure of the upload. Reads and HTTP/2 go to rest.
//
// It never sends a request again. Its error is NotApplied only if it had no connection. A request's context
// must come from a [watchdog].
type direct struct {
	rest    http.RoundTripper
	address string
	dialer  net.Dialer
	tls     *tls.Config   // nil for plain HTTP
	keep    time.Duration // how long a connection may be idle
	http2   atomic.Bool   // the upstream chose HTTP/2 in its latest handshake

	mu      sync.Mutex
	idle    []*directConn // the longest idle first
	reaping bool
}

// takes leaves reads to the Transport, which resends one whose connection was stale.
func (d *direct) takes(r *http.Request) bool {
	if outcomehttp.SafeMethod(r.Method) || d.http2.Load() {
		return false
	}
	switch r.Body.(type) {
	case *upload, *emptyBody:
		return true
	}
	return canTellQuiet // or every write would need a new connection
}

var errChoseHTTP2 = errors.New("the upstream chose HTTP/2")

func (d *direct) RoundTrip(r *http.Request) (*http.Response, error) {
	if !d.takes(r) {
		return d.viaTransport(r)
	}
	ctx := r.Context()
	c, err := d.conn(ctx)
	if errors.Is(err, errChoseHTTP2) {
		d.http2.Store(true)
		return d.viaTransport(r)
	} else if err != nil {
		if r.Body != nil {
			_ = r.Body.Close()
		}
		return nil, outcome.Relayed(outcome.NotApplied(err))
	}
	if empty, ok := r.Body.(*emptyBody); ok {
		r = empty.overHTTP1(r)
	}
	if d.keep == 0 {
		r = new(*r)
		r.Close = true
	}
	c.users.Store(1)
	c.watch = ctx.Value(watchdogKey{}).(*watchdog)
	c.watch.hold(c.hangUp)
	reply, err := d.exchange(c, r)
	if err != nil {
		d.release(c, false)
		return nil, outcome.Uncertain(cmp.Or(context.Cause(ctx), err))
	}
	if reply.Close || r.Close || reply.StatusCode < http.StatusOK {
		c.spoiled.Store(true)
	}
	if reply.Body == http.NoBody {
		d.release(c, true)
	} else {
		reply.Body = &directBody{ctx, reply.Body, d, c}
	}
	return reply, nil
}

func (d *direct) viaTransport(r *http.Request) (*http.Response, error) {
	reply, err := d.rest.RoundTrip(r)
	if err == nil && reply.ProtoMajor == 1 && reply.StatusCode != http.StatusSwitchingProtocols && d.http2.Load() {
		d.http2.Store(false)
	}
	return reply, err
}

func (d *direct) exchange(c *directConn, r *http.Request) (*http.Response, error) {
	var writeErr error
	up, _ := r.Body.(*upload)
	if up != nil {
		d.startUpload(c, r, up)
	} else if writeErr = cmp.Or(r.Write(unflushed{c.w}), c.w.Flush()); writeErr != nil {
		// A server may answer and close without reading it all, so there can still be a reply.
		c.spoiled.Store(true)
		_ = c.SetReadDeadline(time.Now().Add(5 * time.Second))
	}
	c.limit.N = maxReplyHeader
	for {
		reply, err := http.ReadResponse(c.r, r)
		switch {
		case err != nil && c.limit.N == 0:
			return nil, errors.New("the reply's header is over 10 MiB")
		case err != nil:
			return nil, cmp.Or(writeErr, err)
		}
		if up != nil {
			up.replied(reply.StatusCode)
		}
		if reply.StatusCode/100 != 1 || reply.StatusCode == http.StatusSwitchingProtocols {
			c.limit.N = math.MaxInt64
			return reply, nil
		}
		if trace := httptrace.ContextClientTrace(r.Context()); trace != nil && trace.Got1xxResponse != nil {
			if err := trace.Got1xxResponse(reply.StatusCode, textproto.MIMEHeader(reply.Header)); err != nil {
				return nil, err
			}
		}
	}
}

// unflushed hides a buffer from net/http, which would send the header ahead of a body that it cannot tell
// is in memory.
type unflushed struct{ *bufio.Writer }

// startUpload writes r while its reply is read, and goes on after the reply has ended.
func (d *direct) startUpload(c *directConn, r *http.Request, up *upload) {
	if expectsContinue(r) {
		up.holdForContinue()
	}
	r = r.WithContext(context.Background()) // or its trace would hear of the end before the last flush
	c.users.Add(1)
	go func() {
		err := cmp.Or(r.Write(c.w), c.w.Flush())
		if err != nil {
			c.spoiled.Store(true)
		}
		// After a failed write there may be a reply to read. After a failed read none will come.
		d.release(c, !up.failed.Load())
		up.finish(err)
	}()
}

// A directBody gives its connection back at the end of the reply, and closes it anywhere else.
type directBody struct {
	ctx  context.Context
	from io.Reader
	pool *direct
	conn *directConn // nil once ended
}

func (b *directBody) Read(p []byte) (int, error) {
	n, err := b.from.Read(p)
	if err == io.EOF { //nolint:errorlint // a wrapped EOF is a reply cut short
		b.end(true)
	} else if err != nil {
		err = cmp.Or(context.Cause(b.ctx), err)
		b.end(false)
	}
	return n, err
}

func (b *directBody) Close() error {
	b.end(false)
	return nil
}

func (b *directBody) end(whole bool) {
	if c := b.conn; c != nil {
		b.conn = nil
		b.pool.release(c, whole)
	}
}
