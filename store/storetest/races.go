package storetest

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onceward/onceward/idem"
)

const racers = 16

// race calls f from several goroutines at once, and returns their snapshots.
func (p *probe) race(f func(i int) (idem.Snapshot, error)) []idem.Snapshot {
	p.Helper()
	snaps, errs := make([]idem.Snapshot, racers), make([]error, racers)
	start := make(chan struct{})
	var wg sync.WaitGroup
	for i := range racers {
		wg.Go(func() {
			<-start
			snaps[i], errs[i] = f(i)
		})
	}
	close(start)
	wg.Wait()
	for _, err := range errs {
		if err != nil {
			p.Fatalf("in a race, which is no error to lose: %v", err)
		}
	}
	return snaps
}

// oneWins races writes to id. One must win, and all the others must be shown the winner's entry.
func (p *probe) oneWins(id string, try func(idem.Write) (idem.Snapshot, error)) idem.Snapshot {
	p.Helper()
	writes := make([]idem.Write, racers)
	for i := range writes {
		writes[i] = write(idem.Running, fmt.Sprint("racer ", i), 0)
	}
	snaps := p.race(func(i int) (idem.Snapshot, error) { return try(writes[i]) })
	held, winners := p.get(id), 0
	for i, snap := range snaps {
		if snap.Version == writes[i].Version {
			winners++
			snap = p.wrote("the winner", snap, writes[i])
		}
		p.same("a racer's answer, beside what the store now holds", snap, held)
	}
	if winners != 1 {
		p.Fatalf("%d racers won; want 1", winners)
	}
	return held
}

func checkInsertRace(p *probe) {
	for round := range 20 {
		id := fmt.Sprint("k", round)
		if round%2 == 1 { // replacing an expired entry is often another path
			old := p.put(id, write(idem.Succeeded, "expired", time.Millisecond))
			for n := 0; n < 1000 && !p.get("clock").Now.After(old.Expires.Add(2*time.Millisecond)); n++ {
				time.Sleep(2 * time.Millisecond)
			}
		}
		p.oneWins(id, func(w idem.Write) (idem.Snapshot, error) { return p.store.Insert(p.ctx, id, w) })
	}
}

func checkSwapRace(p *probe) {
	held := p.put("k", write(idem.Running, "", 0))
	for range 20 {
		held = p.oneWins("k", func(w idem.Write) (idem.Snapshot, error) { return p.store.Swap(p.ctx, "k", held.Version, w) })
	}
}

// checkChurn uses two ids as locks, so that Inserts keep meeting Deletes.
func checkChurn(p *probe) {
	var holders, fences [2]atomic.Int64
	p.race(func(i int) (snap idem.Snapshot, err error) {
		for round := range 25 {
			n := (i + round) % 2
			id, w := fmt.Sprint("lock", n), write(idem.Running, "held", 0)
			if snap, err = p.store.Insert(p.ctx, id, w); err != nil {
				return snap, err
			}
			if snap.Version == 0 {
				p.Errorf("Insert neither wrote nor returned an entry")
			}
			if snap.Version != w.Version {
				continue
			}
			if holders[n].Add(1) != 1 {
				p.Errorf("two Inserts hold %s at once", id)
			}
			if fence := snap.Written.UnixMicro(); fences[n].Swap(fence) >= fence {
				p.Errorf("Written did not rise from one holder of %s to the next", id)
			}
			if snap, err = p.store.Get(p.ctx, id); err == nil && snap.Version != w.Version {
				p.Errorf("the holder of %s read version %d; want its own, %d", id, snap.Version, w.Version)
			}
			holders[n].Add(-1)
			if err == nil {
				snap, err = p.store.Delete(p.ctx, id, w.Version)
			}
			if err != nil {
				return snap, err
			}
		}
		return snap, nil
	})
}
