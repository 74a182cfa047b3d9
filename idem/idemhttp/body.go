package idemhttp

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
)

var (
	errTooLarge = errors.New("the body is too large")
	errSpool    = errors.New("cannot spool the body")
)

// A body is a request's whole body, in memory or on disk.
type body struct {
	size int64

	// A transport may go on reading after the handler has returned. The lock keeps it from a
	// buffer that by then holds someone else's request.
	mu   sync.RWMutex
	mem  *buffer
	file *spoolFile
}

// fill reads r's body, up to limit bytes.
func (b *body) fill(r *http.Request, limit int64, dir string) error {
	if r.ContentLength > limit {
		return errTooLarge
	}
	if r.Body == nil || r.Body == http.NoBody {
		return nil
	}
	b.mem = getBuffer()
	for {
		buf := b.mem.b
		if len(buf) == cap(buf) {
			buf = slices.Grow(buf, max(len(buf), 512))
		}
		n, err := r.Body.Read(buf[len(buf):cap(buf)])
		b.mem.b = buf[:len(buf)+n]
		end := err == io.EOF // a wrapped EOF is a body cut short
		if b.size += int64(n); b.size > limit {
			return errTooLarge
		}
		if err != nil && !end {
			return err
		}
		if len(b.mem.b) > memoryLimit || b.file != nil && end {
			if err := b.spill(dir); err != nil {
				return fmt.Errorf("%w: %w", errSpool, err)
			}
		}
		if end {
			if b.file != nil {
				b.mem.free()
				b.mem = nil
			}
			return nil
		}
	}
}

func (b *body) spill(dir string) (err error) {
	if b.file == nil {
		if b.file, err = newSpoolFile(dir); err != nil {
			return err
		}
	}
	_, err = b.file.Write(b.mem.b)
	b.mem.b = b.mem.b[:0]
	return err
}

func (b *body) free() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.mem.free()
	b.file.discard()
	b.mem, b.file = nil, nil
}

// open returns a new reader from the start.
func (b *body) open() io.ReadCloser {
	if b.size == 0 {
		return http.NoBody
	}
	return &bodyReader{body: b}
}

type bodyReader struct {
	body   *body
	offset int64
}

func (r *bodyReader) Read(p []byte) (n int, err error) {
	b := r.body
	b.mu.RLock()
	defer b.mu.RUnlock()
	switch {
	case r.offset == b.size:
		return 0, io.EOF
	case b.file != nil:
		n, err = b.file.ReadAt(p, r.offset)
	case b.mem != nil:
		n = copy(p, b.mem.b[r.offset:])
	default:
		return 0, http.ErrBodyReadAfterClose
	}
	r.offset += int64(n)
	return n, err
}

func (*bodyReader) Close() error { return nil }

// Parsing needs a body in memory, so spooled ones take turns, across the process: a few of middling
// size at a time, and one large one.
const middling = 2 << 20

var (
	middlingTurns = make(chan struct{}, 4)
	largeTurns    = make(chan struct{}, 1)
	largeBuffers  = sync.Pool{New: func() any { return new(buffer) }}
)

// inTurn calls parse when there is memory to parse b.
func (b *body) inTurn(parse func()) {
	if b.file != nil {
		turns := largeTurns
		if b.size <= middling {
			turns = middlingTurns
		}
		turns <- struct{}{}
		defer func() { <-turns }()
	}
	parse()
}

// view shows parse the whole body, which it must not keep.
func (b *body) view(parse func([]byte)) (err error) {
	switch {
	case b.size == 0:
		parse(nil)
	case b.file == nil:
		parse(b.mem.b)
	default:
		b.inTurn(func() {
			buf := largeBuffers.Get().(*buffer)
			defer largeBuffers.Put(buf)
			buf.b = slices.Grow(buf.b[:0], int(b.size))[:b.size]
			if _, err = b.file.ReadAt(buf.b, 0); err != nil {
				err = fmt.Errorf("%w: %w", errSpool, err)
				return
			}
			parse(buf.b)
		})
	}
	return err
}
