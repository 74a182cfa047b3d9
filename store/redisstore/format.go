package redisstore

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"time"

	"github.com/onceward/onceward/idem"
)

// Everything in this file is stored, so none of it can change.

// Ids are spread over buckets. A bucket's records share a Cluster slot with its index, a sorted
// set of the keys of those that are running or unknown:
//
//	onceward:{0a7}:ID     a record
//	onceward:{0a7}open    the index
const (
	buckets      = 256
	clusterSlots = 16384
)

type keyspace struct{ record, index [buckets]string }

// newKeyspace gives bucket b the first tag whose slot lies in the b-th part of the slots, so that
// masters with equal ranges of slots get equal shares.
func newKeyspace(prefix string) (k keyspace) {
	for n := range 1 << 12 {
		tag := fmt.Sprintf("%03x", n)
		if b := slotOf(tag) / (clusterSlots / buckets); k.record[b] == "" {
			k.record[b], k.index[b] = prefix+"{"+tag+"}:", prefix+"{"+tag+"}open"
		}
	}
	return k
}

// slotOf is Cluster's CRC-16, which go-redis does not export.
func slotOf(tag string) int {
	var crc uint16
	for i := range len(tag) {
		crc ^= uint16(tag[i]) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
	}
	return int(crc % clusterSlots)
}

func bucketOf(id string) int { return int(crc32.ChecksumIEEE([]byte(id)) % buckets) }

// A record is one string, big-endian. Times are float64 microseconds, since that is what Lua holds
// exactly. The script adds the stamp; the rest is the body.
//
//	stamp: format 1 (1 byte), written (8)
//	body:  version (8), state (1), TTL (8), data
const (
	format    = 1
	stampLen  = 9
	headerLen = stampLen + 17
)

var stateCodes = [...]struct {
	state idem.State
	code  byte
}{{idem.Running, 'r'}, {idem.Unknown, 'u'}, {idem.Succeeded, 's'}, {idem.Rejected, 'j'}, {idem.Void, 'v'}, {idem.Absent, 'a'}}

// A tombstone stands for a while where a record was deleted. It reads as absent, and keeps the next
// write's time above the last one's if the clock steps back, as it can in a failover.
var tombstone = []byte("\x00\x00\x00\x00\x00\x00\x00\x00x\x00\x00\x00\x00\x00\x00\x00\x00")

const tombstoneTTL = 10 * time.Minute

func appendVersion(b []byte, v idem.Version) []byte {
	return binary.BigEndian.AppendUint64(b, uint64(v))
}

func encode(id string, w idem.Write) ([]byte, error) {
	switch {
	case len(id) > idem.MaxIDLen:
		return nil, fmt.Errorf("an id of %d bytes is over the limit of %d", len(id), idem.MaxIDLen)
	case len(w.Data) > idem.MaxRecordSize:
		return nil, fmt.Errorf("a record of %d bytes is over the limit of %d", len(w.Data), idem.MaxRecordSize)
	}
	for _, s := range stateCodes {
		if s.state == w.State {
			b := append(appendVersion(make([]byte, 0, headerLen+len(w.Data)), w.Version), s.code)
			b = binary.BigEndian.AppendUint64(b, math.Float64bits(float64(w.TTL.Microseconds())))
			return append(b, w.Data...), nil
		}
	}
	return nil, fmt.Errorf("%q is not a state", w.State)
}

// decode reads a stored value. One that is damaged, or from a later release, must not pass for
// absent: it becomes an unknown entry whose data no Guard can read and whose version no call matches.
func decode(value []byte, now int64) idem.Snapshot {
	if len(value) >= headerLen && value[0] == format {
		micros := func(at int) int64 { return int64(math.Float64frombits(binary.BigEndian.Uint64(value[at:]))) }
		version := idem.Version(binary.BigEndian.Uint64(value[stampLen:]))
		for _, s := range stateCodes {
			if s.code == value[stampLen+8] && version > 0 {
				w := idem.Write{Version: version, State: s.state, Data: value[headerLen:], TTL: time.Duration(micros(stampLen+9)) * time.Microsecond}
				return snapshotOf(w, micros(1), now)
			}
		}
	}
	return snapshotOf(idem.Write{Version: math.MaxInt64, State: idem.Unknown, Data: []byte("\xffunreadable")}, now, now)
}

func snapshotOf(w idem.Write, written, now int64) idem.Snapshot {
	snap := idem.Snapshot{Version: w.Version, State: w.State, Data: w.Data, Written: time.UnixMicro(written), Now: time.UnixMicro(now)}
	if written > now && written-now < 1000 { // several writes to one id in one script
		snap.Now = snap.Written
	}
	if w.TTL != 0 {
		snap.Expires = snap.Written.Add(w.TTL)
	}
	return snap
}
