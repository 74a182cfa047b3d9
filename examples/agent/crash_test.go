package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/onceward/onceward/examples/internal/apptest"
)

func TestKilledEverywhereAndRunAgain(t *testing.T) {
	t.Parallel()
	for _, store := range []string{"sqlite", "redis", "postgres"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			w, n := newWorld(t, store), 100
			crashes := w.CrashEverywhere([]string{"POST /tickets"},
				func() string { n++; return fmt.Sprintf("INC-%d0", n) },
				func(incident string, start func(...string) *apptest.Process) { start(ask(incident)...).Wait() })
			agents := make([]*apptest.Process, len(crashes))
			for i, c := range crashes {
				agents[i] = w.Start(ask(c.Subject)...)
				results(t, agents[i])
			}
			w.DeliverLate()
			for i, c := range crashes {
				wantOneTicket(t, w, agents[i], c.Subject)
			}
		})
	}
}

// The agent lives, and its tool's server dies with the ticket open and unrecorded.
func TestToolServerKilled(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "sqlite")
	doomed, spare := w.Start("-listen", "127.0.0.1:0", "-lease", "1s"), w.Start("-listen", "127.0.0.1:0")
	var target atomic.Pointer[url.URL]
	parse := func(p *apptest.Process) *url.URL {
		u, err := url.Parse(p.URL())
		if err != nil {
			t.Fatal(err)
		}
		return u
	}
	target.Store(parse(doomed))
	next := parse(spare)
	balancer := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(target.Load()) },
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	})
	t.Cleanup(balancer.Close)
	w.Intercept("POST /tickets", func(_ http.ResponseWriter, apply func(http.ResponseWriter)) {
		apply(httptest.NewRecorder())
		target.Store(next)
		doomed.Kill()
	})

	agent := w.Start(ask("INC-1", "-tools", balancer.URL)...)
	if told := results(t, agent); !strings.HasPrefix(told, "MAY HAVE HAPPENED") || !strings.HasSuffix(told, "HAPPENED, ALREADY DONE") {
		t.Errorf("the model was told %q", told)
	}
	wantOneTicket(t, w, agent, "INC-1")
}
