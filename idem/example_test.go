package idem_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/store/memstore"
)

type Request struct{ Title string }

type Ticket struct{ Number int }

var quiet = idem.Options{Logger: slog.New(slog.DiscardHandler)}

func Example() {
	ctx, userID, requestID, request := context.Background(), "user-7", "req-1", Request{"Printer on fire"}
	opened := 0
	create := func(context.Context, Request) (Ticket, error) {
		opened++
		return Ticket{Number: 100 + opened}, nil
	}

	guard := idem.New(memstore.New(), idem.Options{})
	createTicket := idem.Op[Request, Ticket]{Guard: guard, Name: "create_ticket", Run: create}
	ticket, err := createTicket.Do(ctx, idem.NewKey(userID, requestID), request)
	fmt.Println(ticket.Number, err)

	again, err := createTicket.Call(ctx, idem.NewKey(userID, requestID), request)
	fmt.Println(again.Value.Number, again.Replayed, err)

	_, err = createTicket.Do(ctx, idem.NewKey(userID, requestID), Request{"Something else"})
	fmt.Println(errors.Is(err, idem.ErrMismatch), "tickets opened:", opened)
	// Output:
	// 101 <nil>
	// 101 true <nil>
	// true tickets opened: 1
}

func ExampleError() {
	errDeclined := &idem.Error{Code: "declined", Message: "the card was declined"}
	charge := idem.Op[int, string]{
		Guard: idem.New(memstore.New(), quiet),
		Name:  "charge",
		Run: func(context.Context, int) (string, error) {
			return "", outcome.Rejected(errDeclined)
		},
	}
	for range 2 {
		res, err := charge.Call(context.Background(), idem.NewKey("req-1"), 450)
		fmt.Println(res.Replayed, errors.Is(err, errDeclined), outcome.Of(err))
	}
	// Output:
	// false true failed
	// true true failed
}

// tracker opens a ticket and then loses its reply.
type tracker map[string]Ticket

func (t tracker) Open(reference string, _ Request) (Ticket, error) {
	t[reference] = Ticket{Number: 101 + len(t)}
	return Ticket{}, io.ErrUnexpectedEOF
}

func (t tracker) Find(reference string) (Ticket, bool, error) {
	ticket, found := t[reference]
	return ticket, found, nil
}

func ExampleResolve() {
	guard, tickets := idem.New(memstore.New(), quiet), tracker{}
	const settleTime = 0 // in real use, longer than a request can be delayed

	createTicket := idem.Op[Request, Ticket]{
		Guard: guard,
		Name:  "create_ticket",
		Run: func(ctx context.Context, r Request) (Ticket, error) {
			return tickets.Open(idem.DownstreamKey(ctx), r)
		},
		Recover: idem.Resolve(settleTime, func(ctx context.Context, _ idem.Doubt[Request]) (Ticket, bool, error) {
			return tickets.Find(idem.DownstreamKey(ctx))
		}),
		KeepInput: true, // lets Sweep do it when the caller never comes back
	}

	ctx, key := context.Background(), idem.NewKey("req-1")
	_, err := createTicket.Do(ctx, key, Request{"Printer on fire"})
	fmt.Println(outcome.Of(err))
	fmt.Println(createTicket.Sweep(ctx))
	ticket, err := createTicket.Do(ctx, key, Request{"Printer on fire"})
	fmt.Println(ticket.Number, err, "tickets opened:", len(tickets))
	// Output:
	// unknown
	// 1 <nil>
	// 101 <nil> tickets opened: 1
}

func ExampleStep() {
	guard, mailIsUp := idem.New(memstore.New(), quiet), false
	chargeCard := func(_ context.Context, order string) (string, error) {
		fmt.Println("charged for", order)
		return "ch_1", nil
	}
	sendReceipt := func(_ context.Context, chargeID string) (struct{}, error) {
		if !mailIsUp {
			return struct{}{}, outcome.NotApplied(errors.New("connection refused"))
		}
		fmt.Println("mailed a receipt for", chargeID)
		return struct{}{}, nil
	}

	charge := idem.Step[string, string]{Name: "charge", Run: chargeCard, Recover: idem.Rerun(23 * time.Hour)}
	receipt := idem.Step[string, struct{}]{Name: "receipt", Run: sendReceipt}
	pay := idem.Op[string, string]{
		Guard:   guard,
		Name:    "pay",
		Recover: idem.Resume(),
		Run: func(ctx context.Context, order string) (string, error) {
			chargeID, err := charge.Do(ctx, order)
			if err != nil {
				return "", err
			}
			_, err = receipt.Do(ctx, chargeID)
			return chargeID, err
		},
	}

	_, err := pay.Do(context.Background(), idem.NewKey("order-42"), "order-42")
	fmt.Println(outcome.Of(err))
	mailIsUp = true
	fmt.Println(pay.Do(context.Background(), idem.NewKey("order-42"), "order-42"))
	// Output:
	// charged for order-42
	// unknown
	// mailed a receipt for ch_1
	// ch_1 <nil>
}

func ExampleOp_Release() {
	ctx, guard := context.Background(), idem.New(memstore.New(), quiet)
	assign := func(_ context.Context, technician string) (string, error) { return technician, nil }

	claim := idem.Op[string, string]{Guard: guard, Name: "claim", Business: true, Run: assign}
	order := idem.NewKey("work-order", "42")
	won, _ := claim.Call(ctx, order, "tech-1")
	if holder, err := claim.Do(ctx, order, "tech-2"); errors.Is(err, idem.ErrTaken) {
		fmt.Println("taken by", holder)
	}
	err := claim.Release(ctx, order, won.Generation)
	fmt.Println(err)

	fmt.Println(claim.Do(ctx, order, "tech-2"))
	fmt.Println(errors.Is(claim.Release(ctx, order, won.Generation), idem.ErrNotHeld))
	// Output:
	// taken by tech-1
	// <nil>
	// tech-2 <nil>
	// true
}

func ExampleOp_Void() {
	ctx, key := context.Background(), idem.NewKey("req-1")
	charge := idem.Op[int, string]{
		Guard: idem.New(memstore.New(), quiet),
		Name:  "charge",
		Run:   func(context.Context, int) (string, error) { return "ch_1", nil },
	}
	fmt.Println(charge.Void(ctx, key))
	_, err := charge.Do(ctx, key, 450) // the request arrives late
	fmt.Println(errors.Is(err, idem.ErrVoid))
	// Output:
	// void <nil>
	// true
}

func ExampleGuard_Lock() {
	ctx, guard := context.Background(), idem.New(memstore.New(), quiet)
	var highest int64
	rebuild := func(_ context.Context, fence int64) error {
		fmt.Println("fence rose:", fence > highest)
		highest = fence
		return nil
	}
	for range 2 {
		err := guard.Lock(ctx, "rebuild", idem.NewKey("search-index"), func(ctx context.Context, fence int64) error {
			return rebuild(ctx, fence)
		})
		fmt.Println(err)
	}
	// Output:
	// fence rose: true
	// <nil>
	// fence rose: true
	// <nil>
}
