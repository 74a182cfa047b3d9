package demo

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"
)

// A fate is what the network does with a request.
type fate int

const (
	deliver    fate = iota
	loseReply       // deliver it, then drop the connection
	delay           // drop the connection, and deliver it once the client has given up
	killWorker      // deliver it, and kill the worker between the charge and the reply
)

// A network is the proxy between one order's client and the shop's worker.
type network struct {
	ctx   context.Context
	shop  *shop
	order string
	fault func(charge int) fate

	mu      sync.Mutex
	charges int
	delayed []*http.Request
	err     error // the first failure that no scenario asked for
}

func (n *network) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	req, err := http.NewRequestWithContext(n.ctx, r.Method, r.URL.String(), bytes.NewReader(body))
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	req.Header = r.Header.Clone()

	switch n.fateOf(req) {
	case deliver:
		if n.note(n.forward(req, w)) {
			return
		}
	case loseReply:
		n.note(n.forward(req, nil))
	case killWorker:
		n.note(n.kill(req))
	}
	panic(http.ErrAbortHandler) // closes the connection, with no reply
}

func (n *network) fateOf(req *http.Request) fate {
	n.mu.Lock()
	defer n.mu.Unlock()
	charge := 0
	if req.URL.Path == chargesPath {
		n.charges++
		charge = n.charges
	}
	f := n.fault(charge)
	if f == delay {
		n.delayed = append(n.delayed, req)
	}
	return f
}

// note keeps err, and reports whether it is nil.
func (n *network) note(err error) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.err == nil {
		n.err = err
	}
	return err == nil
}

// forward sends req to the worker, and its reply to w unless that is nil.
func (n *network) forward(req *http.Request, w http.ResponseWriter) error {
	req.URL.Scheme, req.URL.Host = "http", n.shop.worker.Load().addr
	resp, err := direct.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && w != nil {
		maps.Copy(w.Header(), resp.Header)
		w.WriteHeader(resp.StatusCode)
		w.Write(body)
	}
	return err
}

// kill waits for req's charge to reach the ledger, kills the worker, and starts another.
func (n *network) kill(req *http.Request) error {
	req.Header.Set(stallHeader, "true")
	ended := make(chan error, 1)
	go func() { ended <- n.forward(req, nil) }()
	for {
		charges, err := n.shop.ledger.count(n.order)
		if err != nil {
			return err
		}
		if charges > 0 {
			n.shop.worker.Load().kill()
			return n.shop.start(n.ctx)
		}
		select {
		case err := <-ended:
			return errors.Join(errors.New("the worker did not charge"), err)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// flush delivers the delayed requests, and returns the network's first unplanned failure.
func (n *network) flush() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, req := range n.delayed {
		if n.err == nil {
			n.err = n.forward(req, nil)
		}
	}
	return n.err
}
