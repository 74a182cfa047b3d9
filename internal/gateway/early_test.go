package gateway_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// overEachProtocol runs test once for each way to reach an upstream. serve starts one, and returns
// its URL and the settings of `proxy` that the gateway needs for it.
func overEachProtocol(t *testing.T, test func(t *testing.T, http2 bool, serve func(http.HandlerFunc) (url, settings string))) {
	for _, protocol := range []string{"http", "https", "h2", "h2c"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			test(t, strings.HasPrefix(protocol, "h2"), func(handle http.HandlerFunc) (string, string) {
				s := httptest.NewUnstartedServer(handle)
				s.Config.ErrorLog = log.New(io.Discard, "", 0)
				t.Cleanup(func() { s.CloseClientConnections(); s.Close() })
				if protocol == "http" || protocol == "h2c" {
					s.Config.Protocols = new(http.Protocols)
					s.Config.Protocols.SetHTTP1(true)
					s.Config.Protocols.SetUnencryptedHTTP2(true)
					s.Start()
					return protocol + strings.TrimPrefix(s.URL, "http"), "idle_timeout: 1m"
				}
				id := newIdentity(t, "service")
				s.TLS, s.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{id.Certificate}}, protocol == "h2"
				s.StartTLS()
				return s.URL, fmt.Sprintf("idle_timeout: 1m, tls: {ca: %q}", id.certFile)
			})
		})
	}
}

// large is more than a connection's buffers hold.
var large = strings.Repeat("x", 16<<20)

func upload(url, key string) reply { return post(url, key, large, "Content-Type", "text/plain") }

func TestUploadGoesOnAfterAnEarlySuccess(t *testing.T) {
	t.Parallel()
	overEachProtocol(t, func(t *testing.T, _ bool, serve func(http.HandlerFunc) (string, string)) {
		arrived := make(chan int64, 1)
		url, settings := serve(func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			_ = control.EnableFullDuplex()
			length := r.URL.Query().Get("length")
			if length != "" {
				w.Header().Set("Content-Length", length)
			}
			w.WriteHeader(http.StatusAccepted)
			if length != "0" {
				_, _ = io.WriteString(w, "ok")
			}
			_ = control.Flush()
			time.Sleep(200 * time.Millisecond)
			n, _ := io.Copy(io.Discard, r.Body)
			arrived <- n
		})
		g := start(t, "proxy: {"+settings+"}", url)
		for _, c := range []struct{ query, key, status string }{
			{"?length=0", "a", "succeeded"}, {"?length=2", "b", "succeeded"}, {"", "c", "succeeded"}, {"?length=2", "", ""},
		} {
			upload(g.URL+c.query, c.key).want(t, 202, c.status)
			if n := <-arrived; n != int64(len(large)) {
				t.Errorf("%+v: %d bytes arrived, of %d", c, n, len(large))
			}
		}
	})
}

// net/http's HTTP/2 server cannot end its reply and go on reading, as Node's can.
func TestUploadGoesOnAfterAnHTTP2ReplyHasEnded(t *testing.T) {
	t.Parallel()
	ln := must(net.Listen("tcp", "127.0.0.1:0"))
	defer ln.Close()
	g := start(t, "", "h2c://"+ln.Addr().String())
	answered := later(func() reply { return upload(g.URL, "k") })
	conn := must(ln.Accept())
	defer conn.Close()
	noError(t, conn.SetDeadline(time.Now().Add(patience)))
	must(io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface))))
	frames := http2.NewFramer(conn, conn)
	noError(t, frames.WriteSettings())
	for arrived := 0; arrived < len(large); {
		switch f := must(frames.ReadFrame()).(type) {
		case *http2.HeadersFrame:
			var head strings.Builder
			noError(t, hpack.NewEncoder(&head).WriteField(hpack.HeaderField{Name: ":status", Value: "202"}))
			noError(t, frames.WriteHeaders(http2.HeadersFrameParam{StreamID: f.StreamID, BlockFragment: []byte(head.String()), EndHeaders: true, EndStream: true}))
			time.Sleep(200 * time.Millisecond)
			noError(t, frames.WriteWindowUpdate(0, uint32(len(large))))
			noError(t, frames.WriteWindowUpdate(f.StreamID, uint32(len(large))))
		case *http2.DataFrame:
			arrived += len(f.Data())
		case *http2.RSTStreamFrame:
			t.Fatalf("the upload was cut after %d bytes", arrived)
		}
	}
	(<-answered).want(t, 202, "succeeded")
}

