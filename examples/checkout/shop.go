package main

import (
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/onceward/onceward/examples/internal/rest"
)

// Cents is an amount of money.
type Cents int

func (c Cents) String() string { return fmt.Sprintf("$%d.%02d", c/100, c%100) }

// An Order is the order system's view of a basket.
type Order struct {
	ID, Email string
	Status    string // open, paid or cancelled
	Payment   string // what paid it: a charge's id, or something else, such as a gift card
	Cents     Cents
	Items     []struct {
		Name, Note string
		Cents      Cents
	}
}

func (o Order) paidByCard() bool { return strings.HasPrefix(o.Payment, "ch_") }

// A Card is what the customer typed. It goes to the provider and nowhere else.
type Card struct{ Number, Expiry, Code string }

// A Charge is money taken from a card.
type Charge struct{ ID, Order, Last4 string }

// shop is a client for the order system, the payment provider and the mailer.
type shop struct{ api rest.Client }

func (s shop) newOrder(ctx context.Context) (Order, error) {
	return rest.Post[Order](ctx, s.api, "/orders", "", nil)
}

func (s shop) order(ctx context.Context, id string) (Order, error) {
	return rest.Get[Order](ctx, s.api, "/orders/"+url.PathEscape(id))
}

func (s shop) markPaid(ctx context.Context, c Charge) (Order, error) {
	return rest.Post[Order](ctx, s.api, "/orders/"+url.PathEscape(c.Order)+"/paid", "", rest.Fields{"payment": c.ID})
}

func (s shop) tokenize(ctx context.Context, c Card) (string, error) {
	reply, err := rest.Post[struct{ Token string }](ctx, s.api, "/tokens", "",
		rest.Fields{"number": c.Number, "expiry": c.Expiry, "code": c.Code})
	return reply.Token, err
}

func (s shop) charge(ctx context.Context, key string, o Order, token string) (Charge, error) {
	return rest.Post[Charge](ctx, s.api, "/charges", key, rest.Fields{"order": o.ID, "cents": o.Cents, "token": token})
}

func (s shop) refund(ctx context.Context, key string, c Charge) error {
	_, err := rest.Post[struct{}](ctx, s.api, "/refunds", key, rest.Fields{"order": c.Order, "charge": c.ID})
	return err
}

func (s shop) mailReceipt(ctx context.Context, key string, o Order) error {
	text := fmt.Sprintf("Thank you. We received %s (%s).", o.Cents, o.Payment)
	_, err := rest.Post[struct{}](ctx, s.api, "/mail", key, rest.Fields{"to": o.Email, "order": o.ID, "text": text})
	return err
}
