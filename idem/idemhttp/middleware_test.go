package idemhttp_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/idem/idemhttp"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/outcome/outcomehttp"
	"github.com/onceward/onceward/store/memstore"
)

func TestConcurrentDuplicatesRunOnce(t *testing.T) {
	t.Parallel()
	var arrived atomic.Int64
	g := newRig(t, setup{guard: idem.Options{Wait: patience}, outer: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { arrived.Add(1); next.ServeHTTP(w, r) })
	}}, func(w http.ResponseWriter, _ *http.Request) {
		for arrived.Load() < 200 {
			time.Sleep(time.Millisecond)
		}
		fmt.Fprint(w, "the one reply")
	})
	var wg sync.WaitGroup
	var firsts atomic.Int64
	for range 200 {
		wg.Go(func() {
			if g.pay().equals("the one reply").Header.Get("Idempotent-Replayed") == "" {
				firsts.Add(1)
			}
		})
	}
	wg.Wait()
	if g.ran(1); firsts.Load() != 1 {
		t.Errorf("%d replies were not marked as replays", firsts.Load())
	}
}

func TestConcurrentKeysGetTheirOwnReplies(t *testing.T) {
	t.Parallel()
	g := newRig(t, setup{}, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	var wg sync.WaitGroup
	for caller := range 16 {
		wg.Go(func() {
			for i := range 20 {
				id := fmt.Sprint(caller, "-", i)
				body := strings.Repeat(id, i*i*10)
				g.do("PUT /", body, "Idempotency-Key: "+id).is("200 succeeded").equals(body)
				g.do("PUT /", body, "Idempotency-Key: "+id).is("200 succeeded replayed").equals(body)
			}
		})
	}
	wg.Wait()
}

func TestStatusTable(t *testing.T) {
	t.Parallel()
	const unknown = "500 unknown unknown"
	shed := map[int]outcomehttp.Status{503: outcomehttp.NotApplied, 404: outcomehttp.Unknown}
	for _, c := range []struct {
		opts          idemhttp.Options
		handler       http.HandlerFunc
		first, second string
	}{
		{handler: status(200), first: "200 succeeded", second: "200 succeeded replayed"},
		{handler: status(204), first: "204 succeeded", second: "204 succeeded replayed"},
		{handler: status(303), first: "303 succeeded", second: "303 succeeded replayed"},
		{handler: func(http.ResponseWriter, *http.Request) {}, first: "200 succeeded", second: "200 succeeded replayed"},
		{handler: status(307), first: "307 not-applied", second: "307 not-applied"},
		{handler: status(401), first: "401 not-applied", second: "401 not-applied"},
		{handler: status(429), first: "429 not-applied", second: "429 not-applied"},
		{handler: status(402), first: "402 rejected", second: "402 rejected replayed"},
		{handler: status(409), first: "409 rejected", second: "409 rejected replayed"},
		{handler: status(500), first: "500 unknown", second: unknown},
		{handler: status(503), first: "503 unknown", second: unknown},
		{handler: status(500, "Not-Applied"), first: "500 not-applied", second: "500 not-applied"},
		{handler: status(500, "succeeded"), first: "500 succeeded", second: "500 succeeded replayed"},
		{handler: status(200, "rejected"), first: "200 rejected", second: "200 rejected replayed"},
		{handler: status(410, "void"), first: "410 void", second: "410 rejected replayed"},
		{handler: status(409, "running"), first: "409 unknown", second: unknown},
		{handler: status(400, "nonsense"), first: "400 unknown", second: unknown},
		{idemhttp.Options{Proxy: true}, status(409), "409 unknown", "502 unknown unknown"},
		{idemhttp.Options{Proxy: true}, status(409, "rejected"), "409 rejected", "409 rejected replayed"},
		{idemhttp.Options{Outcomes: shed}, status(503), "503 not-applied", "503 not-applied"},
		{idemhttp.Options{Outcomes: shed}, status(503, "unknown"), "503 unknown", unknown},
		{idemhttp.Options{Outcomes: shed, Routes: []idemhttp.Route{{Match: "/pay"}}}, status(404), "404 unknown", unknown},
		{idemhttp.Options{Outcomes: shed, Routes: []idemhttp.Route{{Match: "/pay", Outcomes: map[int]outcomehttp.Status{503: outcomehttp.Unknown}}}}, status(503), "503 unknown", unknown},
	} {
		t.Run(c.first, func(t *testing.T) {
			g := newRig(t, setup{Options: c.opts}, c.handler)
			first := g.pay().is(c.first)
			if second := g.pay().is(c.second); strings.HasSuffix(c.second, "replayed") {
				second.equals(first.body)
			}
			if strings.HasSuffix(c.second, "not-applied") {
				g.ran(2)
			} else if g.ran(1); g.record().Reply.Status != first.StatusCode {
				t.Errorf("the record's status is %d", g.record().Reply.Status)
			}
		})
	}
}

func TestUnkeyedRequestsAreUntouched(t *testing.T) {
	once, _ := idemhttp.New(idem.New(memstore.New(), idem.Options{}), idemhttp.Options{MaxBody: 1, Routes: []idemhttp.Route{
		{Match: "POST /tree/", RequireKey: true}, {Match: "/pay", RequireKey: true},
	}})
	for _, line := range []string{"POST /other", "POST //a/../b", "POST /tree", "GET /pay", "OPTIONS *"} {
		method, target, _ := strings.Cut(line, " ")
		w, r, reached := httptest.NewRecorder(), httptest.NewRequest(method, target, strings.NewReader("over the limit")), false
		if method != http.MethodPost {
			r.Header.Set("Idempotency-Key", `"malformed`)
		}
		h := once.Wrap(http.HandlerFunc(func(gotW http.ResponseWriter, gotR *http.Request) { reached = gotW == w && gotR == r }))
		if allocs := testing.AllocsPerRun(10, func() { h.ServeHTTP(w, r) }); !reached || len(w.Header()) > 0 || allocs > 0 && target == "/other" {
			t.Errorf("%s: reached %v, header %v, %v allocations", line, reached, w.Header(), allocs)
		}
	}
}

func TestSameKeyAnotherRequest(t *testing.T) {
	t.Parallel()
	g := newRig(t, setup{}, created)
	first := g.do("POST /pay?a=1&b=2", `{"amount":4.50,"to":"é"}`, key, jsonType).is("201 succeeded")
	g.do("POST /p%61y?b=2&a=%31", ` {"to":"\u00e9", "amount":4.5}`, `X-Idempotency-Key: "k"`, jsonType+"; charset=utf-8", "Host: elsewhere").is("201 succeeded replayed").equals(first.body)
	for line, body := range map[string]string{
		"POST /pay?a=1&b=2":  `{"amount":4.51,"to":"é"}`,
		"PUT /pay?a=1&b=2":   `{"amount":4.5,"to":"é"}`,
		"POST /pays?a=1&b=2": `{"amount":4.5,"to":"é"}`,
		"POST /pay?a=2&b=1":  `{"amount":4.5,"to":"é"}`,
	} {
		if r := g.do(line, body, key, jsonType).is("422 unknown request-mismatch").has("X-Should-Retry", "false"); strings.Contains(r.body, "receipt") {
			t.Error("the stored reply leaked")
		}
	}
	g.ran(1)

	g = newRig(t, setup{Options: idemhttp.Options{FingerprintHost: true}}, created)
	g.pay("Host: a.test").is("201 succeeded")
	g.pay("Host: A.test:80").is("201 succeeded replayed")
	g.pay("Host: b.test").is("422 unknown request-mismatch")
}

func TestBodiesArriveByteForByte(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	g := newRig(t, setup{Options: idemhttp.Options{SpoolDir: dir}}, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		again, _ := idemhttp.Reopen(r.Context())
		if second, _ := io.ReadAll(again); string(second) != string(body) || r.ContentLength != int64(len(body)) || r.GetBody != nil {
			t.Errorf("read %d bytes, then %d, of %d", len(body), len(second), r.ContentLength)
		}
		w.Write(body)
	})
	for _, size := range []int{0, 1, 4096, 256 << 10, 256<<10 + 1, 3 << 20} {
		body := numbered(size)
		r := g.request("POST /", body, fmt.Sprint(key, size), jsonType)
		if size > 0 {
			r.ContentLength = -1
		}
		g.read(g.open(r)).is("200 succeeded").equals(body)
		g.do("POST /", body, fmt.Sprint(key, size), jsonType).is("200 succeeded replayed").equals(body)
	}
	g.Close()
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestBadRequestsRunNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	g := newRig(t, setup{Options: idemhttp.Options{MaxBody: 1 << 20, SpoolDir: dir, Routes: []idemhttp.Route{{Match: "/small", MaxBody: 10}}}}, created)
	g.do("POST /", "", "Idempotency-Key: "+strings.Repeat("k", 256)).is("400 not-applied key-malformed").says("255")
	g.do("POST /", "", "Idempotency-Key: ").is("400 not-applied key-malformed").says("empty")
	g.do("POST /", "", key, "X-Idempotency-Key: other").is("400 not-applied key-malformed").says("different keys")
	g.do("POST /small", "12345678901", key).is("413 not-applied body-too-large").says("10 bytes")
	chunked := g.request("POST /small", "12345678901", key)
	chunked.ContentLength = -1
	g.read(g.open(chunked)).is("413 not-applied body-too-large")

	raw := func(length int) reply {
		conn, err := net.Dial("tcp", g.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: x\r\n%s\r\nContent-Length: %d\r\n\r\npart", key, length)
		_ = conn.(*net.TCPConn).CloseWrite()
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			t.Fatal(err)
		}
		return g.read(resp)
	}
	raw(100).is("400 not-applied body-unreadable")
	raw(1 << 40).is("413 not-applied body-too-large")

	if err := os.Remove(dir); err != nil {
		t.Fatal(err)
	}
	g.do("POST /", numbered(300<<10), key).is("503 not-applied spool-failed")
	if g.ran(0); g.store.inserts.Load() != 0 {
		t.Error("a key was claimed")
	}
	g.do("POST /small", "1234567890", key).is("201 succeeded")
}

