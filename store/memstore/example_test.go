package memstore_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/store/memstore"
)

func ExampleWithMaxKeys() {
	store := memstore.New(memstore.WithMaxKeys(1))
	greet := idem.Op[string, string]{
		Guard: idem.New(store, idem.Options{Logger: slog.New(slog.DiscardHandler)}),
		Name:  "greet",
		Run:   func(_ context.Context, name string) (string, error) { return "hello, " + name, nil },
	}
	ctx := context.Background()

	fmt.Println(greet.Do(ctx, idem.NewKey("first"), "world"))
	_, err := greet.Do(ctx, idem.NewKey("second"), "again")
	fmt.Println(outcome.Of(err), errors.Is(err, memstore.ErrFull))
	fmt.Println(greet.Do(ctx, idem.NewKey("first"), "world"))
	// Output:
	// hello, world <nil>
	// failed true
	// hello, world <nil>
}
