// Package rest is the examples' JSON client for outside systems. Its errors carry an outcome, and a
// refusal is an [idem.Error], whose code survives being stored and replayed.
package rest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/outcome/outcomehttp"
)

const maxReply = 1 << 20

// ErrNotFound is the refusal of an id that names nothing.
var ErrNotFound = &idem.Error{Code: "not_found", Message: "not found"}

// Once keeps net/http from resending a write behind our back, and marks the transport's errors.
var client = &http.Client{Transport: outcomehttp.Once(nil), Timeout: 30 * time.Second}

// A Client talks to the API at URL.
type Client struct{ URL string }

// Fields is a request's JSON object.
type Fields map[string]any

// Get reads path.
func Get[Out any](ctx context.Context, c Client, path string) (Out, error) {
	return call[Out](ctx, http.MethodGet, c.URL+path, "", nil)
}

// Post writes to path once, under an idempotency key unless key is empty.
func Post[Out any](ctx context.Context, c Client, path, key string, in Fields) (Out, error) {
	body, err := json.Marshal(in)
	if err != nil {
		return *new(Out), outcome.Rejected(err)
	}
	return call[Out](ctx, http.MethodPost, c.URL+path, key, body)
}

// CloseKey learns the fate of the request with the given key, in the form that [idem.Resolve] wants.
// If the request has not arrived, the other side will now refuse it, so "not found" stays true.
// That answer is [idem.ErrRetired], since a rerun needs a new key.
func CloseKey[Out any](ctx context.Context, c Client, key string) (out Out, found bool, err error) {
	first, err := Post[struct {
		Status int
		Body   json.RawMessage
	}](ctx, c, "/keys/"+url.PathEscape(key)+"/close", "", nil)
	switch {
	case err != nil:
		return out, false, outcome.Uncertain(err)
	case first.Status == http.StatusGone:
		return out, false, idem.ErrRetired
	case first.Status == http.StatusOK:
		err = json.Unmarshal(first.Body, &out)
		return out, err == nil, err
	}
	if why := refusal(first.Body); why != nil && outcomehttp.ForCode(first.Status) == outcomehttp.Rejected {
		return out, false, outcome.Settled(why)
	}
	return out, false, fmt.Errorf("the request was answered with status %d, which settles nothing", first.Status)
}

func call[Out any](ctx context.Context, method, url, key string, body []byte) (out Out, err error) {
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return out, outcome.NotApplied(err)
	}
	req.Header.Set("Content-Type", "application/json")
	if key != "" {
		req.Header.Set(outcomehttp.KeyHeader, key)
	}
	resp, err := client.Do(req)
	if err != nil {
		return out, err
	}
	defer resp.Body.Close()
	data, readErr := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err := outcomehttp.Check(resp, nil); err != nil {
		if why := refusal(data); why != nil && outcome.IsRejected(err) {
			return out, outcome.Relayed(outcome.Rejected(why))
		}
		return out, err
	}
	if readErr != nil {
		return out, readErr
	}
	err = json.Unmarshal(data, &out)
	return out, err
}

func refusal(body []byte) *idem.Error {
	var why struct{ Code, Message string }
	if json.Unmarshal(body, &why) != nil || why.Code == "" {
		return nil
	}
	return &idem.Error{Code: why.Code, Message: why.Message}
}
