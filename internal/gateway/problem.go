package gateway

import (
	"encoding/json"
	"net/http"

	"github.com/onceward/onceward/idem/idemhttp"
	"github.com/onceward/onceward/outcome/outcomehttp"
)

// refuse answers a request that was sent nowhere through the client's own fault.
func refuse(w http.ResponseWriter, status int, kind, detail string) {
	again := "false"
	if status == http.StatusRequestTimeout {
		again = "true"
	}
	h := w.Header()
	h.Set("Content-Type", "application/problem+json")
	h.Set(outcomehttp.StatusHeader, string(outcomehttp.NotApplied))
	h.Set("X-Should-Retry", again)
	h.Set("Stripe-Should-Retry", again)
	w.WriteHeader(status)
	detail += " This request had no effect."
	_ = json.NewEncoder(w).Encode(struct { // an error means that the client has gone
		idemhttp.Problem
		Error map[string]string `json:"error"` // where SDKs look, as in the middleware's answers
	}{
		idemhttp.Problem{
			Type: "urn:onceward:problem:" + kind, Title: http.StatusText(status),
			Status: status, Detail: detail, Outcome: outcomehttp.NotApplied,
		},
		map[string]string{"type": "onceward_error", "code": kind, "message": detail},
	})
}