func TestOuterBodyLimit(t *testing.T) {
	t.Parallel()
	g := newRig(t, setup{outer: func(next http.Handler) http.Handler { return http.MaxBytesHandler(next, 3) }}, created)
	g.pay().is("413 not-applied body-too-large").says("3 bytes")
}

func TestOuterMiddlewareSeesThePattern(t *testing.T) {
	t.Parallel()
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{what}", created)
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/pay", nil)
	r.Header.Set("Idempotency-Key", "k")
	if newRig(t, setup{}, nil).once.Wrap(mux).ServeHTTP(w, r); r.Pattern != "POST /{what}" {
		t.Errorf("the pattern is %q", r.Pattern)
	}
}

func TestLongestKeyAndScope(t *testing.T) {
	t.Parallel()
	pattern := "POST /" + strings.Repeat("é", 70) + "/{id}"
	g := newRig(t, setup{Options: idemhttp.Options{Scope: idemhttp.HeaderScope("Tenant"), Routes: []idemhttp.Route{{Match: pattern, Key: "json:id"}}}}, created)
	for _, id := range []string{strings.Repeat("/", 255), strings.Repeat("😀", 255), strings.Repeat("😀", 254) + "😁"} {
		for _, want := range []string{"201 succeeded", "201 succeeded replayed"} {
			g.do(pattern, `{"id":"`+id+`"}`, "Tenant: "+strings.Repeat("%", 255)).is(want)
		}
	}
}

