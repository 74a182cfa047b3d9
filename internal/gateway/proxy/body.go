package proxy

import (
	"bytes"
	"io"
	"net/http"

	"github.com/onceward/onceward/internal/spool"
)

// smallBody is the most that is read before an upstream is chosen. Such a body
// leaves in one write with its header, and can be sent to a second upstream.
const smallBody = 64 << 10

// requestBody gives each attempt a reader of the request's body.
type requestBody struct {
	empty    *emptyBody // set if a write without a body needs one
	small    []byte
	held     *spool.Body // keyed, and so small that the middleware has it in memory
	spooled  *spool.Body // large and keyed: the middleware holds all of it
	streamed bool        // large or of unknown length, and still with the client
	first    []byte      // of a streamed body, what has been read already
}

func (b *requestBody) open(r *http.Request, held *spool.Body) error {
	switch n := r.ContentLength; {
	case n == 0:
	case n > 0 && n < spool.Small && held != nil:
		b.held = held
	case n > 0 && n <= smallBody:
		b.small = make([]byte, n)
		_, err := io.ReadFull(r.Body, b.small)
		if err == nil && held == nil && r.ProtoMajor > 1 {
			// HTTP/2 reports the end, and any trailers, apart from the last byte.
			_, err = io.Copy(io.Discard, r.Body)
		}
		return err
	case held != nil:
		b.spooled = held
	case n > 0 && r.ProtoMajor > 1:
		// The HTTP/2 server hides Expect, and sends 100 Continue at the first read. That must precede any reply.
		b.streamed, b.first = true, make([]byte, 1)
		_, err := io.ReadFull(r.Body, b.first)
		return err
	default:
		b.streamed = true
	}
	return nil
}

// atHand reports whether the client has sent all of the body.
func (b *requestBody) atHand() bool { return !b.streamed }

// repeatable reports whether the body can be sent after an attempt. The
// transport reads none of it until it has a connection.
func (b *requestBody) repeatable(delivered bool) bool { return !b.streamed || !delivered }

func (b *requestBody) reader(r *http.Request, a *attempt) io.ReadCloser {
	switch {
	case b.empty != nil:
		return b.empty
	case b.held != nil:
		return b.held.Open()
	case b.small != nil:
		return io.NopCloser(bytes.NewReader(b.small))
	case b.spooled != nil:
		a.upload = newUpload(b.spooled.Open(), r.ContentLength, a)
	case b.streamed:
		a.upload = newUpload(io.NopCloser(io.MultiReader(bytes.NewReader(b.first), r.Body)), r.ContentLength, a)
	default:
		return nil
	}
	return a.upload
}
