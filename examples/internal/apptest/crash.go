package apptest

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// A Crash is one killed run.
type Crash struct {
	Subject string // the order or incident that it worked on
	Where   string // such as "after POST /charges" or "before the store call that follows POST /charges"
}

// CrashEverywhere runs a scenario again and again, each time in a new process and on a new subject,
// and kills the process one message later than the time before, until a run gets through alive.
//
// A process acts on the world only by messages, so this reaches every state that a crash can leave.
// Each request to a stand-in or to the store has two kills: before it arrives, and after it has been
// applied but before the reply does. (SQLite has no messages, and gets only the stand-ins' kills.)
// A request to a stand-in that was stopped on the way is kept for [World.DeliverLate].
//
// prepare makes a subject. run starts the process with start, and returns when its work has ended.
// The test fails unless the process was killed on both sides of each of the calls, in which "*" stands
// for the subject, and of a store call after each.
func (w *World) CrashEverywhere(calls []string, prepare func() string, run func(subject string, start func(args ...string) *Process)) []Crash {
	w.t.Helper()
	var crashes []Crash
	// Run 0 is spared. It takes the extra messages that a cold store needs, which would upset the count.
	for n := 0; ; n++ {
		wire := &tripwire{world: w, subject: prepare(), left: n, last: "the start", started: make(chan struct{})}
		where := wire.run(run)
		if where != "" {
			crashes = append(crashes, Crash{wire.subject, where})
		} else if n > 0 {
			break
		}
	}
	for _, call := range calls {
		want := []string{"before " + call, "after " + call}
		if !strings.HasPrefix(w.Store, "sqlite:") {
			want = append(want, "before the store call that follows "+call, "after the store call that follows "+call)
		}
		for _, where := range want {
			if !slices.ContainsFunc(crashes, func(c Crash) bool { return c.Where == where }) {
				w.t.Errorf("no process was killed %s: %v", where, crashes)
			}
		}
	}
	w.t.Logf("killed %d processes", len(crashes))
	return crashes
}

// DeliverLate applies the requests that were on their way when their senders were killed.
func (w *World) DeliverLate() {
	w.mu.Lock()
	late := w.late
	w.late = nil
	w.mu.Unlock()
	for _, deliver := range late {
		deliver()
	}
}

// A tripwire lies across all the connections of one process.
type tripwire struct {
	world   *World
	subject string
	started chan struct{}
	victim  *Process

	mu    sync.Mutex
	left  int    // crossings until the kill
	last  string // the latest call to a stand-in
	where string // where the kill was
}

func (t *tripwire) run(scenario func(string, func(...string) *Process)) string {
	w := t.world
	services := httptest.NewServer(t)
	defer services.Close()
	store, err := url.Parse(w.Store)
	if err != nil {
		w.t.Fatal(err)
	}
	if store.Host != "" {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			w.t.Fatal(err)
		}
		defer listener.Close()
		go t.proxy(listener, store.Host)
		store.Host = listener.Addr().String()
	}
	scenario(t.subject, func(args ...string) *Process {
		t.victim = w.start(store.String(), services.URL, append([]string{"-lease", "2s"}, args...))
		close(t.started)
		return t.victim
	})
	t.victim.Kill()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.left = 0
	return t.where
}

// cross counts one crossing, by a call to a stand-in or, if call is empty, to the store. It reports
// whether the process is dead.
func (t *tripwire) cross(side, call string) bool {
	<-t.started
	t.mu.Lock()
	defer t.mu.Unlock()
	if call == "" {
		call = "the store call that follows " + t.last
	} else {
		t.last = call
	}
	if t.left--; t.left == 0 {
		t.where = side + " " + call
		t.victim.Kill()
	}
	return t.where != ""
}

func (t *tripwire) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	w := t.world
	call, apply := r.Method+" "+strings.ReplaceAll(r.URL.Path, t.subject, "*"), w.capture(r)
	if t.cross("before", call) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.late = append(w.late, func() { apply(httptest.NewRecorder()) })
		return
	}
	apply(rw) // a short reply stays in the server's buffer until the handler returns
	if w.AfterCall != nil {
		w.AfterCall(call, t.subject)
	}
	t.cross("after", call)
}

// proxy forwards to the store. Whatever the protocol, bytes that name the subject are a call, and
// the next bytes back are its reply.
func (t *tripwire) proxy(listener net.Listener, addr string) {
	for {
		app, err := listener.Accept()
		if err != nil {
			return
		}
		store, err := net.Dial("tcp", addr)
		if err != nil {
			t.world.t.Error(err)
			return
		}
		var asked atomic.Bool
		go pipe(store, app, func(data []byte) bool {
			if !bytes.Contains(data, []byte(t.subject)) {
				return false
			}
			asked.Store(true)
			return t.cross("before", "")
		})
		go pipe(app, store, func([]byte) bool { return asked.Swap(false) && t.cross("after", "") })
	}
}

func pipe(to io.WriteCloser, from io.Reader, cut func([]byte) bool) {
	defer to.Close()
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		if err != nil || cut(buf[:n]) {
			return
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}
