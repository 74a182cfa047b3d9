package outcome_test

import (
	"errors"
	"fmt"
	"io"

	"github.com/onceward/onceward/outcome"
)

func ExampleOf() {
	refused := errors.New("connection refused")
	fmt.Println(outcome.Of(nil))                         // succeeded
	fmt.Println(outcome.Of(io.EOF))                      // unknown
	fmt.Println(outcome.Of(outcome.NotApplied(refused))) // failed
	// Output:
	// succeeded
	// unknown
	// failed
}

func ExampleAdopt() {
	chargeCard := func() error { return nil }
	sendReceipt := func() error { return outcome.Relayed(outcome.NotApplied(errors.New("connection refused"))) }

	run := func() error {
		if err := chargeCard(); err != nil {
			return outcome.Adopt(err) // nothing else has happened, so its failure is ours
		}
		return sendReceipt() // its "not applied" is not ours: the card was charged
	}
	fmt.Println(outcome.Of(outcome.Own(run())))
	// Output: unknown
}
