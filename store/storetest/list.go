package storetest

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/onceward/onceward/idem"
)

// walk lists to the end, and calls between, if given, after each page.
func (p *probe) walk(q idem.Query, between func(idem.Page)) map[string]idem.Snapshot {
	p.Helper()
	seen := map[string]idem.Snapshot{}
	for range 10_000 {
		page, err := p.store.List(p.ctx, q)
		if err != nil {
			p.Fatalf("List(%+v): %v", q, err)
		}
		for _, e := range page.Entries {
			seen[e.ID] = p.must(e.Snapshot, nil)
		}
		if between != nil {
			between(page)
		}
		if q.Cursor = page.Next; q.Cursor == "" {
			return seen
		}
	}
	p.Fatalf("List(%+v) does not end", q)
	return nil
}

// lists checks that a walk gives exactly those entries of held that match q.
func (p *probe) lists(q idem.Query, held map[string]idem.Snapshot) {
	p.Helper()
	seen := p.walk(q, nil)
	for id, want := range held {
		if strings.HasPrefix(id, q.Prefix) && (q.State == "" || q.State == want.State) {
			p.same(fmt.Sprintf("List(state %q, prefix %.20q), entry %.20q", q.State, q.Prefix, id), seen[id], want)
			delete(seen, id)
		}
	}
	for id := range seen {
		p.Errorf("List(state %q, prefix %.20q) gave %.20q, which does not match", q.State, q.Prefix, id)
	}
}

// checkListStates moves an entry between each pair of states, which an index must follow.
func checkListStates(p *probe) {
	held := map[string]idem.Snapshot{}
	for _, from := range states {
		for _, to := range states {
			id, w := fmt.Sprint(from, "/", to), write(to, "moved", time.Hour)
			held[id] = p.wrote("Swap", p.swap(id, p.put(id, write(from, "", 0)).Version, w), w)
		}
		p.remove("deleted", p.put("deleted", write(from, "", 0)).Version)
	}
	p.lists(idem.Query{}, held)
	for _, state := range states {
		p.lists(idem.Query{State: state}, held)
		p.lists(idem.Query{State: state, Prefix: "unknown/"}, held)
	}
}

func checkListPrefixes(p *probe) {
	prefixes := []string{"a", "A", "a ", "ab", "a%", "a_", "a*", "a?", "a[", "a[a-c]", `a\`, `a\%`, "a!", "a'", "a.", "a{", "a~", "~", "b"}
	held := map[string]idem.Snapshot{}
	for _, prefix := range prefixes {
		for _, id := range []string{prefix, prefix + "~z"} {
			held[id] = p.put(id, write(idem.Unknown, id, 0))
		}
	}
	for _, prefix := range append(prefixes, "nothing", "%", "*", "_", "?") {
		p.lists(idem.Query{Prefix: prefix}, held)
		p.lists(idem.Query{Prefix: prefix, State: idem.Unknown}, held)
	}
}

// fill inserts some hundreds of entries, half of them running and half succeeded.
func (p *probe) fill() map[string]idem.Snapshot {
	p.Helper()
	p.race(func(i int) (snap idem.Snapshot, err error) {
		for n := 0; n < 20 && err == nil; n++ {
			snap, err = p.store.Insert(p.ctx, fmt.Sprint(n, "/", i), write(states[n%2*2], "x", 0))
		}
		return snap, err
	})
	held := map[string]idem.Snapshot{}
	for i := range racers {
		for n := range 20 {
			id := fmt.Sprint(n, "/", i)
			held[id] = p.get(id)
		}
	}
	return held
}

func checkListPages(p *probe) {
	held := p.fill()
	for _, state := range []idem.State{"", idem.Running, idem.Succeeded} {
		for _, limit := range []int{0, 3, 1000} {
			p.lists(idem.Query{State: state, Limit: limit}, held)
		}
		p.lists(idem.Query{State: state, Prefix: "1", Limit: 1}, held)
		p.walk(idem.Query{State: state, Limit: 10}, func(page idem.Page) {
			if len(page.Entries) > 100 {
				p.Fatalf("a page has %d entries, for a Limit of 10", len(page.Entries))
			}
		})
	}
}

// checkListWhileChanging deletes and rewrites entries as they are listed, as a sweep does.
func checkListWhileChanging(p *probe) {
	held := p.fill()
	for _, state := range []idem.State{idem.Running, ""} {
		want, touched := maps.Clone(held), map[string]bool{}
		seen := p.walk(idem.Query{State: state, Limit: 10}, func(page idem.Page) {
			for i, e := range page.Entries {
				if touched[e.ID] || i%3 == 2 {
					continue
				}
				touched[e.ID] = true
				if i%3 == 0 {
					p.remove(e.ID, e.Version)
					delete(held, e.ID)
				} else {
					p.swap(e.ID, e.Version, write(e.State, "rewritten", 0))
				}
			}
		})
		for id, snap := range want {
			if _, ok := seen[id]; !ok && (state == "" || state == snap.State) {
				p.Fatalf("a walk over state %q missed %q while other entries changed", state, id)
			}
		}
	}
}