// Some clients, as Node's, send no body until they are asked, however long that takes.
func TestAClientIsAskedForItsBodyBeforeAnEarlyReply(t *testing.T) {
	t.Parallel()
	overEachProtocol(t, func(t *testing.T, _ bool, serve func(http.HandlerFunc) (string, string)) {
		url, settings := serve(func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			_ = control.EnableFullDuplex()
			for _, status := range strings.Fields(r.Header.Get("Answer")) {
				w.WriteHeader(must(strconv.Atoi(status)))
			}
			_ = control.Flush()
			n, _ := io.Copy(io.Discard, r.Body)
			_, _ = fmt.Fprint(w, n)
		})
		for _, mode := range []string{"observe: true", "observe: false"} {
			g := start(t, mode+"\nproxy: {"+settings+"}", url)
			for _, statuses := range append(slices.Repeat([]string{"100 200", "100 403"}, 10), "200") {
				w := dial(t, g.Addr, "POST / HTTP/1.1\nHost: shop\nExpect: 100-continue\nContent-Length: 100000\nAnswer: "+statuses+"\n\n")
				if first := must(http.ReadResponse(w.in, nil)); first.StatusCode != http.StatusContinue || len(first.Header) > 0 {
					t.Fatalf("%s: the upstream sent %s, and the client first got %s with %v", mode, statuses, first.Status, first.Header)
				}
				if final := must(http.ReadResponse(w.in, nil)); !strings.HasSuffix(statuses, strconv.Itoa(final.StatusCode)) {
					t.Fatalf("%s: the upstream sent %s, and the client next got %s", mode, statuses, final.Status)
				} else if final.StatusCode == http.StatusOK {
					w.say(large[:100000])
					wantText(t, read(final, nil).body, "100000")
				}
				_ = w.Close()
			}
		}
	})
}

// A slowBody makes its first read lose any race.
type slowBody struct {
	io.ReadCloser
	first sync.Once
}

func (b *slowBody) Read(p []byte) (int, error) {
	b.first.Do(func() { time.Sleep(200 * time.Millisecond) })
	return b.ReadCloser.Read(p)
}

// net/http's HTTP/2 server hides the Expect header from the gateway.
func TestAnHTTP2ClientIsAskedForItsBodyBeforeAnEarlyReply(t *testing.T) {
	t.Parallel()
	up := unstartedService(t, nil)
	up.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_, _ = control.EnableFullDuplex(), control.Flush()
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	up.Start()
	for _, mode := range []string{"observe: true", "observe: false"} {
		g := start(t, mode, up.URL)
		front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Body = &slowBody{ReadCloser: r.Body}
			g.ServeHTTP(w, r)
		}))
		front.EnableHTTP2 = true
		front.StartTLS()
		t.Cleanup(front.Close)
		front.Client().Transport.(*http.Transport).ExpectContinueTimeout = time.Hour
		front.Client().Timeout = patience
		body := "<" + large[:100000]
		r := read(front.Client().Do(request("POST", front.URL, "", body, "Expect", "100-continue")))
		if r.err != nil || r.body != body || r.ProtoMajor != 2 {
			t.Errorf("%s: %d bytes came back, of %d: %v", mode, len(r.body), len(body), r.err)
		}
	}
}

func TestReplyThenCloseDuringAnUpload(t *testing.T) {
	t.Parallel()
	overEachProtocol(t, func(t *testing.T, http2 bool, serve func(http.HandlerFunc) (string, string)) {
		url, settings := serve(func(w http.ResponseWriter, r *http.Request) {
			if http2 {
				var status int
				must(fmt.Sscanf(r.URL.Path, "/%d", &status))
				w.WriteHeader(status)
				_, _ = io.WriteString(w, "no")
			} else if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = fmt.Fprintf(conn, "HTTP/1.1 %s Early\r\nContent-Length: 2\r\n\r\nno", r.URL.Path[1:])
				_ = conn.Close()
			}
		})
		g := start(t, "proxy: {"+settings+"}", url)
		for i := range 3 {
			wantText(t, upload(g.URL+"/401", "a").want(t, 401, "not-applied").body, "no")
			wantText(t, upload(g.URL+"/413", fmt.Sprint(i)).want(t, 413, "rejected").body, "no")
		}
		upload(g.URL+"/202", "cut").want(t, 502, "unknown")
	})
}

