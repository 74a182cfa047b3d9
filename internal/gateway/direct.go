package gateway

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/outcome/outcomehttp"
)

const (
	maxIdleConns   = 4096
	maxReplyHeader = 10 << 20 // as in http.Transport, and for any 1xx replies with it
)

// direct sends a small write over plain HTTP/1 from the request's own goroutine. net/http still
// formats the request and parses the reply, but its Transport would pass each through two more
// goroutines. Every other request goes to rest.
//
// It never sends a request again. Its error is NotApplied only if it had no connection.
type direct struct {
	rest    http.RoundTripper
	address string
	dialer  net.Dialer
	keep    time.Duration // how long a connection may be idle

	mu      sync.Mutex
	idle    []*directConn // the longest idle first
	reaping bool
}

type directConn struct {
	net.Conn
	quiet     func() bool // whether it is open with nothing to read
	hangUp    func()
	limit     io.LimitedReader
	r         *bufio.Reader
	w         *bufio.Writer
	idleSince time.Time
}

// takes leaves to the Transport what needs it: a read may be resent when its connection was stale,
// and a body that is large or still arriving must go out while the reply comes in.
func (*direct) takes(r *http.Request) bool {
	return r.ContentLength >= 0 && r.ContentLength <= smallBody && !outcomehttp.SafeMethod(r.Method)
}

func (d *direct) RoundTrip(r *http.Request) (*http.Response, error) {
	if !d.takes(r) {
		return d.rest.RoundTrip(r)
	}
	ctx := r.Context()
	c, err := d.conn(ctx)
	if err != nil {
		return nil, outcome.Relayed(outcome.NotApplied(err))
	}
	stop := context.AfterFunc(ctx, c.hangUp)
	reply, err := c.exchange(r)
	if err != nil {
		stop()
		c.hangUp()
		return nil, outcome.Uncertain(cmp.Or(context.Cause(ctx), err))
	}
	body := &directBody{ctx, reply.Body, d, c, stop, !reply.Close}
	if reply.Body == http.NoBody {
		body.end(true)
	} else {
		reply.Body = body
	}
	return reply, nil
}

func (c *directConn) exchange(r *http.Request) (*http.Response, error) {
	// A server may answer and close without reading it all, so there can be a reply after a failure.
	writeErr := cmp.Or(r.Write(c.w), c.w.Flush())
	if writeErr != nil {
		_ = c.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	}
	c.limit.N = maxReplyHeader
	for {
		reply, err := http.ReadResponse(c.r, r)
		switch {
		case err != nil && c.limit.N == 0:
			return nil, errors.New("the reply's header is over 10 MiB")
		case err != nil:
			return nil, cmp.Or(writeErr, err)
		case reply.StatusCode/100 == 1 && reply.StatusCode != http.StatusSwitchingProtocols:
			continue
		}
		c.limit.N = math.MaxInt64
		reply.Close = reply.Close || writeErr != nil || reply.StatusCode < http.StatusOK
		return reply, nil
	}
}

func (d *direct) conn(ctx context.Context) (*directConn, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	// A request sent on a connection that the server has closed would be unknown for nothing.
	for c := d.pop(); c != nil; c = d.pop() {
		if time.Since(c.idleSince) < d.keep && c.quiet() {
			return c, nil
		}
		c.hangUp()
	}
	conn, err := d.dialer.DialContext(ctx, "tcp", d.address)
	if err != nil {
		return nil, err
	}
	c := &directConn{Conn: conn, quiet: quietness(conn), hangUp: func() { _ = conn.Close() }, w: bufio.NewWriter(conn)}
	c.limit.R = conn
	c.r = bufio.NewReader(&c.limit)
	return c, nil
}

func (d *direct) pop() (c *directConn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if n := len(d.idle); n > 0 {
		c = d.idle[n-1]
		d.idle = slices.Delete(d.idle, n-1, n)
	}
	return c
}

func (d *direct) put(c *directConn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.idle) == maxIdleConns {
		c.hangUp()
		return
	}
	c.idleSince, d.idle = time.Now(), append(d.idle, c)
	if !d.reaping {
		d.reaping = true
		time.AfterFunc(d.keep, d.reap)
	}
}

func (d *direct) reap() {
	d.closeIdle(d.keep)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.reaping = len(d.idle) > 0; d.reaping {
		time.AfterFunc(d.keep/2, d.reap)
	}
}

// closeIdle closes the connections that have been idle for at least age.
func (d *direct) closeIdle(age time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.idle = slices.DeleteFunc(d.idle, func(c *directConn) bool {
		old := time.Since(c.idleSince) >= age
		if old {
			c.hangUp()
		}
		return old
	})
}

// A directBody gives its connection back at the end of the reply, and closes it anywhere else.
type directBody struct {
	ctx      context.Context
	from     io.Reader
	pool     *direct
	conn     *directConn // nil once ended
	stop     func() bool
	reusable bool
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
	c := b.conn
	if c == nil {
		return
	}
	// Bytes beyond the reply would be taken for the reply to somebody else's request.
	if b.conn = nil; b.stop() && whole && b.reusable && c.r.Buffered() == 0 {
		b.pool.put(c)
	} else {
		c.hangUp()
	}
}
