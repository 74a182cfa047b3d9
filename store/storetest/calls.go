package storetest

import (
	"time"

	"github.com/onceward/onceward/idem"
)

func checkAbsent(p *probe) {
	p.absent("Get", p.get("k"))
	p.absent("Swap", p.swap("k", newVersion(), write(idem.Succeeded, "x", 0)))
	p.absent("Delete", p.remove("k", newVersion()))
	p.absent("Get after Swap and Delete", p.get("k"))
	p.lists(idem.Query{}, nil)
}

func checkInsert(p *probe) {
	for _, state := range states {
		id := string(state)
		first := p.put(id, write(state, "first", time.Hour))
		p.same("Get", p.get(id), first)
		p.same("a second Insert", p.insert(id, write(idem.Running, "second", 0)), first)
		p.same("Get after a second Insert", p.get(id), first)
	}
}

func checkSwap(p *probe) {
	held := p.put("k", write(idem.Running, "claim", 0))
	for i, state := range states {
		p.same("Swap from another version", p.swap("k", newVersion(), write(state, "no", time.Minute)), held)
		stale := held.Version
		w := write(state, "as "+string(state), time.Duration(i%2)*time.Hour)
		held = p.wrote("Swap", p.swap("k", stale, w), w)
		p.same("Swap from a past version", p.swap("k", stale, write(state, "no", 0)), held)
		p.same("Get", p.get("k"), held)
	}
}

func checkDelete(p *probe) {
	held := p.put("k", write(idem.Running, "claim", 0))
	other := p.put("other", idem.Write{Version: held.Version, State: idem.Running, Data: []byte("other")})
	p.same("Delete of another version", p.remove("k", newVersion()), held)
	p.same("Get", p.get("k"), held)
	p.absent("Delete", p.remove("k", held.Version))
	p.absent("Get after Delete", p.get("k"))
	p.absent("Swap after Delete", p.swap("k", held.Version, write(idem.Succeeded, "late", 0)))
	p.same("another id with that version", p.get("other"), other)
	again := p.put("k", write(idem.Running, "again", 0))
	p.same("Get after a new Insert", p.get("k"), again)
}

// checkRepeats sends each write again, as a caller does whose reply was lost: at once, and late.
func checkRepeats(p *probe) {
	claim, result := write(idem.Running, "claim", time.Hour), write(idem.Succeeded, "result", time.Hour)
	claimed := p.put("k", claim)
	time.Sleep(2 * time.Millisecond)
	p.same("a repeated Insert", p.wrote("a repeated Insert", p.insert("k", claim), claim), claimed)
	done := p.wrote("Swap", p.swap("k", claim.Version, result), result)
	time.Sleep(2 * time.Millisecond)
	p.same("a repeated Swap", p.wrote("a repeated Swap", p.swap("k", claim.Version, result), result), done)
	p.same("an Insert repeated after a Swap", p.insert("k", claim), done)
	p.same("Get", p.get("k"), done)

	p.absent("Delete", p.remove("k", result.Version))
	p.absent("a repeated Delete", p.remove("k", result.Version))
	next := p.put("k", write(idem.Running, "next claim", 0))
	p.same("a Delete repeated after a new claim", p.remove("k", result.Version), next)
	p.same("a Swap repeated after a new claim", p.swap("k", claim.Version, result), next)
}
