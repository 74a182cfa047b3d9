package memstore

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onceward/onceward/idem"
)

func TestABlobOfAnySizeReadsBackWholeAndWastesLittle(t *testing.T) {
	data := make([]byte, maxCut+100)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	rounded := func(n int) int { return cap(slices.Grow([]byte(nil), n)) }
	for _, id := range []string{"op/k", strings.Repeat("k", idem.MaxIDLen)} {
		for n := 0; n < len(data); n += 1 + n/500 {
			b, err := newBlob(id, idem.Write{State: idem.Succeeded, Data: data[:n]})
			if err != nil || string(b.id()) != id || b.state() != idem.Succeeded || !bytes.Equal(b.data(), data[:n]) {
				t.Fatalf("%d bytes under an id of %d do not read back: %v", n, len(id), err)
			}
			waste := rounded(len(b.head)) + rounded(len(b.tail)) - b.size()
			if n > len(id) && b.size() <= maxCut && waste > max(maxWaste, n/32) {
				t.Fatalf("%d bytes under an id of %d waste %d", n, len(id), waste)
			}
		}
	}
}