func TestStillRunning(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	g := newRig(t, setup{guard: idem.Options{Wait: idem.NoWait}}, func(w http.ResponseWriter, r *http.Request) { <-release; created(w, r) })
	var wg sync.WaitGroup
	wg.Go(func() { g.pay().is("201 succeeded") })
	g.await(idem.Running)
	g.pay().is("409 running running").has("Retry-After", "1").has("X-Should-Retry", "true").has("Stripe-Should-Retry", "true")
	g.do("POST /_onceward/keys/k/void", "").is("200").says(`"running"`)
	close(release)
	wg.Wait()
}

func TestClientHangsUp(t *testing.T) {
	bothProtocols(t, func(t *testing.T, s setup) {
		gone := make(chan struct{})
		var first sync.Once
		s.outer = func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				first.Do(func() { context.AfterFunc(r.Context(), func() { close(gone) }) })
				next.ServeHTTP(w, r)
			})
		}
		g := newRig(t, s, func(w http.ResponseWriter, r *http.Request) {
			<-gone
			for range 100 {
				if _, err := fmt.Fprint(w, "done"); errors.Join(err, http.NewResponseController(w).Flush(), r.Context().Err()) != nil {
					t.Errorf("the handler learnt that its client left: %v, %v", err, r.Context().Err())
				}
			}
		})
		ctx, hangUp := context.WithCancel(t.Context())
		go func() {
			for g.runs.Load() == 0 {
				time.Sleep(time.Millisecond)
			}
			hangUp()
		}()
		if _, err := g.Client().Do(g.request("POST /", "x", key).WithContext(ctx)); err == nil {
			t.Fatal("the client got a reply")
		}
		g.do("POST /", "x", key).is("200 succeeded replayed").equals(strings.Repeat("done", 100))
		g.ran(1)
	})
}

