package memstore_test

import (
	"testing"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/store/memstore"
	"github.com/onceward/onceward/store/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(*testing.T) idem.Store { return memstore.New() })
}
