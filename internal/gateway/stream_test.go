package gateway_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/onceward/onceward/internal/testing/testhttp"
)

// The timeout in these tests leaves a loaded machine time for the first byte,
// and each stream then falls silent for longer than it.
const (
	shortTimeouts = "timeout: 1s\nlimits: {stall_timeout: 1s, idle_timeout: 1s}"
	silence       = 1300 * time.Millisecond
)

func echoSocket(w http.ResponseWriter, r *http.Request) {
	c, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	conn := websocket.NetConn(context.Background(), c, websocket.MessageText)
	defer conn.Close()
	_, _ = io.Copy(conn, conn)
}

func openSocket(t *testing.T, url string) net.Conn {
	t.Helper()
	c, _, err := websocket.Dial(t.Context(), url, nil)
	noError(t, err)
	t.Cleanup(func() { _ = c.CloseNow() })
	conn := websocket.NetConn(t.Context(), c, websocket.MessageText)
	noError(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func wantLine(t *testing.T, from *bufio.Reader, want string) {
	t.Helper()
	if got, err := from.ReadString('\n'); got != want {
		t.Fatalf("got %q (%v), want %q", got, err, want)
	}
}

// feed replies with its header at once, and then with each line it is given.
func feed(contentType string, lines <-chan string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", contentType)
		for {
			w.(http.Flusher).Flush()
			select {
			case line, ok := <-lines:
				if !ok {
					return
				}
				_, _ = io.WriteString(w, line)
			case <-r.Context().Done():
				return
			}
		}
	}
}

func TestTimeoutDoesNotCutStreams(t *testing.T) {
	t.Parallel()
	var checks []func() // run after one silence that all the streams share

	socket := openSocket(t, start(t, shortTimeouts, newService(t, echoSocket).URL).URL)
	checks = append(checks, func() {
		must(io.WriteString(socket, "still here\n"))
		wantLine(t, bufio.NewReader(socket), "still here\n")
	})

	for _, c := range []struct{ method, key, contentType string }{
		{"GET", "", "text/event-stream"},
		{"POST", "k", "text/event-stream; charset=utf-8"},
		{"POST", "", "application/octet-stream"},
	} {
		lines := make(chan string, 1)
		g := start(t, shortTimeouts, newService(t, feed(c.contentType, lines)).URL)
		resp := must(client.Do(request(c.method, g.URL, c.key, "")))
		body := bufio.NewReader(resp.Body)
		lines <- "data: 1\n"
		wantLine(t, body, "data: 1\n")
		checks = append(checks, func() {
			lines <- "data: 2\n"
			wantLine(t, body, "data: 2\n")
			close(lines)
			noError(t, read(resp, nil).err)
			if c.key != "" {
				wantText(t, post(g.URL, c.key, "").want(t, 200, "succeeded").body, "data: 1\ndata: 2\n")
			}
		})
	}

	up := newService(t, created)
	upload := dial(t, start(t, "timeout: 1s", up.URL).Addr, "POST / HTTP/1.1\nHost: shop\nTransfer-Encoding: chunked\n\n1\na\n")
	checks = append(checks, func() {
		upload.say("1\nb\n0\n\n")
		upload.reply().want(t, 201, "")
		wantText(t, up.last().body, "ab")
	})

	// The client's clock stops once its body is in.
	hold := newGate()
	patient := start(t, "limits: {stall_timeout: 1s}", newService(t, hold.before(created)).URL)
	slow := later(func() reply { return post(patient.URL, "", payment) })
	checks = append(checks, func() {
		hold.open()
		(<-slow).want(t, 201, "")
	})

	time.Sleep(silence)
	for _, check := range checks {
		check()
	}
}

func TestSilentUpstreamIsUnknown(t *testing.T) {
	t.Parallel()
	up := newService(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/midway" {
			w.Header().Set("Content-Length", "100")
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	})
	g := start(t, "timeout: 1h\nroutes: [{match: POST /, timeout: 1s}]", up.URL)
	for _, r := range []<-chan reply{
		later(func() reply { return post(g.URL, "", payment) }),
		later(func() reply { return post(g.URL, "a", payment) }),
		later(func() reply { return post(g.URL+"/midway", "b", payment) }),
	} {
		(<-r).want(t, 502, "unknown")
	}
	g.awaitLog(t, "silent for longer than the timeout")
}

func TestBothDirectionsStreamAtOnce(t *testing.T) {
	t.Parallel()
	up := unstartedService(t, nil)
	up.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			_, _ = io.WriteString(w, lines.Text()+"!\n")
		}
	})
	up.Start()
	w := dial(t, start(t, "", up.URL).Addr, "POST / HTTP/1.1\nHost: shop\nTransfer-Encoding: chunked\n\n3\na\n\n")
	body := bufio.NewReader(must(http.ReadResponse(w.in, nil)).Body)
	wantLine(t, body, "a!\n")
	w.say("3\nb\n\n0\n\n")
	wantLine(t, body, "b!\n")
}

func TestAReplyThatOvertakesTheEndOfItsUploadIsWhole(t *testing.T) {
	t.Parallel()
	overEachProtocol(t, func(t *testing.T, _ bool, serve func(http.HandlerFunc) (string, string)) {
		for _, mode := range []string{"observe: true", "observe: false"} {
			for _, method := range []string{http.MethodPost, http.MethodGet} {
				testhttp.CheckLateRead(t, method, func(upstream http.HandlerFunc) http.Handler {
					url, settings := serve(upstream)
					return start(t, mode+"\nproxy: {"+settings+"}", url)
				})
			}
		}
	})
}

func TestSlowClientsAreDropped(t *testing.T) {
	t.Parallel()
	var downloadEnded atomic.Bool
	up := newService(t, func(w http.ResponseWriter, _ *http.Request) {
		defer downloadEnded.Store(true)
		_, _ = io.Copy(w, zeros{})
	})
	g := start(t, "breaker: {failures: 1, cooldown: 1h}\nlimits: {header_timeout: 1s, stall_timeout: 200ms, max_header: 1KiB}", up.URL)

	header := dial(t, g.Addr, "GET / HTTP/1.1\nHost: sh")
	unkeyed := dial(t, g.Addr, "POST / HTTP/1.1\nHost: shop\nContent-Length: 10\n\nabc")
	keyed := dial(t, g.Addr, "POST / HTTP/1.1\nHost: shop\nIdempotency-Key: k\nContent-Length: 10\n\nabc")
	streamed := dial(t, g.Addr, "POST / HTTP/1.1\nHost: shop\nContent-Length: 1000000\n\nabc")
	unkeyed.reply().want(t, 408, "not-applied")
	keyed.reply().want(t, 400, "not-applied")
	streamed.reply().want(t, 502, "unknown") // the upstream had seen its header
	if _, err := io.ReadAll(header); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("half a header held its connection")
	}
	get(g.URL, "Cookie", strings.Repeat("x", 8<<10)).want(t, 431, "")
	up.want(t, 0)

	// It is served, so the stalled upload was not held against the upstream.
	dial(t, g.Addr, "GET / HTTP/1.1\nHost: shop\n\n")
	eventually(t, "a download that nobody reads is dropped", downloadEnded.Load)
}

func TestIdleUpstreamConnectionIsClosedByTheGateway(t *testing.T) {
	t.Parallel()
	var closed atomic.Bool
	up := unstartedService(t, created)
	up.Config.ConnState = func(_ net.Conn, s http.ConnState) { closed.Store(s == http.StateClosed) }
	up.Start()
	get(start(t, "", up.URL).URL).want(t, 201, "")
	eventually(t, "the connection closes", closed.Load)
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
