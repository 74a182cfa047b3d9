package demo

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/retry"
	"github.com/onceward/onceward/retry/retryhttp"
)

// Both clients try as often and as fast.
const (
	attempts = 3
	pause    = 100 * time.Millisecond
)

// direct ignores the environment's proxy. With no connection reused, net/http resends nothing by itself.
var direct = &http.Transport{DisableKeepAlives: true}

func chargeRequest(ctx context.Context, addr, order string) (*http.Request, error) {
	form := url.Values{"order": {order}}.Encode()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+addr+chargesPath, strings.NewReader(form))
	if err == nil {
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	return req, err
}

// payPlainly is the usual retry loop: an error means failure, and failure means try again.
func payPlainly(ctx context.Context, addr, order string) (told string, err error) {
	for range attempts {
		req, err := chargeRequest(ctx, addr, order)
		if err != nil {
			return "", err
		}
		if resp, err := direct.RoundTrip(req); err == nil {
			resp.Body.Close()
			if resp.StatusCode == http.StatusCreated {
				return paid, nil
			}
		}
		time.Sleep(pause)
	}
	return failed, nil
}

// payWithOnceward retries under the order's key, and voids that key if it is left in doubt.
func payWithOnceward(ctx context.Context, addr, order string) (told string, err error) {
	req, err := chargeRequest(ctx, addr, order)
	if err != nil {
		return "", err
	}
	req.Header.Set("Idempotency-Key", order)
	client := http.Client{Transport: &retryhttp.Transport{
		Base:   direct,
		Policy: retry.Policy{MaxAttempts: attempts, Backoff: retry.Constant(pause), Idempotent: true},
		Settle: true,
	}}
	resp, err := client.Do(req)
	if err == nil {
		defer resp.Body.Close()
	}
	switch outcome.Of(retryhttp.Check(resp, err)) {
	case outcome.Succeeded:
		return paid, nil
	case outcome.Failed:
		return failed, nil
	default:
		return unknown, nil
	}
}
