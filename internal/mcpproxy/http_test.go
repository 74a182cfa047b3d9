package mcpproxy

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/internal/keyed"
	"github.com/onceward/onceward/internal/mcpcall"
	"github.com/onceward/onceward/internal/testing/testhttp"
	"github.com/onceward/onceward/store/memstore"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

const (
	toolsList = `{"tools":[{"name":"pay","x-vendor":1e3,"inputSchema":{"type":"object","properties":{"z":{},"token":{"type":"string","x-mcp-header":"Token"}}}},` +
		`{"name":"read","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}]}`
	paid   = `{"content":[{"type":"text","text":"paid"}]}`
	modern = `"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"},`
)

func call(id int, extra string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{%s"name":"pay","arguments":{"z":1}}}`, id, extra)
}

func result(m message, result string) string {
	return string(response(m.id, reply{Result: []byte(result)}))
}

func writeResult(w http.ResponseWriter, m message, r string) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, result(m, r))
}

func writeEvents(w http.ResponseWriter, events ...string) {
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprint(w, strings.Join(events, "\n\n")+"\n\n")
	_ = http.NewResponseController(w).Flush()
}

// A web is the proxy before a scripted server, which lists its tools by itself.
type web struct {
	*testing.T
	url      string
	handler  http.Handler
	upstream *httptest.Server
	guard    *idem.Guard
	calls    atomic.Int64
}

func newWeb(t *testing.T, tools map[string]mcpcall.Tool, serve func(http.ResponseWriter, *http.Request, message)) *web {
	quiet := slog.New(slog.DiscardHandler)
	w := &web{T: t, guard: idem.New(memstore.New(), idem.Options{Logger: quiet, Wait: time.Minute, Lease: time.Minute})}
	w.upstream = httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		m := messageOf(mcpcall.ObjectOf(must(io.ReadAll(r.Body))))
		switch m.method {
		case "tools/list":
			writeResult(rw, m, toolsList)
			return
		case "tools/call":
			w.calls.Add(1)
		}
		serve(rw, r, m)
	}))
	proxy := New(mcpcall.New(w.guard, tools, quiet), "shop", 4096)
	front := httptest.NewServer(proxy.Handler(Upstream{
		URL: must(url.Parse(w.upstream.URL + "/api/mcp")), Credentials: must(keyed.ParseCredentials(nil, http.CanonicalHeaderKey)),
	}))
	t.Cleanup(func() { front.Close(); w.upstream.Close(); _ = w.guard.Close(context.Background()) })
	w.url, w.handler = front.URL, front.Config.Handler
	return w
}

func (w *web) send(ctx context.Context, method, path, body string, header ...string) (*http.Response, error) {
	req := must(http.NewRequestWithContext(ctx, method, w.url+path, strings.NewReader(body)))
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return http.DefaultClient.Do(req)
}

// want posts a body, and matches the status, the header and the body of the response against a pattern.
func (w *web) want(body, pattern string, calls int64, header ...string) string {
	w.Helper()
	return w.wantAt("/mcp", body, pattern, calls, header...)
}

func (w *web) wantAt(path, body, pattern string, calls int64, header ...string) string {
	w.Helper()
	resp := must(w.send(w.Context(), http.MethodPost, path, body, header...))
	defer resp.Body.Close()
	got := fmt.Sprintf("%d %v %s", resp.StatusCode, resp.Header, must(io.ReadAll(resp.Body)))
	if !regexp.MustCompile("(?s)^"+pattern).MatchString(got) || w.calls.Load() != calls {
		w.Fatalf("%.200s\ngot %s\nafter %d calls; want %s after %d", body, got, w.calls.Load(), pattern, calls)
	}
	return got
}

func pays(w http.ResponseWriter, _ *http.Request, m message) { writeResult(w, m, paid) }

func TestWhatAnHTTPResponseProves(t *testing.T) {
	t.Parallel()
	const doubt = "200 .*MAY HAVE HAPPENED"
	status := func(code int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Www-Authenticate", "Bearer")
			w.WriteHeader(code)
			fmt.Fprint(w, body)
		}
	}
	for name, c := range map[string]struct {
		serve         http.HandlerFunc
		first, second string
		calls         int64
	}{
		"not signed in":  {status(401, "who?"), `401 .*Www-Authenticate:\[Bearer\].* who\?$`, "401", 2},
		"session gone":   {status(404, `{"jsonrpc":"2.0","id":1,"error":{"code":-32001,"message":"no session"}}`), "404 .*no session\"}}$", "404", 2},
		"invalid params": {status(400, `{"jsonrpc":"2.0","id":1,"error":{"code":-32602,"message":"no"}}`), `400 .*"no"}}$`, doubt, 1},
		"bad gateway":    {status(502, "oops"), doubt + ".*502", doubt, 1},
		"timeout":        {status(408, ""), doubt, doubt, 1},
		"accepted":       {status(202, ""), doubt, doubt, 1},
		"another id":     {status(200, `{"jsonrpc":"2.0","id":9,"result":{}}`), doubt, doubt, 1},
		"too large":      {status(200, strings.Repeat(" ", 5000)), doubt + ".*max_message", doubt, 1},
		"cut":            {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, doubt, doubt, 1},
		"stream ends":    {func(w http.ResponseWriter, _ *http.Request) { writeEvents(w, "data: {}") }, "200 .*data: {}\n\ndata: .*MAY HAVE", doubt, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWeb(t, nil, func(rw http.ResponseWriter, r *http.Request, _ message) { c.serve(rw, r) })
			w.want(call(1, ""), c.first, 1)
			w.want(call(2, ""), c.second, c.calls)
		})
	}
}

func TestAListGainsOneArgumentAndLosesNothing(t *testing.T) {
	t.Parallel()
	before, after, _ := strings.Cut(toolsList, `"Token"}`)
	pattern := regexp.QuoteMeta(before) + `"Token"},"onceward_again":{[^}]*}` + regexp.QuoteMeta(after)
	newWeb(t, nil, pays).want(`{"jsonrpc":"2.0","id":"a","method":"tools/list"}`, `200 .*"id":"a","result":`+pattern, 0)
}

func TestWhoSharesAResultOverHTTP(t *testing.T) {
	t.Parallel()
	const ran, replayed = `200 .*"paid"}\]}}$`, `200 .*"id":2,.*ALREADY DONE`
	w := newWeb(t, nil, func(rw http.ResponseWriter, r *http.Request, m message) {
		rw.Header().Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
		rw.Header().Set("Path", r.URL.Path)
		pays(rw, r, m)
	})
	w.want(call(1, ""), ran, 1, "Authorization", "a", sessionHeader, "1")
	w.wantAt("/", call(2, ""), replayed, 1, "Authorization", "a", sessionHeader, "2")
	w.want(call(2, ""), ran, 2, "Authorization", "b", sessionHeader, "3")
	w.wantAt("/other", call(2, ""), ran, 3, "Authorization", "a")
	w.wantAt("/mcp?tenant=2", call(2, ""), ran, 4, "Authorization", "a")
	w.want(call(1, ""), ran, 5)
	w.want(call(1, ""), ran, 6, "Origin", "https://app.example")
	w.want(call(2, ""), `200 .*Allow-Origin:\[https://app.example\].*ALREADY DONE`, 6, "Origin", "https://app.example")
	w.wantAt("/register", `{"client_name":"x"}`, `200 .*Path:\[/register\]`, 6)
	for calls := range int64(2) {
		w.want(strings.Replace(call(3, ""), "pay", "read", 1), `200 .*Path:\[/api/mcp\].*"paid"}\]}}$`, 7+calls)
	}
	w.upstream.Close()
	w.want(call(2, ""), replayed, 8, "Authorization", "a")
}

