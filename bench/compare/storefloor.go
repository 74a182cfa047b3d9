package main

import (
	"context"
	"encoding/json"
	"math"
	"math/rand/v2"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/internal/digest"
)

// withoutGuard makes the plain side a store's floor: the input's fingerprint and the store's own two writes,
// with no record, lease or waiting. No change to the Guard can make a call on that store cheaper.
func withoutGuard(open func() (*database, error)) func() (*database, error) {
	return func() (*database, error) {
		db, err := open()
		if err != nil {
			return nil, err
		}
		db.plain = func(ctx context.Context, key string, o order) (order, error) {
			input, _ := json.Marshal(o)
			claim := idem.Write{Version: 1 + rand.N[idem.Version](math.MaxInt64-1), State: idem.Running, Data: digest.OfJSON(input, nil)}
			return byHand(
				func(ctx context.Context, key string) (bool, error) {
					snap, err := db.store.Insert(ctx, key, claim)
					return snap.Version == claim.Version, err
				},
				func(ctx context.Context, key string, reply []byte) (bool, error) {
					result := idem.Write{Version: claim.Version + 1, State: idem.Succeeded, Data: reply, TTL: retention}
					snap, err := db.store.Swap(ctx, key, claim.Version, result)
					return snap.Version == result.Version, err
				})(ctx, key, o)
		}
		return db, nil
	}
}
