package mcpproxy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"math"
	"mime"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/onceward/onceward/internal/keyed"
	"github.com/onceward/onceward/internal/mcpcall"
	"github.com/onceward/onceward/outcome/outcomehttp"
)

const (
	sessionHeader = "Mcp-Session-Id"
	resumeHeader  = "Last-Event-Id"
	stallTimeout  = time.Minute
)

// An Upstream is a server that speaks streamable HTTP, and how its callers are told apart.
type Upstream struct {
	URL         *url.URL
	Scope       func(*http.Request) (string, error) // may be nil
	Credentials keyed.Credentials
}

type front struct {
	*Proxy
	Upstream
	transport http.RoundTripper
	others    *httputil.ReverseProxy // for what passes
	open      openRequests
	cors      corsMemory
}

// Handler serves the clients of an upstream.
func (p *Proxy) Handler(up Upstream) http.Handler {
	base := http.DefaultTransport.(*http.Transport).Clone()
	// A server that closes an idle connection as a call goes out leaves that call unknown, so we close first.
	base.IdleConnTimeout, base.MaxIdleConnsPerHost = time.Second, 100
	f := &front{Proxy: p, Upstream: up, transport: outcomehttp.Once(base)}
	f.others = &httputil.ReverseProxy{
		Transport: f.transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL, r.Out.Host = f.target(r.In), f.host(r.In)
			r.Out.Header = forwardedHeader(r.In, r.Out.Header)
			if r.In.Method != http.MethodPost && r.Out.Body != nil {
				// Unlike the server's own, this reader still reports the body's end once the reply has begun.
				// The transport asks again after the last byte, and would hang up at an error.
				r.Out.Body = http.MaxBytesReader(nil, r.Out.Body, math.MaxInt64)
			}
		},
		ModifyResponse: func(resp *http.Response) error {
			f.cors.learn(resp)
			f.open.overhear(resp, p.maxMessage)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			f.writeJSON(w, r, http.StatusBadGateway, response(nil, noReply(f.hide(r.Context(), err)).Reply))
		},
		ErrorLog: slog.NewLogLogger(p.engine.Logger.Handler(), slog.LevelDebug),
	}
	return f
}

// target sends / and /mcp to the upstream's own path, if it has one. Other paths, such as those for
// signing in, stay as they are.
func (f *front) target(r *http.Request) *url.URL {
	u := *f.URL
	if u.Path == "" || r.URL.Path != "/" && r.URL.Path != "/mcp" && r.URL.Path != u.Path {
		u.Path, u.RawPath, u.RawQuery = r.URL.Path, r.URL.RawPath, ""
	}
	u.RawQuery = strings.Trim(u.RawQuery+"&"+r.URL.RawQuery, "&")
	return &u
}

// host is the Host to send, or "" for the upstream's own. A local server guards against DNS rebinding by
// refusing foreign names, so it must see them.
func (f *front) host(r *http.Request) string {
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	if local != nil && isLoopback(local.String()) && isLoopback(f.URL.Host) && !isLoopback(r.Host) {
		return r.Host
	}
	return ""
}

func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}

// forwardedHeader adds the client's address to out, and keeps what a proxy in front has said.
func forwardedHeader(in *http.Request, out http.Header) http.Header {
	for _, name := range []string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := in.Header[name]; values != nil {
			out[name] = values
		}
	}
	if client, _, err := net.SplitHostPort(in.RemoteAddr); err == nil {
		out.Set("X-Forwarded-For", strings.Join(append(in.Header.Values("X-Forwarded-For"), client), ", "))
	}
	return out
}

// peerOf tells servers apart by path and query too, and a page from its visitor by its origin.
func (f *front) peerOf(r *http.Request) peer {
	from := peer{server: f.server, session: r.Header.Get(sessionHeader)}
	target := f.target(r)
	if path := strings.TrimSuffix(target.Path, "/"); path != strings.TrimSuffix(f.URL.Path, "/") || target.RawQuery != f.URL.RawQuery {
		from.server += "-" + mcpcall.Digest(path, target.RawQuery)[:16]
	}
	if f.Scope != nil {
		from.scope, from.scopeErr = keyed.CheckScope(f.Scope(r))
	}
	header := r.Header.Clone()
	from.credentials = func(salt string) []byte {
		owner := f.Credentials.Owner(header, nil, salt)
		if owner == nil && header.Get("Origin") != "" {
			return []byte(mcpcall.Digest(header.Get("Origin")))
		}
		return owner
	}
	caller := from.scope
	if caller == "" {
		caller = string(from.credentials(""))
	}
	from.tag = mcpcall.Digest(from.server, from.session, caller)
	return from
}

func mediaType(h http.Header) string {
	kind, _, _ := mime.ParseMediaType(h.Get("Content-Type"))
	return kind
}

func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.Method {
	case http.MethodPost:
		f.post(w, r)
	case http.MethodDelete:
		f.endSession(w, r)
	default:
		if r.Header.Get(resumeHeader) != "" {
			r.Header.Del("Accept-Encoding") // see overhear
		}
		f.others.ServeHTTP(w, r)
	}
}

