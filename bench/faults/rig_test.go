//go:build linux

package main

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// counter is an upstream that counts what reaches it.
func counter(t *testing.T) (url string, runs *atomic.Int64) {
	runs = new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		runs.Add(1)
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(http.StatusCreated)
	}))
	t.Cleanup(server.Close)
	return server.URL, runs
}

// An answer is what matters of a response.
type answer struct {
	code            int
	status, problem string
	state           string // from a status route
}

var (
	created       = answer{code: http.StatusCreated, status: "succeeded"}
	patientClient = &http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: 64}}
)

func post(t *testing.T, url, key string, body io.Reader, header ...string) answer {
	t.Helper()
	req, err := http.NewRequest(http.MethodPost, url, body)
	if err != nil {
		t.Error(err)
		return answer{}
	}
	if key != "" {
		req.Header.Set("Idempotency-Key", key)
	}
	for ; len(header) > 0; header = header[2:] {
		req.Header.Set(header[0], header[1])
	}
	resp, err := patientClient.Do(req)
	if err != nil {
		t.Errorf("%.300v", err)
		return answer{}
	}
	defer resp.Body.Close()
	var doc struct{ Type, State string }
	_ = json.NewDecoder(resp.Body).Decode(&doc) // not every body is JSON
	return answer{resp.StatusCode, resp.Header.Get("Idempotency-Status"), strings.TrimPrefix(doc.Type, "urn:onceward:problem:"), doc.State}
}

func void(t *testing.T, url, key string) answer {
	t.Helper()
	return post(t, url+"/_onceward/keys/"+key+"/void", "", nil)
}

func want(t *testing.T, what string, got, want answer) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !ok(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until ", what)
		}
	}
}
