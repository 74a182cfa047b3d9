package idemtest_test

import (
	"context"
	"fmt"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/idem/idemtest"
	"github.com/onceward/onceward/outcome"
)

// A ledger counts the charges made under each downstream key.
type ledger map[string]int

func newCharge(guard *idem.Guard, charges ledger) idem.Op[int, string] {
	return idem.Op[int, string]{
		Guard: guard,
		Name:  "charge",
		Run: func(ctx context.Context, _ int) (string, error) {
			charges[idem.DownstreamKey(ctx)]++
			return "paid", nil
		},
		Recover: idem.Resolve(time.Minute, func(ctx context.Context, _ idem.Doubt[int]) (string, bool, error) {
			return "paid", charges[idem.DownstreamKey(ctx)] > 0, nil
		}),
	}
}

func (l ledger) total() (n int) {
	for _, count := range l {
		n += count
	}
	return n
}

func ExampleProcess_CrashAt() {
	ctx, key := context.Background(), idem.NewKey("req-1")
	for point, crashed := 1, true; crashed; point++ {
		rig, charges := idemtest.New(), ledger{}
		first := rig.Start(idem.Options{})
		first.CrashAt(point)
		crashed = first.Run(func() { _, _ = newCharge(first.Guard, charges).Do(ctx, key, 450) })

		rig.Advance(time.Hour)
		second := rig.Start(idem.Options{})
		result, err := newCharge(second.Guard, charges).Do(ctx, key, 450)
		fmt.Println(crashed, result, err, charges.total())
		rig.Close()
	}
	// Output:
	// true paid <nil> 1
	// true paid <nil> 1
	// true paid <nil> 1
	// true paid <nil> 1
	// false paid <nil> 1
}

func ExampleLoseReply() {
	ctx, key := context.Background(), idem.NewKey("req-1")
	rig, charges := idemtest.New(), ledger{}
	defer rig.Close()
	charge := newCharge(rig.Start(idem.Options{}).Guard, charges)
	charge.Run = idemtest.LoseReply(charge.Run)

	_, err := charge.Do(ctx, key, 450)
	fmt.Println(outcome.Of(err))
	rig.Advance(time.Minute + time.Second)
	result, err := charge.Do(ctx, key, 450)
	fmt.Println(result, err, charges.total())
	// Output:
	// unknown
	// paid <nil> 1
}
