package main

import (
	"net/http"
	"testing"

	"github.com/onceward/onceward/examples/internal/apptest"
	"github.com/onceward/onceward/examples/internal/rest"
	"github.com/onceward/onceward/examples/internal/standin"
)

func newJob(w *apptest.World) string { return w.Post("/jobs", rest.Fields{"title": "Fix it"}) }

func TestKilledEverywhereInAClaim(t *testing.T) {
	t.Parallel()
	for _, store := range []string{"sqlite", "redis", "postgres", "mysql"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			w := apptest.NewWorld(t, store, standin.Dispatch)
			crashes := w.CrashEverywhere([]string{"POST /jobs/*/assign"},
				func() string { return newJob(w) },
				func(job string, start func(...string) *apptest.Process) {
					claim(start(anyPort...).URL(), job, "North van")
				})
			site, holders := w.Start(anyPort...).URL(), map[string]string{}
			for _, c := range crashes {
				// The rival wins only if the dead process's claim never reached the store.
				rival := answered(func() response { return claim(site, c.Subject, "South van") })
				again := claim(site, c.Subject, "North van")
				if rival.Holder != again.Holder || (rival.status == http.StatusConflict) == (again.status == http.StatusConflict) {
					t.Errorf("killed %s: the rival got %+v, and the first claimant %+v", c.Where, rival, again)
				}
				holders[c.Subject] = again.Holder
			}
			w.DeliverLate()
			for _, c := range crashes {
				if got := history(w, c.Subject); got != "assigned "+holders[c.Subject] {
					t.Errorf("killed %s: %s holds the job, but the ledger shows %q", c.Where, holders[c.Subject], got)
				}
			}
		})
	}
}

func TestKilledEverywhereInARelease(t *testing.T) {
	t.Parallel()
	for _, store := range []string{"sqlite", "redis"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			w := apptest.NewWorld(t, store, standin.Dispatch)
			site, won := w.Start(anyPort...).URL(), map[string]response{}
			crashes := w.CrashEverywhere([]string{"POST /jobs/*/unassign"},
				func() string {
					job := newJob(w)
					won[job] = claim(site, job, "North van").want(t, http.StatusCreated, "is yours")
					return job
				},
				func(job string, start func(...string) *apptest.Process) {
					release(start(anyPort...).URL(), job, won[job])
				})
			// A release that reached the dispatch system is left to the sweeper. The others are repeated.
			w.Start("-listen", "127.0.0.1:0", "-sweep", "100ms")
			for _, c := range crashes {
				if w.Effects(c.Subject) == "assigned" {
					answered(func() response { return release(site, c.Subject, won[c.Subject]) }).want(t, http.StatusOK, "")
				}
				apptest.Eventually(t, "the job is free after a kill "+c.Where, func() bool {
					return claim(site, c.Subject, "South van").Holder == "South van"
				})
			}
			w.DeliverLate()
			for _, c := range crashes {
				claim(site, c.Subject, "North van").want(t, http.StatusConflict, "South van")
				if got := history(w, c.Subject); got != "assigned North van, unassigned North van, assigned South van" {
					t.Errorf("killed %s: the ledger shows %q", c.Where, got)
				}
			}
		})
	}
}
