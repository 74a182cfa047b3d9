package main

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/outcome/outcomehttp"
)

// A Payout is the work that one message asks for.
type Payout struct {
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
}

type bank struct {
	url string
	log *slog.Logger
}

// once sends a request one time, follows no redirect, and marks what its errors prove.
var once = outcomehttp.Once(http.DefaultTransport)

func (b bank) pay(ctx context.Context, p Payout) (struct{}, error) {
	if b.url == "" {
		b.log.InfoContext(ctx, "paid", "account", p.Account, "cents", p.Cents)
		return struct{}{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	body, err := json.Marshal(p)
	if err != nil {
		return struct{}{}, outcome.Rejected(err)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, b.url, bytes.NewReader(body))
	if err != nil {
		return struct{}{}, outcome.NotApplied(err)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set(outcomehttp.KeyHeader, idem.DownstreamKey(ctx)) // to find it at the bank, if it ends unknown
	resp, err := once.RoundTrip(req)
	if err == nil {
		resp.Body.Close()
	}
	// This request is the function's only effect, so its outcome is the payout's.
	return struct{}{}, outcome.Adopt(outcomehttp.Check(resp, err))
}
