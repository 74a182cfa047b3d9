// Package digest computes fingerprints. Stored records hold them, so what a given input hashes to
// may change only together with [Version].
package digest

import (
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"sync"
)

// Version is the first byte of every fingerprint.
const Version = 1

const (
	// foldAt is how many bytes may pile up before they are replaced by their hash. It keeps time
	// linear in the input and memory well below it.
	foldAt = 4096
	// keepAtMost bounds the buffers that go back to the pool.
	keepAtMost = 64 << 10
)

// Every value starts with one of these, so no two sequences of values encode alike.
const (
	tagText       = 's'
	tagLongText   = 'S'
	tagNumber     = 'd'
	tagArray      = '['
	tagArrayEnd   = ']'
	tagFolded     = 'F'
	tagObject     = '{'
	tagObjectEnd  = '}'
	tagLongObject = 'O'
	tagJSON       = 'J'
)

// A Hash turns a sequence of parts into a fingerprint. Parts never run together.
type Hash struct {
	buf     []byte // the encoding so far
	scratch []byte
	members []member
	sha     hash.Hash
	in      []byte // the JSON being read
}

var pool = sync.Pool{New: func() any { return &Hash{sha: sha256.New()} }}

// New returns an empty Hash.
func New() *Hash { return pool.Get().(*Hash) }

// OfJSON digests a document by meaning, without the members at the paths in ignore.
// One that [Hash.JSON] cannot read is digested as bytes.
func OfJSON(doc []byte, ignore [][]string) []byte {
	h := New()
	if !h.JSON(doc, ignore) {
		h.Bytes(doc)
	}
	return h.Sum()
}

// String adds one part.
func (h *Hash) String(s string) {
	if len(s) > foldAt {
		h.Bytes([]byte(s))
		return
	}
	h.buf = fold(append(binary.AppendUvarint(append(h.buf, tagText), uint64(len(s))), s...), 0)
}

// Bytes adds one part, as String does.
func (h *Hash) Bytes(b []byte) { h.buf = fold(appendText(h.buf, b), 0) }

// Sum returns the fingerprint. The Hash must not be used afterwards.
func (h *Hash) Sum() []byte {
	sum := sha256.Sum256(h.buf)
	if max(cap(h.buf), cap(h.scratch), cap(h.members)) <= keepAtMost {
		h.buf = h.buf[:0]
		pool.Put(h)
	}
	return append(append(make([]byte, 0, 1+len(sum)), Version), sum[:]...)
}

func appendText(out, b []byte) []byte {
	if len(b) > foldAt {
		return appendSum(out, tagLongText, b)
	}
	return append(binary.AppendUvarint(append(out, tagText), uint64(len(b))), b...)
}

// fold replaces the values from start on by their hash, once there are enough of them.
func fold(out []byte, start int) []byte {
	if len(out)-start > foldAt {
		return appendSum(out[:start], tagFolded, out[start:])
	}
	return out
}

func appendSum(out []byte, tag byte, of []byte) []byte {
	sum := sha256.Sum256(of)
	return append(append(out, tag), sum[:]...)
}
