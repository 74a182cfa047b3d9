package idemhttp

import (
	"os"
	"sync"
)

// memoryLimit is how much of a request body, or of a reply waiting for its client, stays in memory.
const memoryLimit = 256 << 10

// A buffer is pooled. Only its one owner may put it back, once nothing else can reach its bytes.
type buffer struct{ b []byte }

var buffers = sync.Pool{New: func() any { return &buffer{make([]byte, 0, 4<<10)} }}

func getBuffer() *buffer { return buffers.Get().(*buffer) }

func (buf *buffer) free() {
	if buf != nil && cap(buf.b) <= 2*memoryLimit {
		buf.b = buf.b[:0]
		buffers.Put(buf)
	}
}

// A spoolFile is a temporary file that, where the system allows, not even a crash leaves behind.
type spoolFile struct {
	*os.File
	unlinked bool
}

func newSpoolFile(dir string) (*spoolFile, error) {
	f, err := os.CreateTemp(dir, "onceward-spool-*")
	if err != nil {
		return nil, err
	}
	return &spoolFile{f, os.Remove(f.Name()) == nil}, nil
}

func (f *spoolFile) discard() {
	if f == nil {
		return
	}
	_ = f.Close()
	if !f.unlinked {
		_ = os.Remove(f.Name())
	}
}
