package proxy

import (
	"maps"
	"net/http"
	"sync"

	"golang.org/x/net/http/httpguts"
)

// An interim sends a client its 1xx replies, until the final one is due.
type interim struct {
	client http.ResponseWriter

	mu       sync.Mutex // the transport calls from its own goroutines
	waits    bool       // the client holds its body back for a 100 Continue
	answered bool
}

// expectsContinue reports whether a request's body waits to be asked for.
func expectsContinue(r *http.Request) bool {
	return httpguts.HeaderValuesContainsToken(r.Header["Expect"], "100-continue")
}

// askForBody sends 100 Continue, once, to a client that waits for it. net/http would do so at the first
// read of the body, but not if the final reply got ahead of that read, and the client would wait for ever.
func (i *interim) askForBody() {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.waits {
		i.waits = false
		i.write(http.StatusContinue, nil)
	}
}

// pass relays any other 1xx reply.
func (i *interim) pass(status int, header http.Header) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.write(status, header)
}

func (i *interim) write(status int, header http.Header) {
	if i.answered {
		return
	}
	h := i.client.Header()
	before := maps.Clone(h)
	clear(h)
	copyReplyHeader(h, header)
	i.client.WriteHeader(status)
	clear(h)
	maps.Copy(h, before)
}

// end leaves the client's ResponseWriter to the final reply.
func (i *interim) end() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.answered = true
}