func TestSuccessThatNeverTakesTheUploadIsUnknown(t *testing.T) {
	t.Parallel()
	up := unstartedService(t, nil)
	up.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 202 Accepted\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n")
		<-t.Context().Done()
	})
	up.Start()
	g := start(t, "timeout: 1s", up.URL)
	upload(g.URL, "k").want(t, 502, "unknown")
	if state := stateOf(g.URL, "k"); state != "unknown" {
		t.Errorf("the key is %s", state)
	}
}

func TestInformationalRepliesAreNotSilence(t *testing.T) {
	t.Parallel()
	overEachProtocol(t, func(t *testing.T, _ bool, serve func(http.HandlerFunc) (string, string)) {
		url, settings := serve(func(w http.ResponseWriter, r *http.Request) {
			for end := time.Now().Add(2500 * time.Millisecond); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
				w.WriteHeader(http.StatusProcessing)
			}
			created(w, r)
		})
		g := start(t, "timeout: 2s\nproxy: {"+settings+"}", url)
		read := later(func() reply { return get(g.URL) })
		empty := later(func() reply { return post(g.URL, "", "") })
		post(g.URL, "k", payment).want(t, 201, "succeeded")
		(<-read).want(t, 201, "")
		(<-empty).want(t, 201, "")
	})
}

// Caddy and Traefik are built on the same Transport as this proxy. compat/stacks runs Caddy itself.
func TestGoProxyBehindDoesNotResendAnEmptyWrite(t *testing.T) {
	t.Parallel()
	overEachProtocol(t, func(t *testing.T, http2 bool, serve func(http.HandlerFunc) (string, string)) {
		for _, c := range []struct {
			setting             string
			keyArrives, resends bool
		}{
			{"", http2, false},
			{"empty_writes: chunked", true, false},
			{"downstream_key_header: idempotency-key", true, false},
			{"downstream_key_header: X-Idempotency-Key", true, false},
			{"empty_writes: unchanged", true, true},
		} {
			up := newService(t, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/drop" {
					drop(w, r)
				}
			})
			between := httputil.NewSingleHostReverseProxy(must(url.Parse(up.URL)))
			between.Transport, between.ErrorLog = &http.Transport{}, log.New(io.Discard, "", 0)
			at, settings := serve(between.ServeHTTP)
			g := start(t, "proxy: {"+settings+", "+c.setting+"}", at)
			for _, method := range []string{"POST", "PUT", "PATCH", "DELETE"} {
				for _, header := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
					get(g.URL).want(t, 200, "")
					warm, before := up.last().RemoteAddr, len(up.deliveries())
					send(method, g.URL+"/drop", "", "", header, method+header).want(t, 502, "unknown")
					got := up.deliveries()[before:]
					if (len(got) > 1) != c.resends || got[0].RemoteAddr != warm || (got[0].Header[header] != nil) != c.keyArrives {
						t.Errorf("%+v: %s with %s ran %d times, first on %s (warm: %s) with %v", c, method, header, len(got), got[0].RemoteAddr, warm, got[0].Header)
					}
				}
			}
		}
	})
}

func TestServiceReachedDirectlyGetsTheKeyOfAnEmptyWrite(t *testing.T) {
	t.Parallel()
	overEachProtocol(t, func(t *testing.T, _ bool, serve func(http.HandlerFunc) (string, string)) {
		url, settings := serve(func(w http.ResponseWriter, r *http.Request) {
			_, _ = fmt.Fprint(w, r.Header["Idempotency-Key"], r.TransferEncoding, r.Header["Via"])
		})
		wantText(t, post(start(t, "proxy: {"+settings+"}", url).URL, "k", "").body, "[k] [] [1.1 onceward]")
	})
}
