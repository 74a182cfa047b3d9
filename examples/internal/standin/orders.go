package standin

import (
	"crypto/rand"
	"net/http"
)

// Orders is a shop's order system. An order is open until it is cancelled or paid, by card or by
// any other means.
func Orders(s *Service) {
	handle(s, "POST /orders", func(b *book, _ *http.Request, _ struct{}) reply {
		id := rand.Text()[:16]
		b.add("ev_", "order", id, "")
		return ok(findOrder(b, id))
	})
	orderRoute(s, "GET /orders/{id}", func(_ *book, o *order, _ string) reply { return ok(o) })
	orderRoute(s, "POST /orders/{id}/cancel", func(b *book, o *order, _ string) reply {
		return o.end(b, "cancelled", "")
	})
	orderRoute(s, "POST /orders/{id}/paid", func(b *book, o *order, payment string) reply {
		return o.end(b, "paid", payment)
	})
}

type order struct {
	ID      string   `json:"id"`
	Status  string   `json:"status"`
	Payment string   `json:"payment"`
	Email   string   `json:"email"`
	Items   []object `json:"items"`
	Cents   int      `json:"cents"`
}

func findOrder(b *book, id string) *order {
	entries := b.about(id)
	if len(entries) == 0 {
		return nil
	}
	o := &order{ID: id, Status: "open", Email: "you@example.com", Cents: 6450, Items: []object{
		{"name": "Stoneware pour-over set", "note": "Moss glaze, two cups", "cents": 4600},
		{"name": "House blend, 500 g", "note": "Whole beans", "cents": 1400},
		{"name": "Paper filters", "note": "Box of 100", "cents": 450},
	}}
	for _, e := range entries {
		if e.Kind == "paid" || e.Kind == "cancelled" {
			o.Status, o.Payment = e.Kind, e.Detail
		}
	}
	return o
}

// end closes an open order. Closing it again in the same way changes nothing.
func (o *order) end(b *book, status, payment string) reply {
	switch {
	case o.Status == "open":
		b.add("ev_", status, o.ID, payment)
	case o.Status != status || o.Payment != payment:
		return refuse(http.StatusUnprocessableEntity, "order_closed", "The order is already "+o.Status+".")
	}
	return ok(findOrder(b, o.ID))
}

func orderRoute(s *Service, pattern string, fn func(b *book, o *order, payment string) reply) {
	handle(s, pattern, func(b *book, r *http.Request, in struct{ Payment string }) reply {
		o := findOrder(b, r.PathValue("id"))
		if o == nil {
			return refuse(http.StatusNotFound, "not_found", "There is no such order.")
		}
		return fn(b, o, in.Payment)
	})
}
