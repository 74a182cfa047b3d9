package idemhttp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/idem/idemhttp"
	"github.com/onceward/onceward/outcome"
)

func TestRerun(t *testing.T) {
	t.Parallel()
	for want, last := range map[string]http.HandlerFunc{"201 succeeded": created, "402 rejected": status(402, "rejected")} {
		keys := make(chan string, 10)
		script := inTurn(status(500), status(429), status(402), last)
		g := newRig(t, withRoutes(idemhttp.Route{Match: "/", Recover: idem.Rerun(time.Hour)}), func(w http.ResponseWriter, r *http.Request) {
			keys <- idem.DownstreamKey(r.Context())
			script(w, r)
		})
		g.pay().is("500 unknown").equals("handler's own")
		// The first attempt may have charged, so these failures are not the key's.
		g.pay().is("500 unknown unknown").has("X-Should-Retry", "true")
		g.pay().is("500 unknown unknown")
		g.pay().is(want)
		g.pay().is(want + " replayed")
		g.ran(4)
		for len(keys) > 0 {
			if got := <-keys; got == "" || got != g.record().DownstreamKey {
				t.Errorf("a run had the downstream key %q", got)
			}
		}
	}
}

func TestResolve(t *testing.T) {
	t.Parallel()
	found := idemhttp.Reply{Status: 201, Header: http.Header{"location": {"/p/1"}, "Set-Cookie": {"a=b"}}, Body: []byte("found")}
	declined := outcome.Settled(errors.New("declined"))
	for _, c := range []struct {
		reply        idemhttp.Reply
		found        bool
		err          error
		second, next string
		runs         int64
	}{
		{found, true, nil, "201 succeeded replayed", "", 1},
		{idemhttp.Reply{}, true, nil, "200 succeeded replayed reply-not-stored", "", 1},
		{idemhttp.Reply{Status: 7}, true, nil, "200 succeeded replayed reply-not-stored", "", 1},
		{idemhttp.Reply{}, false, nil, "402 rejected", "402 rejected replayed", 2},
		{found, true, errors.New("down"), "500 unknown unknown", "", 1},
		{found, false, outcome.NotApplied(errors.New("down")), "500 unknown unknown", "", 1},
		{idemhttp.Reply{Status: 402}, false, declined, "402 rejected replayed", "", 1},
		{idemhttp.Reply{}, false, declined, "400 rejected replayed reply-not-stored", "", 1},
	} {
		t.Run(c.second, func(t *testing.T) {
			var g *rig
			g = newRig(t, withRoutes(idemhttp.Route{Match: "POST /pay", Recover: idemhttp.Resolve(0, func(ctx context.Context, d idemhttp.Doubt) (idemhttp.Reply, bool, error) {
				body, _ := io.ReadAll(d.Request.Body)
				if got := fmt.Sprint(d.Key, " ", d.Route, " ", string(body)); got != `k POST /pay {"amount":5}` || d.Started.IsZero() || idem.DownstreamKey(ctx) != g.record().DownstreamKey {
					t.Errorf("asked about %s, started %v", got, d.Started)
				}
				return c.reply, c.found, c.err
			})}), inTurn(status(500), func(w http.ResponseWriter, r *http.Request) {
				if body, _ := io.ReadAll(r.Body); len(body) == 0 {
					t.Error("the resolver used up the body")
				}
				status(402)(w, r)
			}))
			g.pay().is("500 unknown")
			if r := g.pay().is(c.second); r.StatusCode == http.StatusCreated {
				r.equals("found").has("Location", "/p/1").has("Set-Cookie")
			}
			if c.next == "" {
				c.next = c.second
			}
			g.pay().is(c.next)
			g.ran(c.runs)
		})
	}
}

func TestOperatorResolves(t *testing.T) {
	t.Parallel()
	supplied, err := idemhttp.Reply{Status: 201, Body: []byte("by hand")}.Encode()
	if err != nil {
		t.Fatal(err)
	}
	for want, r := range map[string]idem.Resolution{
		"201 succeeded replayed":                  {State: idem.Succeeded, Reply: supplied},
		"200 succeeded replayed reply-not-stored": {State: idem.Succeeded},
		"400 rejected replayed reply-not-stored":  {State: idem.Rejected},
		"201 succeeded":                           {State: idem.Absent},
	} {
		g := newRig(t, setup{}, inTurn(status(503), created))
		g.pay().is("503 unknown")
		g.pay().is("500 unknown unknown").has("X-Should-Retry", "false").has("Retry-After")
		r.Name, r.Key, r.Version = idemhttp.Name, g.record().Key, g.record().Version
		if _, err := g.guard.Resolve(t.Context(), r); err != nil {
			t.Fatal(err)
		}
		g.pay().is(want)
	}
}
