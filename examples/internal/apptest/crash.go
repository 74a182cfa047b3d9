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
// and kills the process one message later than the time before, up to the last.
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
	try := func(lease string, target crossing) *tripwire {
		wire := &tripwire{world: w, subject: prepare(), target: target, last: "the start", started: make(chan struct{})}
		wire.run(lease, run)
		return wire
	}
	// Two runs are spared. The first takes the extra messages that a cold store needs, and the second,
	// with no lease to renew, gives the list of messages.
	try("1h", crossing{})
	var crashes []Crash
	for _, target := range try("1h", crossing{}).crossed {
		wire := try("2s", target)
		// On a slow machine a process can lose its lease, and stop short of the target.
		for n := 1; n < 5 && !wire.killed; n++ {
			wire = try("2s", target)
		}
		switch {
		case wire.killed:
			crashes = append(crashes, Crash{wire.subject, target.where})
		case target.n == 1:
			w.t.Errorf("no process got as far as %v; the last crossed %v", target, wire.crossed)
		default: // the spared run repeated a store call that was slow
			w.t.Logf("no process sent %v", target)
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

// A crossing is the nth of a run's messages with one description. Counting all messages would not do:
// a lease renewal would shift every later kill.
type crossing struct {
	where string
	n     int
}

// A tripwire lies across all the connections of one process.
type tripwire struct {
	world   *World
	subject string
	target  crossing
	started chan struct{}
	victim  *Process

	mu      sync.Mutex
	last    string // the latest call to a stand-in
	crossed []crossing
	killed  bool // at the target
	over    bool
}

func (t *tripwire) run(lease string, scenario func(string, func(...string) *Process)) {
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
		t.victim = w.start(store.String(), services.URL, append([]string{"-lease", lease}, args...))
		close(t.started)
		return t.victim
	})
	t.victim.Kill()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.over = true
}

// cross counts one crossing, by a call to a stand-in or, if call is empty, to the store. It reports
// whether the process is dead.
func (t *tripwire) cross(side, call string) bool {
	<-t.started
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.over || t.killed {
		return true
	}
	if call == "" {
		call = "the store call that follows " + t.last
	} else {
		t.last = call
	}
	here := crossing{side + " " + call, 1}
	for slices.Contains(t.crossed, here) {
		here.n++
	}
	t.crossed = append(t.crossed, here)
	if here == t.target {
		t.killed = true
		t.victim.Kill()
	}
	return t.killed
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