func TestLongHandlerKeepsItsKeyUntilTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guard := idem.New(memstore.New(), idem.Options{Lease: time.Second, Wait: idem.NoWait})
		once, _ := idemhttp.New(guard, idemhttp.Options{Routes: []idemhttp.Route{{Match: "/", Timeout: 7 * time.Second, Recover: idem.Rerun(time.Hour)}}})
		h := once.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
		send := func() int {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil)
			r.Header.Set("Idempotency-Key", "k")
			h.ServeHTTP(w, r)
			return w.Code
		}
		start, first := time.Now(), make(chan int)
		go func() { first <- send() }()
		time.Sleep(5 * time.Second)
		if code := send(); code != http.StatusConflict {
			t.Errorf("after five leases a duplicate got %d", code)
		}
		// The handler gave up and wrote nothing, which must not pass for 200.
		if code := <-first; code != http.StatusInternalServerError || time.Since(start) != 7*time.Second {
			t.Errorf("got %d after %v", code, time.Since(start))
		}
	})
}

func TestStoreFailures(t *testing.T) {
	t.Parallel()
	g := newRig(t, setup{guard: idem.Options{StoreTimeout: 2 * time.Second}}, inTurn(created, status(402)))
	g.store.down.Store(true)
	if r := g.pay().is("503 not-applied store-unavailable").has("Retry-After", "1"); strings.Contains(r.body, "secret-host") {
		t.Error("the store's error leaked")
	}
	g.do("GET /_onceward/keys/k", "").is("503 not-applied store-unavailable")
	g.ran(0)

	g.store.down.Store(false)
	g.store.readOnly.Store(true)
	first := g.pay().is("201 succeeded")
	// A rejection that is not stored is not final, and must not say so.
	g.do("POST /", "", key+"2").is("402 not-applied").equals("handler's own")
	g.store.readOnly.Store(false)
	g.await(idem.Succeeded)
	g.pay().is("201 succeeded replayed").equals(first.body)
}

func TestUnreadableRecord(t *testing.T) {
	t.Parallel()
	g := newRig(t, setup{}, status(500))
	g.pay().is("500 unknown")
	if _, err := g.guard.Resolve(t.Context(), idem.Resolution{Name: idemhttp.Name, Key: g.record().Key, Version: g.record().Version, State: idem.Succeeded, Reply: idem.Reply{Data: []byte{9, 9}}}); err != nil {
		t.Fatal(err)
	}
	g.pay().is("500 unknown record-unreadable")
	if _, err := g.store.Swap(t.Context(), g.record().ID, g.record().Version, idem.Write{Version: 1, State: idem.Succeeded, Data: []byte("junk")}); err != nil {
		t.Fatal(err)
	}
	g.pay().is("500 unknown record-unreadable")
	g.do("POST /_onceward/keys/k/void", "").is("500 unknown record-unreadable")
	g.ran(1)
}

