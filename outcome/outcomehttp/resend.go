package outcomehttp

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"sync/atomic"
)

// A write without a body has nothing that cannot be rewound, and an empty stand-in would go out
// chunked. So each protocol's resend is stopped in its own way.

// hideKey stops the HTTP/1 resend, which looks the key up under its canonical names only.
func hideKey(h http.Header) http.Header {
	if h[KeyHeader] == nil && h[AltKeyHeader] == nil {
		return h
	}
	hidden := make(http.Header, len(h))
	for name, values := range h {
		switch name {
		case KeyHeader:
			name = "idempotency-key"
		case AltKeyHeader:
			name = "x-idempotency-key"
		}
		if earlier, ok := hidden[name]; ok {
			values = append(earlier[:len(earlier):len(earlier)], values...)
		}
		hidden[name] = values
	}
	return hidden
}

var (
	errResendStopped = errors.New("the server reset the stream or closed the connection after the request was sent")
	errEndless1xx    = errors.New("too many informational responses")
)

const max1xx = 100

// resendGuard stops the HTTP/2 resend. It cancels the request when the transport picks a connection
// for it a second time, and the transport checks for that before it writes. Unarmed, it does nothing.
type resendGuard struct {
	cancel   context.CancelCauseFunc
	awaiting atomic.Bool // headers went out and no reply has come
	interim  atomic.Int32
	body     releasingBody
}

func (g *resendGuard) arm(ctx context.Context, trace *httptrace.ClientTrace, standard bool) context.Context {
	ctx, g.cancel = context.WithCancelCause(ctx)
	trace.WroteHeaders = func() { g.awaiting.Store(true) }
	if !standard {
		// A wrapped transport may finish an exchange of its own first, to fetch a token, say.
		trace.GotFirstResponseByte = func() { g.awaiting.Store(false) }
		trace.Got1xxResponse = func(int, textproto.MIMEHeader) error {
			g.awaiting.Store(true)
			if g.interim.Add(1) > max1xx { // this hook lifts net/http's own limit
				return errEndless1xx
			}
			return nil
		}
	}
	return ctx
}

func (g *resendGuard) beforeSend(conn net.Conn) {
	if !g.awaiting.Load() {
		return
	}
	g.cancel(errResendStopped)
	// The new connection may have fallen back to HTTP/1, which writes before it checks.
	if c, ok := conn.(*tls.Conn); ok && c.ConnectionState().NegotiatedProtocol != "h2" {
		_ = c.NetConn().Close()
	}
}

// release frees the guard's context as soon as the exchange has no more use for it.
func (g *resendGuard) release(resp *http.Response, err error) {
	switch {
	case g.cancel == nil:
	case err != nil, resp == nil, resp.Body == nil, resp.Body == http.NoBody, resp.StatusCode == http.StatusSwitchingProtocols:
		g.cancel(nil)
	default:
		g.body = releasingBody{resp.Body, g.cancel}
		resp.Body = &g.body
	}
}

type releasingBody struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (b *releasingBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
