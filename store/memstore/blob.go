package memstore

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/onceward/onceward/idem"
)

// A blob is a state, an id and data, in memory that the garbage collector need not scan. It never
// changes, so readers may keep slices of it.
//
// The allocator rounds a size up by as much as a sixth. Where that would waste much, head is cut to
// a size that needs no rounding, and tail has the rest of the data.
type blob struct {
	head []byte
	tail string
}

const (
	blobHeader = 3 // the state's index, and the id's length
	maxWaste   = 32
	maxCut     = 32 << 10 // each read of a cut blob copies it
)

var states = []idem.State{idem.Running, idem.Unknown, idem.Succeeded, idem.Rejected, idem.Void, idem.Absent, ""}

// exactSizes are those that the allocator does not round, up to maxCut.
var exactSizes = sync.OnceValue(func() (sizes []int) {
	for n := 0; n < maxCut; {
		n = cap(slices.Grow([]byte(nil), n+1))
		sizes = append(sizes, n)
	}
	return sizes
})

func newBlob(id string, w idem.Write) (blob, error) {
	state := slices.Index(states, w.State)
	switch {
	case len(id) > idem.MaxIDLen:
		return blob{}, fmt.Errorf("memstore: an id of %d bytes is over the limit of %d", len(id), idem.MaxIDLen)
	case len(w.Data) > idem.MaxRecordSize:
		return blob{}, fmt.Errorf("memstore: a record of %d bytes is over the limit of %d", len(w.Data), idem.MaxRecordSize)
	case state < 0:
		return blob{}, fmt.Errorf("memstore: %q is not a state", w.State)
	}
	idEnd, sizes := blobHeader+len(id), exactSizes()
	size := idEnd + len(w.Data)
	if i, _ := slices.BinarySearch(sizes, size); i > 0 && i < len(sizes) && sizes[i]-size > maxWaste && sizes[i-1] >= idEnd {
		size = sizes[i-1]
	}
	head := binary.LittleEndian.AppendUint16(append(make([]byte, 0, size), byte(state)), uint16(len(id)))
	return blob{append(append(head, id...), w.Data[:size-idEnd]...), string(w.Data[size-idEnd:])}, nil
}

func (b *blob) size() int         { return len(b.head) + len(b.tail) }
func (b *blob) idEnd() int        { return blobHeader + int(binary.LittleEndian.Uint16(b.head[1:])) }
func (b *blob) id() []byte        { return b.head[blobHeader:b.idEnd()] }
func (b *blob) state() idem.State { return states[b.head[0]] }
func (b *blob) open() bool        { return len(b.head) > 0 && isOpen(b.state()) }

func (b *blob) data() []byte {
	data := b.head[b.idEnd():]
	if b.tail == "" {
		return data
	}
	return append(append(make([]byte, 0, len(data)+len(b.tail)), data...), b.tail...)
}

func isOpen(s idem.State) bool { return s == idem.Running || s == idem.Unknown }