func TestClosing(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	g := newRig(t, setup{}, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/stuck":
			<-r.Context().Done()
		case "/pay":
			<-release
		}
	})
	var wg sync.WaitGroup
	wg.Go(func() { g.pay().is("200 succeeded") })
	wg.Go(func() { g.do("POST /stuck", "", key+"2").is("500 unknown unknown") })
	eventually(t, "both run", func() bool { return g.runs.Load() == 2 })
	grace, over := context.WithCancel(t.Context())
	wg.Go(func() { _ = g.guard.Close(grace) })
	eventually(t, "new work is refused", func() bool {
		return g.do("POST /", "", fmt.Sprint(key, "-", serial.Add(1))).StatusCode != http.StatusOK
	})
	g.do("POST /", "", key+"3").is("503 not-applied closing")
	close(release)
	g.await(idem.Succeeded)
	over()
	wg.Wait()
}

type cooling struct{ error }

func (cooling) RetryAfter() time.Duration { return 2500 * time.Millisecond }

func TestAdmit(t *testing.T) {
	t.Parallel()
	var open atomic.Bool
	g := newRig(t, setup{Options: idemhttp.Options{
		Routes: []idemhttp.Route{{Match: "/rerun", Recover: idem.Rerun(time.Hour)}},
		Admit: func(*http.Request) error {
			if open.Load() {
				return cooling{errors.New("breaker open")}
			}
			return nil
		},
	}}, inTurn(created, status(500), created))
	g.pay().is("201 succeeded")
	g.do("POST /rerun", "", key+"2").is("500 unknown")
	open.Store(true)
	before := g.store.inserts.Load()
	g.do("POST /pay", "", key+"3").is("503 not-applied upstream-unavailable").has("Retry-After", "3")
	if g.store.inserts.Load() != before {
		t.Error("the refused key was claimed")
	}
	g.pay().is("201 succeeded replayed")
	g.do("POST /rerun", "", key+"2").is("500 unknown unknown")
	g.ran(2)
	open.Store(false)
	g.do("POST /pay", "", key+"3").is("201 succeeded")
}

func TestMaxInFlight(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	g := newRig(t, setup{Options: idemhttp.Options{MaxInFlight: 3}}, inTurn(created, func(w http.ResponseWriter, r *http.Request) { <-release; created(w, r) }))
	g.pay().is("201 succeeded")
	var wg sync.WaitGroup
	var refused atomic.Int64
	for i := range 20 {
		wg.Go(func() {
			if r := g.do("POST /", "", fmt.Sprint(key, i)); r.StatusCode != http.StatusCreated {
				r.is("503 not-applied overloaded")
				refused.Add(1)
			}
		})
	}
	eventually(t, "all have run or been refused", func() bool { return refused.Load()+g.runs.Load() == 21 })
	g.ran(4)
	g.pay().is("201 succeeded replayed")
	close(release)
	wg.Wait()
	for i := range 20 {
		g.do("POST /", "", fmt.Sprint(key, i)).says("receipt")
	}
	g.ran(21)
}

func TestFail(t *testing.T) {
	t.Parallel()
	var g *rig
	g = newRig(t, setup{Options: idemhttp.Options{Proxy: true}}, func(w http.ResponseWriter, r *http.Request) {
		err := errors.New("secret-host")
		if r.URL.Path == "/late" {
			w.WriteHeader(http.StatusOK)
		}
		if r.URL.Path == "/closing" {
			err = idem.ErrClosed
		}
		if r.URL.Path != "/lost" {
			err = outcome.Relayed(outcome.NotApplied(err))
		}
		g.once.Fail(w, r, err)
	})
	g.do("GET /down", "").is("503 not-applied upstream-unavailable")
	g.do("POST /lost", "").is("502 unknown no-reply")
	g.do("POST /down", "", key).is("503 not-applied upstream-unavailable").has("X-Should-Retry", "true")
	g.do("POST /lost", "", key).is("502 unknown no-reply").has("Stripe-Should-Retry", "false").says(`"error":{"type":"onceward_error","code":"no-reply"`)
	g.do("POST /lost", "", key).is("502 unknown unknown")
	g.do("POST /late", "", key+"2").is("502 unknown no-reply")
	g.do("GET /closing", "").is("503 not-applied closing")
	g.ran(6)
}

