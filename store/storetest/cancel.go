package storetest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
)

func checkCancelled(p *probe) {
	held := p.put("k", write(idem.Running, "x", 0))
	ctx, cancel := context.WithCancel(p.ctx)
	cancel()
	errs := map[string]error{}
	_, errs["Insert"] = p.store.Insert(ctx, "new", write(idem.Running, "no", 0))
	_, errs["Get"] = p.store.Get(ctx, "k")
	_, errs["Swap"] = p.store.Swap(ctx, "k", held.Version, write(idem.Succeeded, "no", 0))
	_, errs["Delete"] = p.store.Delete(ctx, "k", held.Version)
	_, errs["List"] = p.store.List(ctx, idem.Query{})
	for what, err := range errs {
		if !errors.Is(err, context.Canceled) {
			p.Errorf("%s with a cancelled context: got %v; want context.Canceled", what, err)
		}
	}
	p.lists(idem.Query{}, map[string]idem.Snapshot{"k": held})
}

// checkCancelledMidCall ends contexts at many moments. A call may then go either way, but what it
// says must be true, and it must not take down the calls that it was batched with.
func checkCancelledMidCall(p *probe) {
	const rounds = 12
	var errs [racers][rounds]error
	id := func(i, round int) string { return fmt.Sprint(i, "/", round) }
	p.race(func(i int) (snap idem.Snapshot, _ error) {
		for round := range rounds {
			ctx, cancel := p.ctx, func() {}
			if i%4 != 0 {
				ctx, cancel = context.WithTimeout(ctx, time.Duration(i)*time.Microsecond<<round)
			}
			_, errs[i][round] = p.store.Insert(ctx, id(i, round), write(idem.Running, "x", 0))
			cancel()
			if i%4 == 0 && errs[i][round] != nil {
				return snap, fmt.Errorf("a call failed when only others were cancelled: %w", errs[i][round])
			}
		}
		return snap, nil
	})
	for i := range racers {
		for round, err := range errs[i] {
			switch present := p.get(id(i, round)).Version != 0; {
			case err == nil && !present:
				p.Errorf("an Insert succeeded and left nothing")
			case outcome.Of(err) == outcome.Failed && present:
				p.Errorf("an Insert took effect, but its error says that it did not: %v", err)
			}
		}
	}
}
