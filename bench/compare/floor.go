package main

import (
	"crypto/sha256"
	"hash/maphash"
	"io"
	"net/http"
	"sync"

	"github.com/onceward/onceward/internal/digest"
	"github.com/onceward/onceward/internal/keyed"
	"github.com/onceward/onceward/outcome/outcomehttp"
)

// A floor is the least that an idempotency middleware can do: read the body, hash it, claim the key
// and keep a copy of the reply. It has no scope, lease or expiry.
type floor struct {
	next http.Handler
	// A full floor adds what Onceward's stored records and protocol require: digests of the canonical JSON
	// and of the credentials, and headers that give the key's status.
	full        bool
	credentials keyed.Credentials
	seed        maphash.Seed
	shards      [256]struct {
		sync.Mutex
		claims map[string]*floorClaim
	}
}

type floorClaim struct {
	request     requestDigests
	status      int // zero while the handler runs
	contentType []string
	reply       []byte
}

type requestDigests struct{ body, owner [sha256.Size]byte }

func newFloor(next http.HandlerFunc) *floor {
	f := &floor{next: next, seed: maphash.MakeSeed()}
	for i := range f.shards {
		f.shards[i].claims = map[string]*floorClaim{}
	}
	return f
}

func newFullFloor(next http.HandlerFunc) *floor {
	f := newFloor(next)
	f.full = true
	f.credentials, _ = keyed.ParseCredentials(nil, http.CanonicalHeaderKey) // the default is valid
	return f
}

func (f *floor) digests(r *http.Request, key string, body []byte) (d requestDigests) {
	if !f.full {
		return requestDigests{body: sha256.Sum256(body)}
	}
	copy(d.body[:], digest.OfJSON(body, nil))
	copy(d.owner[:], f.credentials.Owner(r.Header, r.TLS, key))
	return d
}

var saysSucceeded, saysTrue = []string{string(outcomehttp.Succeeded)}, []string{"true"}

func (f *floor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body := make([]byte, max(r.ContentLength, 0))
	if _, err := io.ReadFull(r.Body, body); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	key := r.Header.Get("Idempotency-Key")
	request := f.digests(r, key, body)
	shard := &f.shards[maphash.String(f.seed, key)%uint64(len(f.shards))]

	shard.Lock()
	claim, taken := shard.claims[key]
	if !taken {
		claim = &floorClaim{request: request}
		shard.claims[key] = claim
	}
	seen := *claim
	shard.Unlock()

	switch {
	case !taken:
		r.Body = &heldBody{body}
		copier := &replyCopier{ResponseWriter: w, full: f.full, status: http.StatusOK}
		f.next.ServeHTTP(copier, r)
		shard.Lock()
		claim.status, claim.contentType, claim.reply = copier.status, copier.contentType, copier.reply
		shard.Unlock()
	case seen.status == 0 || seen.request != request:
		w.WriteHeader(http.StatusConflict)
	default:
		if f.full {
			h := w.Header()
			h["Content-Type"], h[outcomehttp.StatusHeader], h[outcomehttp.ReplayedHeader] = seen.contentType, saysSucceeded, saysTrue
		}
		w.WriteHeader(seen.status)
		w.Write(seen.reply)
	}
}

// A heldBody reports its end with its last bytes, as net/http's does.
type heldBody struct{ rest []byte }

func (*heldBody) Close() error { return nil }

func (b *heldBody) Read(p []byte) (int, error) {
	n := copy(p, b.rest)
	if b.rest = b.rest[n:]; len(b.rest) == 0 {
		return n, io.EOF
	}
	return n, nil
}

type replyCopier struct {
	http.ResponseWriter
	full        bool
	status      int
	contentType []string
	reply       []byte
}

func (c *replyCopier) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c *replyCopier) WriteHeader(status int) {
	if c.status = status; c.full {
		h := c.Header()
		c.contentType, h[outcomehttp.StatusHeader] = h["Content-Type"], saysSucceeded
	}
	c.ResponseWriter.WriteHeader(status)
}

func (c *replyCopier) Write(p []byte) (int, error) {
	c.reply = append(c.reply, p...)
	return c.ResponseWriter.Write(p)
}
