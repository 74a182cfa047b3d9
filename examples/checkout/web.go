package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"

	"github.com/onceward/onceward/examples/internal/rest"
	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
)

const maxForm = 16 << 10

// An order has three addresses. Only one is true at a time, and the others redirect to it.
const (
	atForm       = ""
	atConfirming = "/confirming"
	atDone       = "/done"
)

// Notices appear only on the form, which appears only while no charge exists or is in doubt.
var notices = map[string]string{
	"declined": "Your card was declined, and you have not been charged. Please try another card.",
	"unpaid":   "Your payment did not go through, and you have not been charged. Please try again.",
}

type site struct {
	shop shop
	pay  idem.Op[Payment, Purchase]
}

func (s site) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /static/", static())
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		render(w, http.StatusOK, "home", page{Title: "Good coffee, charged once"})
	})
	mux.HandleFunc("POST /orders", s.startOrder)
	mux.HandleFunc("POST /orders/{id}/pay", s.submit)
	mux.HandleFunc("GET /orders/{id}"+atForm, func(w http.ResponseWriter, r *http.Request) {
		s.show(w, r, atForm, page{Notice: notices[r.FormValue("notice")]})
	})
	mux.HandleFunc("GET /orders/{id}"+atConfirming, s.confirm)
	mux.HandleFunc("GET /orders/{id}"+atDone, func(w http.ResponseWriter, r *http.Request) {
		s.show(w, r, atDone, page{})
	})
	return http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(mux, maxForm))
}

func (s site) startOrder(w http.ResponseWriter, r *http.Request) {
	order, err := s.shop.newOrder(r.Context())
	if err != nil {
		slog.Error("start an order", "err", err)
		render(w, http.StatusServiceUnavailable, "message", page{Title: "The shop is not answering", Notice: "Please try again in a moment."})
		return
	}
	redirect(w, r, order.ID, atForm)
}

// submit pays, and then redirects, so that a refresh posts nothing.
func (s site) submit(w http.ResponseWriter, r *http.Request) {
	// A double click hangs up on the first request. That must not cut its payment short.
	ctx, id := context.WithoutCancel(r.Context()), r.PathValue("id")
	card := Card{r.PostFormValue("number"), r.PostFormValue("expiry"), r.PostFormValue("code")}
	token, err := s.shop.tokenize(ctx, card)
	if err != nil {
		again := page{Card: card, Notice: notices["unpaid"]}
		if typo, ok := errors.AsType[*idem.Error](err); ok && outcome.IsRejected(err) {
			again.Notice, again.Invalid = typo.Message, typo.Code
		}
		s.show(w, r, atForm, again)
		return
	}

	switch _, err := s.pay.Do(ctx, idem.NewKey(id), Payment{Order: id, Token: token}); {
	case err == nil, errors.Is(err, idem.ErrTaken), errors.Is(err, errOrderClosed):
		redirect(w, r, id, atDone)
	case errors.Is(err, errDeclined):
		redirect(w, r, id, atForm+"?notice=declined")
	case outcome.Of(err) == outcome.Failed:
		slog.Warn("payment failed", "order", id, "err", err)
		redirect(w, r, id, atForm+"?notice=unpaid")
	default:
		slog.Warn("payment in doubt", "order", id, "err", err)
		redirect(w, r, id, atConfirming)
	}
}

// confirm tries to settle a payment that is in doubt. The page reloads until that is done.
func (s site) confirm(w http.ResponseWriter, r *http.Request) {
	// Whatever Finish says, show reads it again from the record.
	_, _ = s.pay.Finish(context.WithoutCancel(r.Context()), idem.NewKey(r.PathValue("id")))
	s.show(w, r, atConfirming, page{})
}

// show renders the order as it stands now, after a redirect if the browser is at the wrong address.
func (s site) show(w http.ResponseWriter, r *http.Request, at string, p page) {
	id := r.PathValue("id")
	payment, paymentErr := s.pay.Status(r.Context(), idem.NewKey(id))
	order, orderErr := s.shop.order(r.Context(), id)
	p.OrderID, p.Order, p.Purchase = url.PathEscape(id), order, payment.Value
	if errors.Is(orderErr, rest.ErrNotFound) {
		render(w, http.StatusNotFound, "message", page{Title: "No such order", Notice: "Please check the address."})
		return
	}

	name, status, home := "message", http.StatusOK, atDone
	switch {
	case order.paidByCard(), // even if the receipt is still to be sent
		orderErr == nil && payment.State == idem.Succeeded && !payment.Value.Refunded:
		name, p.Title = "paid", "Payment received"
	case orderErr != nil, paymentErr != nil && payment.State == idem.Unknown:
		slog.Error("read an order", "order", id, "err", errors.Join(paymentErr, orderErr))
		status, home, p.Refresh = http.StatusServiceUnavailable, at, 3
		p.Title, p.Notice = "We cannot check this order just now", "If you have pressed Pay, there is no need to do it again. This page keeps trying."
	case payment.State == idem.Running || payment.State == idem.Unknown:
		name, home, p.Title, p.Refresh = "confirming", atConfirming, "Confirming your payment", 1
	case payment.State == idem.Absent && order.Status == "open":
		name, home, p.Title = "form", atForm, "Pay by card"
		if p.Invalid != "" {
			status = http.StatusUnprocessableEntity
		}
	default:
		p.Title, p.Notice = closedTitles[order.Status], "Your card has not been charged."
		if payment.Value.Refunded {
			p.Notice = "That happened while you were paying, so we have refunded your card in full."
		}
	}

	switch {
	case home == at:
		render(w, status, name, p)
	case home == atForm && at == atConfirming:
		redirect(w, r, id, atForm+"?notice=unpaid")
	default:
		redirect(w, r, id, home)
	}
}

var closedTitles = map[string]string{
	"cancelled": "This order was cancelled",
	"paid":      "This order was paid another way",
	"open":      "This order cannot be paid by card", // an operator has voided its key
}

func redirect(w http.ResponseWriter, r *http.Request, id, at string) {
	http.Redirect(w, r, "/orders/"+url.PathEscape(id)+at, http.StatusSeeOther)
}