func (f *front) post(w http.ResponseWriter, r *http.Request) {
	refuse := func(status int, id json.RawMessage, bad *fault) {
		f.engine.Logger.Warn("refused a message from a client", "cause", bad.cause)
		f.writeJSON(w, r, status, response(id, bad.refusal()))
	}
	if coding := r.Header.Get("Content-Encoding"); coding != "" && !strings.EqualFold(coding, "identity") {
		refuse(http.StatusUnsupportedMediaType, nil, &fault{mcpcall.CodeInvalidRequest, "it has a Content-Encoding"})
		return
	}
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(5 * stallTimeout)) // not every connection has deadlines
	body, err := io.ReadAll(io.LimitReader(r.Body, int64(f.maxMessage)+1))
	if err != nil {
		refuse(http.StatusBadRequest, nil, &fault{mcpcall.CodeParse, "it did not arrive whole"})
		return
	}
	if len(body) > f.maxMessage {
		over := outlineOf(body)
		_, _ = io.CopyN(over, r.Body, 256<<20) // many clients read no answer until they have sent it all
		refuse(http.StatusRequestEntityTooLarge, over.id(), tooLarge(f.maxMessage))
		return
	}
	_ = control.SetReadDeadline(time.Time{})
	pass := func() {
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		f.others.ServeHTTP(w, r)
	}
	all, batch, bad := parse(body)
	if bad != nil {
		// Signing in has forms, and JSON that is not JSON-RPC.
		shape := outlineOf(body)
		atEndpoint := f.URL.Path != "" && f.target(r).Path == f.URL.Path
		if atEndpoint || batch || shape.has("jsonrpc") || shape.has("method") || bad.code == mcpcall.CodeParse && mediaType(r.Header) == "application/json" {
			refuse(http.StatusBadRequest, shape.id(), bad)
		} else {
			pass()
		}
		return
	}
	from := f.peerOf(r)
	switch m := all[0]; {
	case !batch && m.method == "notifications/cancelled" && f.open.cancel(from, m.params.Get("requestId")):
		f.cors.recall(w.Header(), r)
		w.WriteHeader(http.StatusAccepted)
	case f.allPass(from, all):
		pass()
	default:
		f.answer(w, r, from, all, batch)
	}
}

// answer returns once the client has its response or has left. The work may go on.
func (f *front) answer(w http.ResponseWriter, r *http.Request, from peer, all []message, batch bool) {
	ctx, leave := context.WithCancel(context.WithoutCancel(r.Context()))
	out := &responder{front: f, w: w, r: r, done: make(chan struct{}), batch: batch}
	request := f.open.add(from, all[0], leave)
	template := f.outgoing(r)
	newLink := func() link { return &httpLink{front: f, template: template, out: out, request: request} }
	started := f.start(func() {
		defer leave()
		defer f.open.remove(request)
		if batch {
			f.serveBatch(ctx, from, all, newLink, func(data []byte) bool { return out.finish(data, false, false) })
			return
		}
		x := &exchange{Proxy: f.Proxy, message: all[0], peer: from, link: newLink(), respond: func(a mcpcall.Answer) bool {
			return out.finish(response(all[0].id, a.Reply), a.Error != nil, a.NotApplied) && ctx.Err() == nil
		}}
		x.serve(ctx)
	})
	if !started {
		f.open.remove(request)
		leave()
		f.writeJSON(w, r, http.StatusServiceUnavailable, response(all[0].id, closingRefusal))
		return
	}
	select {
	case <-out.done:
	case <-r.Context().Done():
	}
	if !out.close() {
		leave()
	}
}

// endSession puts off the end of a session that has calls under way, since the server would stop them.
func (f *front) endSession(w http.ResponseWriter, r *http.Request) {
	from := f.peerOf(r)
	ended := f.open.abandon(from)
	if len(ended) == 0 {
		f.others.ServeHTTP(w, r)
		return
	}
	later := f.outgoing(r)
	f.start(func() {
		for _, done := range ended {
			<-done
		}
		ctx, cancel := context.WithTimeout(context.Background(), listTimeout)
		defer cancel()
		if resp, err := f.transport.RoundTrip(later.WithContext(ctx)); err == nil {
			_ = resp.Body.Close() // nobody is left to tell
		}
	})
	f.cors.recall(w.Header(), r)
	w.WriteHeader(http.StatusNoContent)
}

func (f *front) writeJSON(w http.ResponseWriter, r *http.Request, status int, body []byte) {
	f.cors.recall(w.Header(), r)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	w.Write(body)
}

// hide logs a transport's error, which may name addresses, and returns one with the same outcome for clients.
func (f *front) hide(ctx context.Context, err error) error {
	if !errors.Is(ctx.Err(), context.Canceled) {
		f.engine.Logger.Warn("a request to the server failed", "error", err)
	}
	return transportFailure(err)
}

// corsMemory keeps what the upstream allows each origin, so that a browser can read answers of ours too.
type corsMemory struct {
	mu       sync.Mutex
	byOrigin map[string]http.Header
}

func (c *corsMemory) learn(resp *http.Response) {
	origin := resp.Request.Header.Get("Origin")
	if origin == "" || resp.Request.Method != http.MethodPost {
		return
	}
	allowed := http.Header{}
	for name, values := range resp.Header {
		if strings.HasPrefix(name, "Access-Control-") {
			allowed[name] = values
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byOrigin == nil || len(c.byOrigin) >= maxCatalogs {
		c.byOrigin = map[string]http.Header{}
	}
	c.byOrigin[origin] = allowed.Clone()
}

func (c *corsMemory) recall(into http.Header, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, values := range c.byOrigin[r.Header.Get("Origin")] {
		into[name] = values
	}
}