func TestARetryUnderARefreshedTokenIsHeldInItsSession(t *testing.T) {
	t.Parallel()
	const held = `200 [^{]*{"jsonrpc":"2.0","id":2,"result":{"isError":true,"content":\[{"type":"text","text":"MAY HAVE HAPPENED[^}]*other credentials`
	as := func(token string) []string { return []string{"Authorization", token, sessionHeader, "s"} }
	w := newWeb(t, nil, func(w http.ResponseWriter, r *http.Request, m message) {
		switch r.Header.Get("Authorization") {
		case "expired":
			w.WriteHeader(http.StatusUnauthorized)
		case "unlucky":
			w.WriteHeader(http.StatusBadGateway)
		default:
			pays(w, r, m)
		}
	})
	w.want(call(1, ""), "401", 1, as("expired")...)
	w.want(call(1, ""), "200 .*paid", 2, as("old")...)
	got := w.want(call(2, ""), held, 2, as("new")...)
	value := regexp.MustCompile(`"again":("[^"]+")`).FindStringSubmatch(got)[1]
	again := strings.Replace(call(2, ""), `"z":1`, `"z":1,"onceward_again":`+value, 1)
	w.want(again, `200 .*"paid"}\]}}$`, 3, as("new")...)
	w.want(again, "200 .*paid.*ALREADY DONE", 3, as("new")...)
	w.want(again, held, 3, as("newer")...)
	w.want(call(2, ""), held, 3, as("new")...)
	w.want(call(2, ""), "200 .*paid.*ALREADY DONE", 3, as("old")...)

	other := strings.Replace(call(2, ""), `"z":1`, `"z":2`, 1)
	w.want(other, "200 .*MAY HAVE HAPPENED", 4, as("unlucky")...)
	w.want(other, held+".*keys resolve", 4, as("new")...)
}

