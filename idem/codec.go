package idem

// The stored form of a record: a format byte, the fields in the order below, and a CRC-32C of all
// that. Every release must read every earlier format; testdata holds a sample of each.

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"
)

const recordFormat = 1

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	// A state is stored as its place here.
	storedStates = []State{Absent, Running, Succeeded, Rejected, Void, Unknown}
	errDamaged   = errors.New("it is damaged")
)

func (r *record) flags() [7]*bool {
	return [...]*bool{&r.doubt, &r.asking, &r.reported, &r.operator, &r.business, &r.lock, &r.reply.Omitted}
}

func (r *record) blobs() [4]*[]byte {
	return [...]*[]byte{&r.fingerprint, &r.owner, &r.input, &r.reply.Data}
}

func (r *record) texts() [6]*string {
	return [...]*string{&r.code, &r.message, &r.route, &r.scope, &r.requestID, &r.name}
}

// encode also points r at the copies that it makes, so that r can outlive its caller's buffers.
func (r *record) encode() []byte {
	size := 64
	for _, b := range r.blobs() {
		size += len(*b)
	}
	for _, s := range r.texts() {
		size += len(*s)
	}
	out := r.appendTo(append(make([]byte, 0, size), recordFormat))
	return binary.LittleEndian.AppendUint32(out, crc32.Checksum(out, castagnoli))
}

func (r *record) appendTo(out []byte) []byte {
	var flags uint64
	for i, set := range r.flags() {
		if *set {
			flags |= 1 << i
		}
	}
	// Most of these equal the one they are XORed with, and so take one byte.
	for _, n := range [...]uint64{
		uint64(slices.Index(storedStates, r.state)), flags, r.claim, r.holder ^ r.claim, uint64(r.attempts), uint64(r.retired),
		uint64(r.created), uint64(r.started ^ r.created), uint64(r.fence ^ r.created), uint64(r.ended),
		uint64(r.lease.Milliseconds()), uint64(r.retention.Milliseconds()), uint64(r.reply.Status),
	} {
		out = binary.AppendUvarint(out, n)
	}
	for _, b := range r.blobs() {
		if out = appendSized(out, *b); len(*b) > 0 {
			*b = slices.Clip(out[len(out)-len(*b):])
		}
	}
	for _, s := range r.texts() {
		out = appendSized(out, *s)
	}
	out = binary.AppendUvarint(out, uint64(len(r.history)))
	for _, c := range r.history {
		out = binary.AppendUvarint(out, uint64(c.at))
		out = binary.AppendUvarint(out, uint64(slices.Index(storedStates, c.state)))
		out = appendSized(appendSized(appendSized(out, c.what), c.by), c.remark)
	}
	out = binary.AppendUvarint(out, uint64(len(r.steps)))
	for _, s := range r.steps {
		out = s.appendTo(out)
	}
	return out
}

func appendSized[T string | []byte](out []byte, v T) []byte {
	return append(binary.AppendUvarint(out, uint64(len(v))), v...)
}

// decode reads a record, which goes on referring to data.
func decode(data []byte) (record, error) {
	if len(data) > 0 && data[0] > recordFormat {
		return record{}, fmt.Errorf("it has format %d, and this release reads up to %d: upgrade", data[0], recordFormat)
	}
	end := len(data) - crc32.Size
	if end < 1 || data[0] != recordFormat || crc32.Checksum(data[:end], castagnoli) != binary.LittleEndian.Uint32(data[end:]) {
		return record{}, errDamaged
	}
	d := decoder{rest: data[1:end]}
	r := d.record(MaxSteps)
	if d.failed || len(d.rest) > 0 {
		return record{}, errDamaged
	}
	return r, nil
}

type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) record(maxSteps int) (r record) {
	r.state = d.state()
	fields := r.flags()
	flags := d.upTo(1<<len(fields) - 1)
	for i, set := range fields {
		*set = flags&(1<<i) != 0
	}
	r.claim = d.number()
	r.holder = d.number() ^ r.claim
	r.attempts = int(d.number())
	r.retired = int(d.number())
	r.created = stamp(d.number())
	r.started = stamp(d.number()) ^ r.created
	r.fence = stamp(d.number()) ^ r.created
	r.ended = stamp(d.number())
	r.lease = d.duration()
	r.retention = d.duration()
	r.reply.Status = int(d.number())
	for _, b := range r.blobs() {
		*b = d.sized()
	}
	for _, s := range r.texts() {
		*s = string(d.sized())
	}
	for range d.upTo(maxHistory) {
		r.history = append(r.history, change{stamp(d.number()), d.state(), string(d.sized()), string(d.sized()), string(d.sized())})
	}
	for range d.upTo(maxSteps) {
		r.steps = append(r.steps, d.record(0))
	}
	return r
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.failed, d.rest = true, nil
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) upTo(limit int) int {
	n := d.number()
	if n > uint64(limit) {
		d.failed, d.rest = true, nil
		return 0
	}
	return int(n)
}

func (d *decoder) duration() time.Duration {
	ms := d.number()
	d.failed = d.failed || ms > uint64(Forever/time.Millisecond)
	return time.Duration(ms) * time.Millisecond
}

func (d *decoder) state() State { return storedStates[d.upTo(len(storedStates)-1)] }

func (d *decoder) sized() []byte {
	n := d.upTo(MaxRecordSize)
	if n > len(d.rest) {
		d.failed, d.rest = true, nil
		return nil
	}
	if n == 0 {
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}
