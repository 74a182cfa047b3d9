package gateway

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// lingering is how long the rest of a refused upload is read and dropped.
const lingering = 10 * time.Second

// A lingeringConn can outlast its server's Close. Closing with a body unread
// resets the connection, and a client that writes before it reads then reports
// a broken pipe in place of the reply that says why nothing ran.
type lingeringConn struct {
	*net.TCPConn
	linger atomic.Bool
}

func (c *lingeringConn) Close() error {
	if !c.linger.Swap(false) {
		return c.TCPConn.Close()
	}
	go func() {
		defer c.TCPConn.Close()
		if c.CloseWrite() == nil && c.SetReadDeadline(time.Now().Add(lingering)) == nil {
			_, _ = io.Copy(io.Discard, c.TCPConn)
		}
	}()
	return nil
}

type lingeringListener struct{ net.Listener }

func (l lingeringListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if tcp, ok := conn.(*net.TCPConn); ok {
		return &lingeringConn{TCPConn: tcp}, err
	}
	return conn, err
}

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return context.WithValue(ctx, connKey{}, conn)
}

// lingerOnClose marks the connection of the request whose context is ctx.
func lingerOnClose(ctx context.Context) {
	if conn, ok := ctx.Value(connKey{}).(*lingeringConn); ok {
		conn.linger.Store(true)
	}
}