func TestBadMessagesOverHTTP(t *testing.T) {
	t.Parallel()
	w := newWeb(t, nil, pays)
	w.want(`{"jsonrpc":"2.0","id":4,"method":"tools/call","params":{`, `400 .*"id":4,.*-32700.*not valid JSON`, 0)
	w.want(`{"method":"tools/call","params":{"id":1,"z":"`+strings.Repeat(`\"}`, 3000)+`"},"id":"last"}`, `413 .*"id":"last".*max_message, is 4.0 KiB`, 0)
	w.want(`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"pay"}}`, "400 .*no id", 0)
	w.want(`{"jsonrpc":"2.0","id":1,"method":"tools/call"}`, "200 .*params.name", 0)
	w.want(`[]`, "400 .*empty batch", 0)
	w.want(call(1, ""), "415 .*Content-Encoding", 0, "Content-Encoding", "gzip")
	w.want(strings.Replace(call(1, ""), `"z":1`, `"z":`+strings.Repeat("[", 1100)+strings.Repeat("]", 1100), 1), "200 .*1000 deep", 0)
	w.want("\uFEFF"+strings.ReplaceAll(call(1, ""), ",", ",\r\n"), "200 .*paid", 1)
	w.want(`[`+call(2, "")+`,{"jsonrpc":"2.0","method":"notifications/x"},{"jsonrpc":"2.0","id":3,"method":"ping"}]`,
		`200 .* \[{"jsonrpc":"2.0","id":2,.*ALREADY DONE.*},{"jsonrpc":"2.0","id":3,.*}\]$`, 1)
}

func TestAReplyThatOvertakesTheEndOfItsUploadIsWhole(t *testing.T) {
	for _, method := range []string{http.MethodPut, http.MethodDelete} {
		testhttp.CheckLateRead(t, method, func(upstream http.HandlerFunc) http.Handler {
			return newWeb(t, nil, func(w http.ResponseWriter, r *http.Request, _ message) { upstream(w, r) }).handler
		})
	}
}

func TestAStreamThatTheServerClosesIsResumed(t *testing.T) {
	t.Parallel()
	w := newWeb(t, nil, func(w http.ResponseWriter, r *http.Request, _ message) {
		if r.Header.Get(resumeHeader) == "e1" {
			writeEvents(w, "id: e2\ndata: {\"jsonrpc\":\"2.0\",\"id\":1,\r\ndata: \"result\":"+paid+"}")
		} else {
			writeEvents(w, ": hello\nid: e1\nretry: 1\ndata:")
		}
	})
	w.want(call(1, ""), "200 .*: hello\nid: e1\nretry: 1\ndata:\n\nid: e2\ndata: [^\n]*paid[^\n]*\n\n$", 1)
	w.want(call(2, ""), "200 .*paid.*ALREADY DONE", 1)
}

func TestAClientThatResumesTakesTheReplyAlong(t *testing.T) {
	t.Parallel()
	w := newWeb(t, nil, func(w http.ResponseWriter, r *http.Request, _ message) {
		if r.Method == http.MethodGet {
			writeEvents(w, `data: {"jsonrpc":"2.0","id":1,"result":`+paid+"}")
			return
		}
		writeEvents(w, "id: e1\ndata:")
		<-r.Context().Done()
	})
	_ = must(w.send(t.Context(), http.MethodPost, "/", call(1, ""), sessionHeader, "s")).Body.Close()
	resumed := must(w.send(t.Context(), http.MethodGet, "/", "", sessionHeader, "s", resumeHeader, "e1"))
	defer resumed.Body.Close()
	if got := string(must(io.ReadAll(resumed.Body))); !strings.Contains(got, "paid") {
		t.Errorf("the resumed stream has %q", got)
	}
	w.want(call(2, ""), "200 .*paid.*ALREADY DONE", 1)
}