func TestWrappedTwice(t *testing.T) {
	t.Parallel()
	var g *rig
	g = newRig(t, setup{}, func(w http.ResponseWriter, r *http.Request) { g.once.Wrap(http.HandlerFunc(created)).ServeHTTP(w, r) })
	g.pay().is("201 succeeded")
	g.pay().is("201 succeeded replayed")
}

func TestRecordLabels(t *testing.T) {
	t.Parallel()
	g := newRig(t, setup{Options: idemhttp.Options{Routes: []idemhttp.Route{{Match: "POST  /{what}", Retention: 72 * time.Hour}}}}, created)
	g.pay("X-Request-Id: r-1")
	if r := g.record(); r.Route != "POST /{what}" || r.RequestID != "r-1" || r.Expires.Sub(r.Updated) != 72*time.Hour {
		t.Errorf("got %+v", r)
	}
}

func TestNewNamesTheCause(t *testing.T) {
	t.Parallel()
	routes := func(r ...idemhttp.Route) idemhttp.Options { return idemhttp.Options{Routes: r} }
	for want, opts := range map[string]idemhttp.Options{
		"invalid pattern":          routes(idemhttp.Route{}),
		"missing /":                routes(idemhttp.Route{Match: "POST pay"}),
		"conflicts with":           routes(idemhttp.Route{Match: "/a/{x}"}, idemhttp.Route{Match: "/{y}/b"}),
		"write the method as POST": routes(idemhttp.Route{Match: "post /pay"}),
		"without a port":           routes(idemhttp.Route{Match: "a.test:80/pay"}),
		"no query":                 routes(idemhttp.Route{Match: "/pay?x=1"}),
		"only to POST":             routes(idemhttp.Route{Match: "GET /pay", RequireKey: true}),
		"no wildcard {id}":         routes(idemhttp.Route{Match: "/pay/{ref}", Key: "path:id"}),
		`"body:id" is not one of`:  routes(idemhttp.Route{Match: "/", Key: "body:id"}),
		"not a JSON path":          routes(idemhttp.Route{Match: "/", Key: "json:$.id"}),
		"cannot hold *":            routes(idemhttp.Route{Match: "/", Key: "json:a.*"}),
		"too long":                 routes(idemhttp.Route{Match: strings.Repeat("/a", 200), Key: "json:id"}),
		"ignore:":                  routes(idemhttp.Route{Match: "/", Ignore: []string{"attempt"}}),
		"negative":                 routes(idemhttp.Route{Match: "/", Retention: -1}),
		"positive window":          routes(idemhttp.Route{Match: "/", Recover: idem.Rerun(0)}),
		"needs a function":         routes(idemhttp.Route{Match: "/", Recover: idemhttp.Resolve(0, nil)}),
		"nothing to recover":       routes(idemhttp.Route{Match: "/", Recover: idem.Rerun(1), Tx: struct{ idem.Transactor }{}}),
		"not a valid header":       {Credentials: []string{"header:X Y"}},
		"one or the other":         {Credentials: []string{"cookie:s"}, Scope: idemhttp.HeaderScope("T")},
		"not the status":           {Outcomes: map[int]outcomehttp.Status{5: outcomehttp.Unknown}},
		`"failed" is not`:          {Outcomes: map[int]outcomehttp.Status{500: "failed"}},
		"at most":                  {MaxReply: 9 << 20},
		"spool directory":          {SpoolDir: t.TempDir() + "/missing"},
	} {
		_, err := idemhttp.New(nil, opts)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), ".go:") {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}
