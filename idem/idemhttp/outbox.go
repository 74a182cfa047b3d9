package idemhttp

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"
)

const (
	// maxBacklog is how far a handler may run ahead of its client, on disk.
	maxBacklog = 256 << 20
	// stallLimit is how long a handler that is that far ahead waits for a client that reads nothing.
	stallLimit = 10 * time.Second
)

var errBacklog = fmt.Errorf("the reply is over the %d MiB that can wait for its record", maxBacklog>>20)

// An outbox stands between a handler and its client, so that the client cannot hold up the work.
// Bytes queue in memory and then on disk, and once started a goroutine of its own sends them.
type outbox struct {
	dir   string
	limit int64

	mu         sync.Mutex
	mem        []byte // older than anything in file
	file       *spoolFile
	read, end  int64 // the part of file that is still to send
	flush      bool
	closed     bool
	gone       bool // the client will get no more
	wake, room chan struct{}
	done       chan struct{} // nil until started
}

func newOutbox(dir string, limit int64) *outbox {
	return &outbox{dir: dir, limit: limit, wake: make(chan struct{}, 1), room: make(chan struct{}, 1)}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// write queues p. It fails only before start, when there is no room and nobody to make any.
func (o *outbox) write(p []byte) error {
	for {
		err := o.put(p)
		if err == nil || o.done == nil {
			return err
		}
		select {
		case <-o.room:
		case <-time.After(stallLimit):
			o.drop()
		}
	}
}

func (o *outbox) put(p []byte) (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	defer signal(o.wake)
	empty := o.end == 0 && len(o.mem) == 0
	switch {
	case o.gone:
		return nil
	case o.end == 0 && len(o.mem)+len(p) <= memoryLimit:
		o.mem = append(o.mem, p...)
		return nil
	case o.end+int64(len(p)) > o.limit:
		err = errBacklog
	case o.file == nil:
		o.file, err = newSpoolFile(o.dir)
	}
	if err == nil {
		if _, err = o.file.WriteAt(p, o.end); err == nil {
			o.end += int64(len(p))
		}
	}
	if err != nil && empty && o.done != nil {
		o.mem, err = append(o.mem, p...), nil // with no disk, go at the client's pace
	}
	return err
}

func (o *outbox) requestFlush() {
	o.mu.Lock()
	o.flush = true
	o.mu.Unlock()
	signal(o.wake)
}

func (o *outbox) drop() {
	o.mu.Lock()
	o.gone = true
	o.mu.Unlock()
	signal(o.room)
	signal(o.wake)
}

// start hands w to the outbox until finish returns.
func (o *outbox) start(w http.ResponseWriter) {
	o.done = make(chan struct{})
	go func() {
		defer close(o.done)
		sent := false
		defer func() {
			// An outer writer's panic would end the process from here. It aborts the reply instead.
			if recover() != nil || !sent {
				o.drop()
			}
		}()
		sent = o.pump(w) == nil
	}()
}

func (o *outbox) pump(w http.ResponseWriter) error {
	var chunk []byte
	for {
		var flush, last bool
		var err error
		if chunk, flush, last, err = o.take(chunk[:0]); err != nil {
			return err
		}
		if len(chunk) > 0 {
			if _, err := w.Write(chunk); err != nil {
				return err
			}
			signal(o.room)
		}
		if flush {
			if err := http.NewResponseController(w).Flush(); err != nil && !errors.Is(err, http.ErrNotSupported) {
				return err
			}
		}
		if last {
			return nil
		}
		if len(chunk) == 0 {
			<-o.wake
		}
	}
}

// take removes the oldest bytes. flush and last are reported only once nothing else is queued.
func (o *outbox) take(spare []byte) (chunk []byte, flush, last bool, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.gone:
		return nil, false, false, http.ErrAbortHandler
	case len(o.mem) > 0 || o.end == 0:
		chunk, o.mem = o.mem, spare
	default:
		chunk = append(spare, make([]byte, min(o.end-o.read, 64<<10))...)
		if _, err := o.file.ReadAt(chunk, o.read); err != nil {
			return nil, false, false, err
		}
		if o.read += int64(len(chunk)); o.read == o.end {
			o.read, o.end = 0, 0
		}
	}
	if o.end == 0 {
		flush, last, o.flush = o.flush, o.closed, false
	}
	return chunk, flush, last, nil
}

// finish waits for what was started, and reports whether the client got all of it.
func (o *outbox) finish() (whole bool) {
	o.mu.Lock()
	o.closed = true
	o.mu.Unlock()
	if o.done != nil {
		signal(o.wake)
		<-o.done
	}
	o.file.discard()
	o.file = nil
	return !o.gone
}
