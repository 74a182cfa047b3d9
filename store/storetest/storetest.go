// Package storetest checks that a store keeps the contract of [idem.Store].
//
// A store that passes can be given to a Guard. The suite cannot see whether writes are durable:
// test that by killing the server.
package storetest

import (
	"bytes"
	"context"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/onceward/onceward/idem"
)

// Run runs the suite as subtests of t. It calls open once in each, for an empty store that uses a
// real clock. The subtests run one at a time, and together take a few seconds.
func Run(t *testing.T, open func(*testing.T) idem.Store) {
	t.Helper()
	for _, check := range checks {
		t.Run(check.name, func(t *testing.T) {
			check.run(&probe{reporter: t, ctx: t.Context(), store: open(t)})
		})
	}
}

var checks = []struct {
	name string
	run  func(*probe)
}{
	{"Absent", checkAbsent},
	{"Insert", checkInsert},
	{"Swap", checkSwap},
	{"Delete", checkDelete},
	{"Repeats", checkRepeats},
	{"Versions", checkVersions},
	{"Data", checkData},
	{"IDs", checkIDs},
	{"Limits", checkLimits},
	{"Clock", checkClock},
	{"WrittenRises", checkWrittenRises},
	{"Expiry", checkExpiry},
	{"InsertRace", checkInsertRace},
	{"SwapRace", checkSwapRace},
	{"Churn", checkChurn},
	{"Cancelled", checkCancelled},
	{"CancelledMidCall", checkCancelledMidCall},
	{"ListStates", checkListStates},
	{"ListPrefixes", checkListPrefixes},
	{"ListPages", checkListPages},
	{"ListWhileChanging", checkListWhileChanging},
}

var states = []idem.State{idem.Running, idem.Unknown, idem.Succeeded, idem.Rejected, idem.Void, idem.Absent}

// reporter is the part of testing.T that checks use, so that the suite can itself be tested.
type reporter interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// A probe makes calls that must not fail. Its helpers are for the check's own goroutine.
type probe struct {
	reporter
	ctx   context.Context
	store idem.Store
}

func newVersion() idem.Version { return idem.Version(rand.Int64N(math.MaxInt64) + 1) }

func write(state idem.State, data string, ttl time.Duration) idem.Write {
	return idem.Write{Version: newVersion(), State: state, Data: []byte(data), TTL: ttl}
}

func (p *probe) must(snap idem.Snapshot, err error) idem.Snapshot {
	p.Helper()
	if err != nil {
		p.Fatalf("the store failed: %v", err)
	}
	if snap.Now.IsZero() {
		p.Fatalf("a snapshot came without Now")
	}
	return snap
}

func (p *probe) get(id string) idem.Snapshot {
	p.Helper()
	return p.must(p.store.Get(p.ctx, id))
}

func (p *probe) insert(id string, w idem.Write) idem.Snapshot {
	p.Helper()
	return p.must(p.store.Insert(p.ctx, id, w))
}

func (p *probe) swap(id string, old idem.Version, w idem.Write) idem.Snapshot {
	p.Helper()
	return p.must(p.store.Swap(p.ctx, id, old, w))
}

func (p *probe) remove(id string, old idem.Version) idem.Snapshot {
	p.Helper()
	return p.must(p.store.Delete(p.ctx, id, old))
}

// put inserts a new id and returns what a read of it must give.
func (p *probe) put(id string, w idem.Write) idem.Snapshot {
	p.Helper()
	return p.wrote("Insert of a new id", p.insert(id, w), w)
}

// wrote checks the answer to a write that must take effect, and fills in its Data.
func (p *probe) wrote(what string, got idem.Snapshot, w idem.Write) idem.Snapshot {
	p.Helper()
	switch {
	case got.Version != w.Version || got.State != w.State:
		p.Fatalf("%s: got version %d, %q; want the write's %d, %q", what, got.Version, got.State, w.Version, w.State)
	case len(got.Data) > 0 && !bytes.Equal(got.Data, w.Data):
		p.Fatalf("%s: got other data than was written", what)
	case got.Written.IsZero() || got.Now.Sub(got.Written) < -time.Millisecond:
		p.Fatalf("%s: Written is %v at %v", what, got.Written, got.Now)
	case w.TTL == 0 && !got.Expires.IsZero():
		p.Fatalf("%s: an entry with no TTL expires at %v", what, got.Expires)
	case w.TTL != 0 && (got.Expires.Sub(got.Written)-w.TTL).Abs() > 50*time.Millisecond:
		p.Fatalf("%s: written at %v with TTL %v, but expires at %v", what, got.Written, w.TTL, got.Expires)
	}
	got.Data = w.Data
	return got
}

func (p *probe) same(what string, got, want idem.Snapshot) {
	p.Helper()
	switch {
	case got.Version != want.Version || got.State != want.State:
		p.Fatalf("%s: got version %d, %q; want %d, %q", what, got.Version, got.State, want.Version, want.State)
	case !bytes.Equal(got.Data, want.Data):
		p.Fatalf("%s: got %d bytes %.40q; want %d bytes %.40q", what, len(got.Data), got.Data, len(want.Data), want.Data)
	case !got.Written.Equal(want.Written) || !got.Expires.Equal(want.Expires):
		p.Fatalf("%s: got Written %v, Expires %v; want %v, %v", what, got.Written, got.Expires, want.Written, want.Expires)
	}
}

func (p *probe) absent(what string, got idem.Snapshot) {
	p.Helper()
	p.same(what+" (should be absent)", got, idem.Snapshot{})
}
