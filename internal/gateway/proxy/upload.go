package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onceward/onceward/internal/verdict"
)

// continueTimeout is how long a body waits for the upstream's 100 Continue.
const continueTimeout = time.Second

// upload is a body that is large or still arriving, and so goes out while the reply comes in.
// It keeps time spent waiting for the client off the upstream's clock.
type upload struct {
	from    io.ReadCloser
	length  int64 // or -1
	watch   *watchdog
	client  *interim
	wanted  chan bool // if set, whether the upstream wants the body that was announced with Expect
	read    atomic.Int64
	allRead atomic.Bool
	failed  atomic.Bool // reading it did

	waited sync.Once
	ended  sync.Once
	done   chan struct{}
	err    error // why not all of it was sent; valid once done is closed
}

func newUpload(from io.ReadCloser, length int64, a *attempt) *upload {
	return &upload{from: from, length: length, watch: &a.watch, client: &a.request.interim, done: make(chan struct{})}
}

var errNotWanted = errors.New("the upstream did not ask for the body")

func (u *upload) Read(p []byte) (int, error) {
	if !u.mayStart() {
		return 0, errNotWanted
	}
	u.watch.pause()
	defer u.watch.resume()
	u.client.askForBody()
	n, err := u.from.Read(p)
	if u.read.Add(int64(n)) == u.length || err == io.EOF {
		u.allRead.Store(true)
	}
	if err != nil && err != io.EOF {
		u.failed.Store(true)
	}
	return n, err
}

func (u *upload) Close() error {
	if u.read.Load() == 0 && !u.allRead.Load() {
		u.finish(errNotWanted) // HTTP/2 reports no other end of an upload that never began
	}
	return u.from.Close()
}

// holdForContinue makes the first Read wait for a reply, as Expect: 100-continue asks.
func (u *upload) holdForContinue() { u.wanted = make(chan bool, 1) }

func (u *upload) replied(status int) {
	if status == http.StatusContinue || status >= http.StatusOK {
		select {
		case u.wanted <- status < http.StatusMultipleChoices:
		default:
		}
	}
}

func (u *upload) mayStart() bool {
	wanted := true
	if u.wanted != nil {
		u.waited.Do(func() {
			select {
			case wanted = <-u.wanted:
			case <-time.After(continueTimeout):
			}
		})
	}
	return wanted
}

// finish records that the last byte has been written, or why it will not be.
func (u *upload) finish(err error) {
	u.ended.Do(func() {
		u.err = err
		close(u.done)
	})
}

// finishUpload sends the rest of the body after a success that came early, since the upstream may
// go on reading. The error says that a keyed request's body was cut short, so it may not have succeeded.
func (a *attempt) finishUpload(c *request) error {
	maySucceed := a.verdict.Status == verdict.Succeeded || a.needsBody && a.reply.StatusCode < http.StatusBadRequest
	if a.upload == nil || !maySucceed || c.body.streamed && rpcStream(c.in.Header) {
		return nil
	}
	a.watch.wait(c.timeout)
	defer a.watch.wait(0)
	var err error
	select {
	case <-a.upload.done:
		err = a.upload.err
	case <-a.watch.Done():
		err = context.Cause(&a.watch)
	}
	if err == nil || !c.keyed { // without a key, the reply is the upstream's own claim
		return nil
	}
	return fmt.Errorf("the upstream answered %d without taking all of the request's body: %w", a.reply.StatusCode, err)
}

// rpcStream reports whether a request is a gRPC or Connect stream, which ends when its server says so.
func rpcStream(h http.Header) bool {
	media := h.Get("Content-Type")
	return strings.HasPrefix(media, "application/grpc") || strings.HasPrefix(media, "application/connect+")
}