func TestASessionEndsAfterItsCalls(t *testing.T) {
	t.Parallel()
	release, seen := make(chan struct{}), make(chan string, 3)
	w := newWeb(t, nil, func(w http.ResponseWriter, r *http.Request, m message) {
		if m.method == "tools/call" {
			writeEvents(w, ": working")
			<-release
			defer writeEvents(w, "data: "+result(m, paid))
		}
		seen <- r.Method + " " + m.method
	})
	defer must(w.send(t.Context(), http.MethodPost, "/", call(1, ""), sessionHeader, "s")).Body.Close()
	w.want(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`, "202", 1, sessionHeader, "s")
	_ = must(w.send(t.Context(), http.MethodDelete, "/", "", sessionHeader, "s")).Body.Close()
	close(release)
	if got := <-seen + ", " + <-seen; got != "POST tools/call, DELETE " {
		t.Errorf("the server saw %q", got)
	}
	for rec := range w.guard.List(t.Context(), idem.Filter{Name: mcpcall.Name}) {
		if rec.State != idem.Succeeded || rec.Expires.Sub(rec.Now) < time.Hour {
			t.Errorf("a result that nobody awaited is %s until %v", rec.State, rec.Expires)
		}
	}
}

func TestATaskHoldsItsKeyUntilItEnds(t *testing.T) {
	t.Parallel()
	for ending, want := range map[string]string{
		`"result":{"status":"completed","result":` + paid + `}`:                       `paid.*ALREADY DONE.*"resultType":"complete"`,
		`"result":{"status":"cancelled"}`:                                             "cancelled.*MAY HAVE HAPPENED.*onceward_again",
		`"result":{"status":"failed","error":{"code":-32603,"message":"out of ink"}}`: "MAY HAVE HAPPENED.*keys resolve",
		`"error":{"code":-32602,"message":"no such task"}`:                            "MAY HAVE HAPPENED.*keys resolve",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			var ended atomic.Bool
			w := newWeb(t, nil, func(w http.ResponseWriter, r *http.Request, m message) {
				switch {
				case m.method == "tools/call":
					writeResult(w, m, `{"resultType":"task","taskId":"t1","status":"working","pollIntervalMs":1}`)
				case r.Header.Get("Mcp-Method") != "tasks/get" || r.Header.Get("Mcp-Name") != "t1" || !m.params.Has("_meta"):
					t.Errorf("a poll has %v and %s", r.Header, m.params.JSON())
				case ended.Load():
					fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,%s}`, m.id, ending)
				default:
					writeResult(w, m, `{"status":"working","pollIntervalMs":1}`)
				}
			})
			for id := range 2 {
				w.want(call(id, modern), `200 .*"result":{"resultType":"task","taskId":"t1"`, 1, "Mcp-Method", "tools/call", "Mcp-Name", "pay")
			}
			ended.Store(true)
			w.want(call(3, modern), "200 .*"+want, 1, sessionHeader, "another", "Mcp-Method", "tools/call", "Mcp-Name", "pay") // which waits for the task
		})
	}
}

func TestARepeatWithWrongHeadersIsRefused(t *testing.T) {
	t.Parallel()
	w, body := newWeb(t, nil, pays), strings.Replace(call(1, modern), `"z":1`, `"token":"é"`, 1)
	send := func(name, token, want string) {
		t.Helper()
		w.want(body, want, 1, "Mcp-Method", "tools/call", "Mcp-Name", name, "Mcp-Param-Token", token)
	}
	send("pay", "=?base64?w6k=?=", "200 .*paid")
	send("read", "=?base64?w6k=?=", "400 .*-32020.*Mcp-Name")
	send("pay", "", "400 .*-32020.*Mcp-Param-Token")
	send("pay", "=?base64?w6k=?=", "200 .*ALREADY DONE")
}

func TestHeadersRepeatTheArgumentsThatWeSet(t *testing.T) {
	t.Parallel()
	settings := map[string]mcpcall.Tool{"pay": {DownstreamKey: "token"}}
	newWeb(t, settings, func(w http.ResponseWriter, r *http.Request, m message) {
		if key := m.params.Object("arguments").Text("token"); len(key) != 32 || r.Header.Get("Mcp-Param-Token") != key {
			t.Errorf("the server got %s with %v", m.params.JSON(), r.Header)
		}
		pays(w, r, m)
	}).want(call(1, modern), "200 .*paid", 1, "Mcp-Method", "tools/call", "Mcp-Param-Token", "invented")
}
