//go:build unix

package main

import (
	"net/http"
	"syscall"
	"testing"

	"github.com/onceward/onceward/examples/internal/apptest"
	"github.com/onceward/onceward/examples/internal/standin"
)

// The holder is frozen with its request on the way, and wakes after another process has taken over.
func TestHolderPausedPastItsLease(t *testing.T) {
	t.Parallel()
	w := apptest.NewWorld(t, "redis", standin.Dispatch)
	holder, other := w.Start("-listen", "127.0.0.1:0", "-lease", "2s"), w.Start(anyPort...).URL()
	site, hold, late := holder.URL(), w.Hold("POST /jobs/WO-1/assign"), make(chan response, 1)
	go func() { late <- claim(site, "WO-1", "North van") }()
	hold.Await()
	holder.Signal(syscall.SIGSTOP)
	answered(func() response { return claim(other, "WO-1", "South van") }).want(t, http.StatusConflict, "North van")
	hold.Release()
	holder.Signal(syscall.SIGCONT)
	(<-late).want(t, http.StatusOK, "already yours")
	wantHistory(t, w, "WO-1", "assigned North van")
}
