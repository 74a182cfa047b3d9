package main

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/onceward/onceward/retry"
	"github.com/onceward/onceward/retry/retryhttp"
)

// newModelClient returns an OpenAI client that retries through 429s, 5xx and timeouts.
func newModelClient(baseURL, apiKey string, timeout time.Duration) openai.Client {
	transport := &retryhttp.Transport{
		Policy: retry.Policy{
			// A completion changes nothing but the bill: only a reply that arrives can call a tool.
			Idempotent:     true,
			MaxAttempts:    6,
			AttemptTimeout: timeout,
			Backoff:        retry.Exponential(100*time.Millisecond, 2),
			OnRetry: func(_ context.Context, e retry.Event) {
				slog.Warn("retrying the model", "attempt", e.Attempt, "err", e.Err, "in", e.Delay.Round(time.Millisecond))
			},
		},
		BufferResponse: 4 << 20, // so that a reply which breaks off is retried too
	}
	return openai.NewClient(
		option.WithBaseURL(baseURL),
		option.WithAPIKey(apiKey),
		option.WithHTTPClient(&http.Client{Transport: transport}),
		option.WithMaxRetries(0), // two layers of retries would multiply
	)
}
