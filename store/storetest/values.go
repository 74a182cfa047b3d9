package storetest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/onceward/onceward/idem"
)

// checkVersions tries neighbours that a float64 or an int32 cannot tell apart.
func checkVersions(p *probe) {
	for _, v := range []idem.Version{1, 1 << 31, 1<<53 + 1, math.MaxInt64} {
		id := fmt.Sprint(v)
		held := p.put(id, idem.Write{Version: v, State: idem.Running, Data: []byte("x")})
		for _, near := range []idem.Version{v ^ 2, v ^ 1<<32, v ^ 1<<62} {
			p.same("Swap from a near version", p.swap(id, near, write(idem.Void, "no", 0)), held)
			p.same("Delete of a near version", p.remove(id, near), held)
		}
		p.absent("Delete", p.remove(id, v))
	}
}

func checkData(p *probe) {
	every := make([]byte, 256)
	for i := range every {
		every[i] = byte(i)
	}
	var held, read []idem.Snapshot
	values := []string{"", "\x00", "a\x00b\x00", "trailing  ", "\xff\xfe", "'\\\"\r\n", "0012", string(every)}
	for i, data := range values {
		held = append(held, p.put(fmt.Sprint(i), write(idem.Succeeded, data, 0)))
		read = append(read, p.get(fmt.Sprint(i)))
	}
	for i := range values {
		w := write(idem.Succeeded, values[len(values)-1-i], 0)
		swapped := p.wrote("Swap", p.swap(fmt.Sprint(i), held[i].Version, w), w)
		p.same("Get after Swap", p.get(fmt.Sprint(i)), swapped)
	}
	// Compared last, to catch a store that reuses the buffers it has handed out.
	for i := range values {
		p.same("Get", read[i], held[i])
	}
	none := p.put("nil", idem.Write{Version: newVersion(), State: idem.Void})
	p.same("Get of nil data", p.get("nil"), none)
}

func checkIDs(p *probe) {
	long := strings.Repeat("x", idem.MaxIDLen-1)
	ids := []string{
		"key", "KEY", "Key", "key ", "key  ", " key", "k ey", "1", "01", "1.0", "1e0", "null", "NULL",
		"a/b", "a%2Fb", "a%2fb", "a//b", "{a}", "{a}b", "{}", "a:b", "open", "'; --", `\\`, `\x41`,
		long, long + "a", long + "A", long + " ",
	}
	for c := ' '; c <= '~'; c++ {
		ids = append(ids, "c"+string(c))
	}
	held := map[string]idem.Snapshot{}
	for _, id := range ids {
		w := write(idem.Running, id, 0)
		held[id] = p.wrote(fmt.Sprintf("Insert of the new id %.20q", id), p.insert(id, w), w)
	}
	p.lists(idem.Query{}, held)
	p.lists(idem.Query{State: idem.Running, Limit: 5}, held)
	for _, id := range ids {
		p.same(fmt.Sprintf("Get %.20q", id), p.get(id), held[id])
		p.absent("Delete", p.remove(id, held[id].Version))
	}
}

// checkLimits uses random bytes, which no store can compress to fit.
func checkLimits(p *probe) {
	noise := make([]byte, idem.MaxRecordSize+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	long := make([]byte, idem.MaxIDLen+1)
	for i := range long {
		long[i] = ' ' + noise[i]%95
	}
	id := string(long[:idem.MaxIDLen])

	held := p.put(id, idem.Write{Version: newVersion(), State: idem.Running, Data: noise[1:]})
	p.same("Insert over the largest record", p.insert(id, write(idem.Running, "no", 0)), held)
	w := idem.Write{Version: newVersion(), State: idem.Succeeded, Data: noise[:idem.MaxRecordSize], TTL: 100 * 365 * 24 * time.Hour}
	held = p.wrote("Swap to the largest record", p.swap(id, held.Version, w), w)
	p.same("Get of the largest record", p.get(id), held)

	// Past a limit a store may refuse or comply. It may not cut anything short.
	w = write(idem.Running, "x", 0)
	if got, err := p.store.Insert(p.ctx, string(long), w); err == nil {
		p.wrote("Insert of an id over the limit", got, w)
	}
	w = idem.Write{Version: newVersion(), State: idem.Running, Data: noise}
	if got, err := p.store.Insert(p.ctx, "over", w); err == nil {
		p.same("Get of a record over the limit", p.get("over"), p.wrote("Insert", got, w))
	} else {
		p.absent("Get of a refused record", p.get("over"))
	}
}
